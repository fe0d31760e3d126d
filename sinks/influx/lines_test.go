package influx

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

// sample comes 2 s after one with 1.5 s less of CPU time.
func sample(job string, rank, ms int64) sinks.Sample {
	n := record.Known
	return sinks.Sample{
		StepKey: record.StepKey{
			JobKey: record.JobKey{Cluster: "c", Job: job, Run: "r", Attempt: 1, UID: 1000, Origin: record.OriginRun},
			Step:   "batch", Node: "n1",
		},
		Name: "solve",
		TaskSample: record.TaskSample{Rank: n(rank), Sample: record.Sample{
			At: record.AtUnixMilli(n(ms)), RSSBytes: n(34 << 20), SharedBytes: n(2 << 20), CacheBytes: n(1 << 20), MaxRSSBytes: n(40 << 20),
			CPUUserUS: n(2_000_000), CPUSystemUS: n(500_000), ReadBytes: n(1 << 19), WriteBytes: n(25 << 20), MajorFaults: n(7), Processes: n(2),
		}},
		Before: record.Sample{
			At: record.AtUnixMilli(n(ms - 2000)), CPUUserUS: n(900_000), CPUSystemUS: n(100_000), ReadBytes: n(0), WriteBytes: n(5 << 20), MajorFaults: n(3),
		},
	}
}

// awkwardNames maps the name of a step to the tag that a server must store.
func awkwardNames() map[string]string {
	names := map[string]string{
		"trailing\\": "trailing\uFFFD", "two\nlines x=1 1\r": "two\uFFFDlines x=1 1\uFFFD", "bad\xff\x00\t": "bad\uFFFD\uFFFD\uFFFD",
		`a\,node=evil`: "a\uFFFD,node=evil", `a\\b`: "a\uFFFD\\b", `a\ b\=`: "a\uFFFD b\uFFFD=",
		strings.Repeat("é", 127) + `\` + strings.Repeat("x", 70_000): strings.Repeat("é", 127) + "\uFFFD",
	}
	for _, same := range []string{"", " ", "a b,c=d", `"open`, `say "hi" ="`, `C:\new\table`, `a\"b`, "#x", "'; DROP DATABASE acct; --", "求解 🚀"} {
		names[same] = same
	}
	return names
}

func TestLines(t *testing.T) {
	const (
		tags   = ",attempt=1,cluster=c,job=42,name=solve,node=n1,origin=run,"
		fields = "run=r,step=batch,uid=1000 rss_bytes=35651584i,shared_bytes=2097152i,cache_bytes=1048576i,max_rss_bytes=41943040i," +
			"cpu_user_us=2000000i,cpu_system_us=500000i,read_bytes=524288i,write_bytes=26214400i,major_faults=7i,processes=2i 9000\n"
	)
	slurm := func(pairs ...string) (lines string) {
		for i := 0; i < len(pairs); i += 2 {
			lines += fmt.Sprintf("%s,job=42,step=-5,task=3,host=n1 value=%s 9000\n", pairs[i], pairs[i+1])
		}
		return lines
	}
	same, total := func(*sinks.Sample) {}, func(s *sinks.Sample) { s.Total = true }
	unknown := func(s *sinks.Sample) { s.Sample = record.Sample{At: s.At} }
	for name, c := range map[string]struct {
		options Options
		change  func(*sinks.Sample)
		want    string
	}{
		"task":             {Options{}, same, "acctd_task" + tags + "rank=3," + fields},
		"step":             {Options{Points: StepPoints}, total, "acctd_step" + tags + fields},
		"both, task":       {Options{Points: BothPoints}, same, "acctd_task" + tags + "rank=3," + fields},
		"both, step":       {Options{Points: BothPoints}, total, "acctd_step" + tags + fields},
		"step not wanted":  {Options{}, total, ""},
		"task not wanted":  {Options{Points: StepPoints}, same, ""},
		"nothing is known": {Options{}, unknown, ""},
		"final launcher": {
			Options{}, func(s *sinks.Sample) { unknown(s); s.Final, s.Rank = true, record.Int{} },
			"acctd_task" + tags + "rank=launcher,run=r,step=batch,uid=1000 final=1i 9000\n",
		},
		"slurm": {Options{Schema: Slurm, CPUMHz: record.Known(2445)}, same, slurm("CPUFrequency", "2445", "CPUTime", "1.50",
			"CPUUtilization", "75.00", "RSS", "32768", "VMSize", "35840", "Pages", "7", "ReadMB", "0.50", "WriteMB", "20.00")},
		"slurm, first": {Options{Schema: Slurm}, func(s *sinks.Sample) { s.Before = record.Sample{} }, slurm("CPUTime", "2.50",
			"RSS", "32768", "VMSize", "35840", "Pages", "7", "ReadMB", "0.50", "WriteMB", "25.00")},
		"slurm, array": {
			Options{Schema: Slurm}, func(s *sinks.Sample) { unknown(s); s.Job, s.JobRaw, s.MajorFaults = "40_2", "42", record.Known(0) }, slurm("Pages", "0"),
		},
		"slurm, unknown": {Options{Schema: Slurm}, unknown, ""},
		"slurm, step":    {Options{Schema: Slurm}, total, ""},
	} {
		s := sample("42", 3, 9000)
		c.change(&s)
		if got := string(c.options.appendSample(nil, &s)); got != c.want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, c.want)
		}
	}
}

func TestDeltasAddUpToTheTotal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := sample("42", 0, 0)
		s.Before = record.Sample{}
		var used, hundredths int64
		for _, step := range rapid.SliceOf(rapid.Int64Range(0, 30_000)).Draw(t, "microseconds") {
			used += step
			s.CPUUserUS, s.CPUSystemUS = record.Known(used), record.Known(0)
			value := strings.TrimPrefix(strings.Fields(string(appendSlurm(nil, &s, record.Int{})))[1], "value=")
			n, _ := strconv.ParseInt(strings.Replace(value, ".", "", 1), 10, 64)
			hundredths, s.Before = hundredths+n, s.Sample
		}
		if want := (used + 5000) / 10_000; hundredths != want {
			t.Fatalf("CPUTime adds up to %d hundredths, want %d", hundredths, want)
		}
	})
}

func FuzzTag(f *testing.F) {
	for name := range awkwardNames() {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		tag := string(appendTag(nil, "", name))
		rest := strings.NewReplacer(`\,`, "_", `\=`, "_", `\ `, "_").Replace(tag)
		if !utf8.ValidString(tag) || strings.ContainsAny(rest, ",= \n\r") || strings.Contains(tag, `\\`) || strings.HasSuffix(tag, `\`) {
			t.Errorf("%q gives the tag %q", name, tag)
		}
	})
}

package slurm

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// spooledReport is as the plugin writes it.
const spooledReport = `{"v":1,"cluster":"test","node":"node1","job":"3_1","job_raw":"4","run":"a47602b8d90fc7f8",` +
	`"attempt":2,"uid":1000,"step":"0","name":"solve","job_name":"a\u0022b\u000a","mem_limit_bytes":262144000,` +
	`"start":"2026-12-25T07:06:31.322Z","end":"2026-12-25T07:06:34.748Z",` +
	`"tasks":[{"rank":4,"dir":"task_0","end":"2026-12-25T07:06:34.747Z","wait_status":25600,` +
	`"waited_user_us":15808,"waited_system_us":0,"waited_read_bytes":27790,"waited_write_bytes":1349,` +
	`"cpu_user_us":16435,"cpu_system_us":0,"max_rss_bytes":4337664,"max_rss_low_bytes":0,` +
	`"max_charged_bytes":4800512,"read_bytes":27790,"write_bytes":1349,"major_faults":0,"oom_kills":0},` +
	`{"rank":5,"dir":"task_1"}]}` + "\n"

type spoolFixture struct {
	*testing.T
	*Backend
	*sweeper
	spool  string
	logged bytes.Buffer
}

func newSpoolFixture(t *testing.T) *spoolFixture {
	f := &spoolFixture{T: t}
	records, err := store.Open(t.Context(), t.TempDir(), "here")
	f.must(err)
	t.Cleanup(func() { _ = records.Close() })
	gatherer, err := gather.Open(t.Context(), gather.Options{Store: records, Node: "here", Peak: gather.PeakEstimate})
	f.must(err)
	t.Cleanup(func() { _ = gatherer.Close() })
	f.Backend = New(gatherer, records, slog.New(slog.NewTextHandler(&f.logged, nil)))
	f.sweeper = newSweeper(f.Backend)
	f.spool = f.spools.all()[0]
	f.must(os.Mkdir(f.spool, 0o700))
	return f
}

func (f *spoolFixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *spoolFixture) put(name, text string) string {
	path := filepath.Join(f.spool, name)
	f.must(os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (f *spoolFixture) left() string {
	paths, _ := filepath.Glob(filepath.Join(f.spool, "*"))
	return strings.ReplaceAll(strings.Join(paths, " "), f.spool+"/", "")
}

func (f *spoolFixture) records() (tasks []record.Task) {
	for task, err := range f.store.Tasks(f.Context(), record.Query{}) {
		f.must(err)
		tasks = append(tasks, task)
	}
	return tasks
}

func TestSpoolIsTakenInOnce(t *testing.T) {
	f := newSpoolFixture(t)
	feed, err := f.store.Feed("sink", store.Records)
	f.must(err)
	var heads []store.Position
	for range 2 {
		f.put("1.json", spooledReport)
		f.must(f.sweep(t.Context()))
		_, head, err := feed.Positions(t.Context())
		f.must(err)
		heads = append(heads, head)
	}
	if heads[0] != heads[1] || f.left() != "" {
		t.Errorf("the sinks' feed went from %v to %v, and the spool holds %q", heads[0], heads[1], f.left())
	}
	tasks := f.records()
	if len(tasks) != 2 {
		t.Fatalf("got %d records", len(tasks))
	}
	peak := record.Peak{
		MaxRSSBytes: record.Known(4337664), MaxRSSSource: record.Estimate,
		MaxRSSLowBytes: record.Known(0), MaxRSSHighBytes: record.Known(4800512),
	}
	if got := tasks[0]; got.ExitCode != record.Known(100) || got.Peak != peak || got.Attempt != 2 ||
		got.Node != "node1" || got.JobName != "a\"b\n" || got.Flags != nil {
		t.Errorf("rank 4 is %+v", got)
	}
	if got := tasks[1]; got.State != record.Unknown || got.Usage != (record.Usage{}) {
		t.Errorf("rank 5, of which nothing is known, is %+v", got)
	}
}

func TestSpoolSetsAsideWhatItCannotUse(t *testing.T) {
	f := newSpoolFixture(t)
	for name, text := range map[string]string{
		"cut": spooledReport[:300], "empty": "", "newer": strings.Replace(spooledReport, `"v":1`, `"v":2`, 1),
		"path":    strings.Replace(spooledReport, "task_1", "../x", 1),
		"twice":   strings.Replace(spooledReport, `"rank":5`, `"rank":4`, 1),
		"unended": strings.Replace(spooledReport, `"end"`, `"x"`, 1),
	} {
		f.put(name+".json", text)
	}
	f.must(os.Chmod(f.put("shared.json", spooledReport), 0o666))
	f.put("fresh.partial", "")
	f.must(os.Chtimes(f.put("stale.partial", ""), time.Time{}, time.Now().Add(-2*time.Hour)))
	f.put("valid.json", spooledReport)
	for range 2 {
		f.must(f.sweep(t.Context()))
	}
	const want = "cut.json.bad empty.json.bad fresh.partial newer.json.bad path.json.bad shared.json.bad " +
		"twice.json.bad unended.json.bad"
	losses := f.store.Losses()
	if f.left() != want || len(f.records()) != 2 || len(losses) != 1 || losses[0].Times != 7 {
		t.Errorf("the spool holds %s, and the store %d records and the losses %+v", f.left(), len(f.records()), losses)
	}
}

func TestSpoolWaitsWhileItIsOpenToOthers(t *testing.T) {
	f := newSpoolFixture(t)
	f.put("1.json", spooledReport)
	f.must(os.Chmod(f.spool, 0o777))
	first, second := f.sweep(t.Context()), f.sweep(t.Context())
	if first == nil || second == nil || len(f.records()) > 0 || strings.Count(f.logged.String(), "\n") != 1 {
		t.Errorf("the store has %d records, and the log:\n%s", len(f.records()), &f.logged)
	}
	f.must(os.Chmod(f.spool, 0o700))
	f.must(f.sweep(t.Context()))
	if len(f.records()) != 2 {
		t.Error("the report was lost")
	}
}

func TestStateOfAReportedTask(t *testing.T) {
	end := time.Now()
	for _, c := range []struct {
		step          string
		cause         record.State
		status, kills int64
		early, nearby bool // it ended long before the step; another task was OOM-killed
		want          record.State
	}{
		{status: 0, kills: 1, cause: record.Timeout, want: record.Completed},
		{status: 1 << 8, kills: 1, want: record.Failed},
		{status: 11, want: record.Failed},
		{status: 9, want: record.Cancelled},
		{status: 9, nearby: true, want: record.Failed},
		{status: 9, kills: 1, want: record.OutOfMemory},
		{status: 9, kills: 1, cause: record.Cancelled, want: record.Cancelled},
		{status: 9, kills: 1, cause: record.Timeout, early: true, want: record.OutOfMemory},
		{status: 15, cause: record.Timeout, want: record.Timeout},
		{status: 143 << 8, cause: record.Requeued, want: record.Requeued},
		{status: 137 << 8, want: record.Failed},
		{status: 1 << 8, cause: record.Timeout, want: record.Failed},
		{status: 1 << 8, cause: record.Timeout, step: "batch", want: record.Timeout},
	} {
		report := Report{Start: record.At(end.Add(-time.Hour)), End: record.At(end), Cause: c.cause}
		report.anyOOM = c.nearby || c.kills > 0
		report.Step = c.step
		task := taskReport{WaitStatus: record.Known(c.status), Usage: record.Usage{OOMKills: record.Known(c.kills)}}
		if c.early {
			task.End = record.At(end.Add(-time.Minute))
		}
		if got := report.outcome(&task).State; got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestCombiningTwiceChangesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	figure := func() record.Int {
		if n := random.Int64N(6); n > 0 {
			return record.Known(n)
		}
		return record.Int{}
	}
	reported := func() record.Task {
		usage := record.Usage{
			CPUUserUS: figure(), CPUSystemUS: figure(), MaxChargedBytes: figure(),
			ReadBytes: figure(), OOMKills: figure(),
		}
		usage.MaxRSSBytes, usage.MaxRSSLowBytes = figure(), figure()
		report := Report{End: record.AtUnixMilli(record.Known(1 + random.Int64N(2)))}
		return report.record(&taskReport{WaitStatus: figure(), Usage: usage})
	}
	figures := record.Figures()
	for range 20000 {
		ours, theirs := reported(), reported()
		ours.Flags = []record.Flags{nil, {record.CgroupLost}, {record.Recovered}}[random.IntN(3)]
		once := combineTask(figures, ours, theirs)
		twice := combineTask(figures, once, theirs)
		peak, low := once.MaxRSSBytes.Or(0), ours.MaxRSSLowBytes.Max(theirs.MaxRSSLowBytes).Or(0)
		if !reflect.DeepEqual(once, twice) || peak < low || peak > once.MaxRSSHighBytes.Or(peak) {
			t.Fatalf("ours %+v\ntheirs %+v\nonce %+v\ntwice %+v", ours, theirs, once, twice)
		}
	}
}

func TestEveryFigureIsTheLargerOfTwoReadings(t *testing.T) {
	figures := record.Figures()
	reading := func(n int64) (task record.Task) {
		for i := range figures {
			if figure := figures[i].InUsage(&task.Usage); figure != nil {
				*figure = record.Known(n)
			}
		}
		task.MaxRSSLowBytes = record.Known(n)
		task.Flags = record.Flags{record.PollMissed}
		return task
	}
	for _, pair := range [][2]int64{{1, 2}, {2, 1}} {
		best := combineTask(figures, reading(pair[0]), reading(pair[1]))
		for i := range figures {
			if figure := figures[i].InUsage(&best.Usage); figure != nil && *figure != record.Known(2) {
				t.Errorf("of the readings %v, %s is %v", pair, figures[i].Key, *figure)
			}
		}
	}
}

func TestAStepThatIsSlowToBeginDelaysOnlyItsOwnReports(t *testing.T) {
	f := newSpoolFixture(t)
	slow, err := ReadReport(strings.NewReader(spooledReport))
	f.must(err)
	other := *slow
	other.Step = "1"
	slow.MemoryDir = t.TempDir()

	ended := make(chan error, 1)
	_, err = f.Watch(t.Context(), slow, Sender{GaveUp: func() bool { // Watch asks this with the step's lock held
		go func() { ended <- f.End(t.Context(), slow) }()
		f.must(f.End(t.Context(), &other))
		if tasks := f.records(); len(tasks) != 2 || tasks[0].Step != "1" {
			t.Errorf("while step 0 is being watched, the store has %+v", tasks)
		}
		return true
	}})
	f.must(<-ended)
	if !errors.Is(err, errGaveUp) || len(f.records()) != 4 || len(f.steps.held) != 0 {
		t.Errorf("Watch gave %v; there are %d records and %d locks", err, len(f.records()), len(f.steps.held))
	}
}

func FuzzStepReport(f *testing.F) {
	f.Add(spooledReport)
	f.Add(`{"v":1,"cluster":"c","node":"n","job":"1","run":"1","step":"0","attempt":1,` +
		`"start":"2026-01-01T00:00:00Z","tasks":[{"rank":0,"wait_status":-1}]}`)
	f.Add(strings.Replace(spooledReport, "task_1", "..", 1))
	f.Fuzz(func(t *testing.T, text string) {
		report, err := ReadReport(strings.NewReader(text))
		if err != nil {
			return
		}
		for i := range report.Tasks {
			task := report.record(&report.Tasks[i])
			report.MemoryDir = "/m"
			dir := report.dirs(report.Tasks[i].Dir, "")[0]
			if !task.State.Valid() || !task.State.Final() || task.Origin != record.OriginSlurm ||
				task.ExitCode.Known() && task.Signal.Known() ||
				!strings.HasPrefix(dir, "/m") {
				t.Error(fmt.Sprint(task), dir)
			}
		}
	})
}

// A selector such as "3_1.0" would mean the user's own job of that name.
func TestReportFindsItsRecordsBesideAJobNamedLikeItsStep(t *testing.T) {
	f := newSpoolFixture(t)
	report, err := ReadReport(strings.NewReader(spooledReport))
	f.must(err)
	exact := report.record(&report.Tasks[0])
	exact.MaxRSSSource = record.Exact
	other := exact
	other.ID, other.Job, other.Origin = "1", "3_1.0", record.OriginExec
	_, err = f.store.Commit(t.Context(), store.Batch{Tasks: []record.Task{exact, other}})
	f.must(err)
	f.must(f.End(t.Context(), report))
	if got := f.records()[0]; got.ID != exact.ID || got.Peak != exact.Peak {
		t.Errorf("the daemon's exact record became %+v", got)
	}
}

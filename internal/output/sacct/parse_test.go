package sacct

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/record"
)

func TestParseTime(t *testing.T) {
	for text, want := range map[string]string{
		"00:01": "2026-12-25 00:01:00", "12:01AM": "2026-12-25 00:01:00", "3:04:05pm": "2026-12-25 15:04:05",
		"1224": "2026-12-24 00:00:00", "122425": "2025-12-24 00:00:00", "12/24": "2026-12-24 00:00:00",
		"12.24.25-00:01": "2025-12-24 00:01:00", "2026-01-02": "2026-01-02 00:00:00",
		"2026-01-02 03:04":    "2026-01-02 03:04:00",
		"2026-01-02T03:04:05": "2026-01-02 03:04:05", "now": "2026-12-25 05:22:00", "now-90": "2026-12-25 05:20:30",
		"now-2hour": "2026-12-25 03:22:00", "now+1weeks": "2027-01-01 05:22:00", "teatime": "2026-12-25 16:00:00",
		"uts1798156800": "2026-12-25 00:00:00",
		"2026-02-30":    "", "2026-12-25T00": "", "now2": "", "now-": "", "nowweeks": "", "now-1fortnight": "",
		"1325": "", "": "",
	} {
		got, err := parseTime(text, sampleEnvironment().Now)
		if (err != nil) != (want == "") || (err == nil && got.UTC().Format(time.DateTime) != want) {
			t.Errorf("%q: got %v, %v; want %q", text, got, err, want)
		}
	}
}

func TestAmounts(t *testing.T) {
	for _, c := range [][2]string{
		{scale{}.request(1536 << 20), "1.50G"}, {scale{}.request(1000 << 20), "1000M"},
		{cpuClock(3_599_999_000), "59:59.999"}, {cpuClock(3_600_500_000), "01:00:00"},
		{cpuClock(90_000_500_000), "1-01:00:00"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}

func TestHostLists(t *testing.T) {
	hosts, err := expandHosts("n[9-11],login, r[1-2]n[01,03],gpu1")
	const want = "gpu1,login,n[9-11],r1n[01,03],r2n[01,03]"
	if got := foldHosts(hosts); err != nil || got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func FuzzHostList(f *testing.F) {
	f.Add("n[08-10,12],login,r[1-2]n1,n,n9")
	f.Fuzz(func(t *testing.T, list string) {
		hosts, err := expandHosts(list)
		if err != nil || len(hosts) > 1000 || slices.ContainsFunc(hosts, func(host string) bool {
			return record.CheckID("node", host) != nil || len(host) > 18
		}) {
			return
		}
		folded := foldHosts(hosts)
		if again, err := expandHosts(folded); err != nil || !slices.Equal(again, hosts) {
			t.Errorf("%q folds to %q, which expands to %q, %v", hosts, folded, again, err)
		}
	})
}

func FuzzCommandLine(f *testing.F) {
	f.Add("SLURM_TIME_FORMAT=%s sacct -j 9.0,6 -o jobid%-3,maxr,start -S now-1day -E 122526-06:00 -s CD -T --units=g")
	f.Add("sacct -l -N node[1-2] -I 1-4 -k 1:00 -K UNLIMITED")
	source := sampleJobs(f)
	f.Fuzz(func(t *testing.T, line string) {
		out, report, err := run(t, source, sampleEnvironment(), line)
		if err == nil && report != nil && !report.parsable && strings.ContainsAny(out, "\x1b\r") {
			t.Errorf("control characters in %q", out)
		}
	})
}

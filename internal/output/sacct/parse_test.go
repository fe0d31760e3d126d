package sacct

import (
	"strings"
	"testing"
)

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

package sitesacct

import (
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/analysis/comparison"
	"github.com/acctd/acctd/record"
)

const largeStep = "7+1.0|hpc|1798701172|1798701178|2000|128000|4K|n9|200000-01:02:03|cpu=1,fs/disk=2M|fs/disk=4\n"

func TestStepsAreReadAndWhatIsMissingIsUnknown(t *testing.T) {
	start, end := record.At(time.Unix(1798701172, 0)), record.At(time.Unix(1798701178, 0))
	one := record.Known(1)
	for line, want := range map[string]comparison.SacctStep{
		largeStep: {
			Cluster: "hpc", Job: "7+1", Step: "0", Start: start, End: end,
			Nodes: record.Known(2000), Tasks: record.Known(128000), MaxRSSBytes: record.Known(4096), MaxRSSNode: "n9",
			CPUUS:     record.Known((200000*86400 + 3723) * 1e6),
			ReadBytes: record.Known(2 << 20), WriteBytes: record.Known(4),
		},
		"8.batch|hpc|1798701172|Unknown|1|1|||00:00:00||\n": {
			Cluster: "hpc", Job: "8", Step: "batch", Start: start, Nodes: one, Tasks: one,
		},
	} {
		got, err := parse("8|hpc|None|Unknown|1||||00:00:00||\n" + line)
		if err != nil || len(got) != 1 || got[0] != want {
			t.Errorf("%s gives %+v, %v", line, got, err)
		}
	}
}

func TestWhatCannotBeReadIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		"Welcome\n": "does not have the 11 fields",
		strings.Replace(largeStep, "4K", "lots", 1):              `the MaxRSS "lots"`,
		strings.Replace(largeStep, "1798701172", "Yesterday", 1): `the Start "Yesterday"`,
		strings.Replace(largeStep, "01:02:03", "1", 1):           `the TotalCPU "200000-1"`,
	} {
		if _, err := parse(line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %s", line, err, want)
		}
	}
}

package testenv

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// PeakCase is a run of the workload program whose peak memory is known.
type PeakCase struct {
	Name  string
	Bytes int64
	Args  []string
}

// PeakCases returns the cases in testdata/peak-memory.tsv. Run them in a directory on a real disk.
func PeakCases(tb testing.TB) []PeakCase {
	tb.Helper()
	text, err := os.ReadFile(filepath.Join(Root(tb), "testdata", "peak-memory.tsv"))
	if err != nil {
		tb.Fatal(err)
	}
	var cases []PeakCase
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) < 3 || fields[0] == "#" || fields[0] == "name" {
			continue
		}
		mib, err := strconv.ParseInt(fields[1], 10, 64)
		if err != nil {
			tb.Fatal(err)
		}
		cases = append(cases, PeakCase{fields[0], mib << 20, fields[2:]})
	}
	return cases
}

// NearPeak reports whether got is within 2% or 2 MiB of want, whichever is more.
func NearPeak(got, want int64) bool { return max(got-want, want-got) <= max(want/50, 2<<20) }

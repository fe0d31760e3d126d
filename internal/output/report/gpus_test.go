package report

import (
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/record"
)

func TestAllocatedGPUs(t *testing.T) {
	for _, c := range []struct {
		used          record.GPUList
		busyS         record.Int
		flags         record.Flags
		want, wantNot string
	}{
		{"", record.Known(0), nil, "No process was seen on any GPU", "--gpus"},
		{"", record.Int{}, nil, "use of 2 GPUs unknown", "No process"},
		{"a", record.Known(90), nil, "1 of the 2 GPUs went unused.*--gpus-per-node 1", "Idle"},
		{"a", record.Known(90), record.Flags{record.GPUPartial}, "Some use may be missing.*--gpus-per-node 2", "unused"},
		{"a,b", record.Known(20), nil, "10% of 2 GPUs ! Idle for most of the job.*--gpus-per-node 2", "unused"},
		{"a,b", record.Known(190), nil, "95% of 2 GPUs", "!"},
	} {
		step := analysistest.SlurmStep("batch", "n1", 0, 100)
		step.GPUs, step.GPUList, step.Flags = record.Known(2), c.used, c.flags
		if c.busyS.Known() {
			step.GPUBusyUS = record.Known(c.busyS.Or(0) * 1e6)
		}
		selected := &selection.Selection{Query: record.Query{Jobs: []record.Selector{"42"}}}
		reports, err := Read(t.Context(), analysistest.Stored(t, step), selected, analysistest.Second(200))
		var out strings.Builder
		if err != nil || Text(&out, reports) != nil {
			t.Fatal(err)
		}
		text := strings.Join(strings.Fields(out.String()), " ")
		first, second, _ := strings.Cut(c.want, ".*")
		if !strings.Contains(text, first) || !strings.Contains(text, second) || strings.Contains(text, c.wantNot) {
			t.Errorf("want %q and not %q in:\n%s", c.want, c.wantNot, &out)
		}
	}
}

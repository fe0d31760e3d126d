package advice

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/acctd/acctd/internal/analysis/diagnosis"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/record"
)

func TestAdviceCoversThePeakAndLittleMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		peak := rapid.Int64Range(0, 1<<46).Draw(t, "peak")
		advised := withHeadroom(peak)
		if advised%units.MiB != 0 || advised < peak+peak/10 || advised > peak+peak/4+16*units.MiB {
			t.Fatalf("advised %d", advised)
		}
	})
}

func TestMemoryHasItsBasisAndCaveat(t *testing.T) {
	growing := []diagnosis.Step{{Growth: &diagnosis.Growth{}}}
	for name, c := range map[string]struct {
		change func(node *record.Job)
		steps  []diagnosis.Step
		mib    int64
		basis  Basis
		caveat Caveat
	}{
		"exact":     {func(*record.Job) {}, nil, 896, KnownPeak, NoCaveat},
		"growing":   {func(*record.Job) {}, growing, 896, KnownPeak, StillGrowing},
		"running":   {func(n *record.Job) { n.State = record.Running }, growing, 896, KnownPeak, StillRunning},
		"timed out": {func(n *record.Job) { n.State = record.Timeout }, nil, 896, KnownPeak, Incomplete},
		"killed":    {func(n *record.Job) { n.OOMKills = record.Known(1) }, growing, 1536, OOMKilled, NoCaveat},
		"swapped":   {func(n *record.Job) { n.Flags = record.Flags{record.Swapped} }, nil, 1536, Swapped, NoCaveat},
		"end unseen": {
			func(n *record.Job) { n.Flags = record.Flags{record.EndUnseen} }, nil, 896, NoUpperBound, NoCaveat,
		},
		"cgroup lost": {
			func(n *record.Job) { n.Flags = record.Flags{record.CgroupLost} }, nil, 896, NoUpperBound, NoCaveat,
		},
		"imported without a source": {
			func(n *record.Job) { n.Peak = record.Peak{MaxRSSBytes: n.MaxRSSBytes} }, nil, 896, NoUpperBound, NoCaveat,
		},
	} {
		var node record.Job
		node.State = record.Completed
		node.Peak = analysistest.ExactPeak(800 * units.MiB)
		node.MemLimitBytes = record.Known(units.GiB)
		c.change(&node)
		job := &jobview.Job{Last: jobview.Attempt{Outcome: node.Outcome, Nodes: []record.Job{node}}}
		got := For(job, c.steps).Memory
		if got.Bytes != c.mib*units.MiB || got.Basis != c.basis || got.Caveat != c.caveat {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

// busyStep returns a step of one rank that kept some CPUs busy, and waited for one half of its time.
func busyStep(seconds, cpus float64) *jobview.Step {
	task := analysistest.Healthy(1, 1)[0]
	task.End = analysistest.Second(seconds)
	task.CPUUserUS = record.Known(int64(cpus * seconds * 1e6))
	task.CPUStallUS = record.Known(int64(seconds * 1e6 / 2))
	step := &jobview.Step{Step: new(outlier.Step), Outcome: task.Outcome}
	step.Tasks = step.Step
	step.Add(&task)
	return step
}

func TestCPUsCoverTheBusiestRankOfTheLongSteps(t *testing.T) {
	steps := []*jobview.Step{busyStep(600, 1), busyStep(60, 2.1), busyStep(59, 16)}
	got := For(&jobview.Job{Last: jobview.Attempt{Steps: steps}}, nil).CPUs
	if got.PerTask != 2 || got.Busiest.Step != steps[1] || got.WaitedPercent != record.Known(50) {
		t.Errorf("got %+v, want the 2 CPUs of the second step", got)
	}
}

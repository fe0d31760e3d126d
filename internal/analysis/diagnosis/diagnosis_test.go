package diagnosis

import (
	"math"
	"slices"
	"testing"

	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/record"
)

// diagnose returns the diagnosis of a step whose ranks hold the given MiB, s seconds into it.
func diagnose(t *testing.T, tasks []record.Task, mebibytes func(rank int, s float64) float64) Step {
	t.Helper()
	step := &jobview.Step{Step: new(outlier.Step), Outcome: tasks[0].Outcome}
	step.Tasks = step.Step
	for i := range tasks {
		step.Add(&tasks[i])
		if i == 0 || tasks[i].Node != tasks[i-1].Node {
			step.Rows = append(step.Rows, record.Step{StepKey: tasks[i].StepKey, Request: tasks[i].Request})
		}
	}
	histories := analysistest.Polled(tasks, func(rank int, s float64) record.Sample {
		return analysistest.MemorySample(mebibytes(rank, s))
	})
	found, err := OfStep(t.Context(), histories, &jobview.Job{}, step)
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func TestGrowthIsThatOfTheNodeNearestToItsLimit(t *testing.T) {
	tasks := analysistest.Healthy(2, 1)
	tasks[0].MemLimitBytes = record.Known(100 * units.GiB)
	tasks[1].MemLimitBytes = record.Known(1000 * units.MiB)
	// Rank 1 grows more slowly, but at 1 MiB a second it has only 300 s left.
	memory := func(rank int, s float64) float64 { return 100 + s*float64(5-4*rank) }
	for timeLimitS, wantPast := range map[int64]bool{0: false, 899: true, 901: false} {
		tasks[0].TimeLimitMS = record.Known(timeLimitS * 1000)
		got := diagnose(t, tasks, memory).Growth
		if got.Node != "n2" || math.Abs(got.UntilLimitMS-300_000) > 1 || got.PastTimeLimit != wantPast {
			t.Errorf("with a time limit of %d s: got %+v", timeLimitS, got)
		}
	}
}

func TestOOMKillNamesTheFirstVictimAndWhoGrewOnItsNode(t *testing.T) {
	tasks := analysistest.Healthy(8, 4)
	tasks[1].FirstOOMAt = analysistest.Second(500)
	tasks[4].FirstOOMAt = analysistest.Second(400)
	growthPerSecond := []float64{9, 0, 0, 0, 0, 1, 2, 0}
	got := diagnose(t, tasks, func(rank int, s float64) float64 { return 100 + s*growthPerSecond[rank] }).OOMKill
	var growing []int64
	for _, change := range got.Growing {
		growing = append(growing, change.Rank.Number)
	}
	if got.Victim.Number != 4 || got.AtMS != record.Known(400_000) || !got.VictimSteady {
		t.Errorf("got %+v, want rank 4, which was steady, at second 400", got)
	}
	if !slices.Equal(growing, []int64{6, 5}) {
		t.Errorf("ranks %v grew, want 6 and then 5", growing)
	}
}

func TestAHealthyStepHasNoDiagnosis(t *testing.T) {
	got := diagnose(t, analysistest.Healthy(4, 4), func(int, float64) float64 { return 400 })
	if got.OOMKill != nil || got.Growth != nil || got.History != (HistoryExtent{analysistest.Second(600), 60}) {
		t.Errorf("got %+v", got)
	}
}

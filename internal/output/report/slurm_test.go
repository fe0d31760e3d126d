package report

import (
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/record"
)

func wantInReport(t *testing.T, steps []record.Step, phrases ...string) {
	t.Helper()
	var text strings.Builder
	if err := Text(&text, jobsIn(t, analysistest.Stored(t, steps...))); err != nil {
		t.Fatal(err)
	}
	for _, phrase := range phrases {
		if !strings.Contains(text.String(), phrase) {
			t.Errorf("no %q in:\n%s", phrase, &text)
		}
	}
}

func TestEfficiencyIsAgainstTheAllocationWhileNotSuspended(t *testing.T) {
	script, step := analysistest.SlurmStep("batch", "n1", 0, 100), analysistest.SlurmStep("0", "n1", 0, 100)
	script.JobNodes, script.JobCPUs = record.Known(3), record.Known(48)
	script.SuspendedMS, step.SuspendedMS = record.Known(60_000), record.Known(60_000)
	step.CPUUserUS = record.Known(12 * 40e6)
	wantInReport(t, []record.Step{script, step},
		"25% of 48 CPUs", "of that suspended, 3 nodes", "No record from 2 nodes", "--cpus-per-task 12")
}

func TestAJobEndsAsSlurmSays(t *testing.T) {
	script, step := analysistest.SlurmStep("batch", "n1", 0, 100), analysistest.SlurmStep("0", "n1", 0, 100)
	step.State = record.Failed
	wantInReport(t, []record.Step{script, step}, "Job 42: COMPLETED", "Step 0: FAILED")

	other := analysistest.SlurmStep("0", "n2", 0, 100)
	script.State, step.State, other.State = record.Timeout, record.Timeout, record.Cancelled
	wantInReport(t, []record.Step{script, step, other}, "Job 42: TIMEOUT", "Step 0: TIMEOUT")

	script.JobState = "PREEMPTED"
	wantInReport(t, []record.Step{script}, "Job 42: CANCELLED", "PREEMPTED in Slurm")
}

func TestASuspensionEndsWithItsStep(t *testing.T) {
	script := analysistest.SlurmStep("batch", "n1", 0, 100)
	script.State, script.SuspendedSince, script.CPUUserUS = record.Unknown, analysistest.Second(50), record.Known(25e6)
	wantInReport(t, []record.Step{script}, "50% of 1 CPU", " 50.00s of that suspended")
}

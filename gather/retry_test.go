package gather

import (
	"context"
	"path/filepath"
	"strings"
	"testing"

	"github.com/acctd/acctd/record"
)

func TestRetryReplacesAnUnacknowledgedAdopt(t *testing.T) {
	first := cgroupNode(t, Options{Resident: true, Peak: PeakEstimate})
	job, seen := NewJobID(), filepath.Join(t.TempDir(), "cgroup")
	command := shell("cat /proc/self/cgroup >" + seen)
	lost, child := adoptWaiting(t, first, StepSpec{StepKey: keyOf(job)}, command)
	sibling, siblingChild := adoptInto(t, lost.step, 1, shell("true"))
	lost.step.detach() // as a kill would, with no last checkpoint
	if err := child.Abort(); err != nil {
		t.Fatal(err)
	}
	siblingExit := runToEnd(t, siblingChild)

	n := nodeIn(t, first.state, Options{Resident: true, Peak: PeakEstimate})
	step := n.Step(lost.step.id)
	task, child := adoptInto(t, step, 0, command)
	task.Exited(runToEnd(t, child))
	step.Task(sibling.id).Exited(siblingExit)
	endStep(t, step)

	tasks := n.storedTasks()
	if len(tasks) != 2 || tasks[0].State != record.Completed || tasks[1].State != record.Completed {
		t.Errorf("got %+v", tasks)
	}
	if text := readText(seen); !strings.Contains(text, "/task_0\n") {
		t.Errorf("the retry ran in %s", text)
	}
	n.assertClean(job)
}

// forgetfulLedger cannot tell what became of the first process that it is to adopt.
type forgetfulLedger struct {
	localStep
	g         *Gatherer
	processes []Process
}

func (l *forgetfulLedger) Begin(ctx context.Context, spec StepSpec) (_ Ledger, err error) {
	l.step, err = l.g.Begin(ctx, spec)
	return l, err
}

func (l *forgetfulLedger) Adopt(ctx context.Context, spec TaskSpec) (string, error) {
	l.processes = append(l.processes, spec.Process)
	if len(l.processes) == 1 {
		return "", ErrStartAgain
	}
	return l.localStep.Adopt(ctx, spec)
}

func TestLauncherStartsAgainWithAFreshProcess(t *testing.T) {
	n := newNode(t, Options{Peak: PeakEstimate})
	ledger, dir := &forgetfulLedger{g: n.Gatherer}, t.TempDir()
	result, err := RunWith(t.Context(), Job{Command: shell("echo ran >>log"), Dir: dir}, ledger)
	if err != nil || len(result.Tasks) != 1 || result.Tasks[0].State != record.Completed {
		t.Fatalf("got %+v, %v", result, err)
	}
	if len(ledger.processes) != 2 || ledger.processes[0].PID == ledger.processes[1].PID || ledger.processes[0].Alive() {
		t.Errorf("the processes were %+v", ledger.processes)
	}
	if log := readText(filepath.Join(dir, "log")); log != "ran\n" {
		t.Errorf("the program wrote %q", log)
	}
}

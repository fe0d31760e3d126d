package gather

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func keyOf(job string) record.StepKey {
	return record.StepKey{JobKey: record.JobKey{Job: job, UID: uint32(os.Geteuid()), Origin: record.OriginExec}}
}

// adoptWaiting begins a step, and adopts a child that has yet to be released as its rank 0.
func adoptWaiting(t *testing.T, n *node, spec StepSpec, command []string) (*Task, *Child) {
	t.Helper()
	step, err := n.Begin(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	return adoptInto(t, step, 0, command)
}

func adoptInto(t *testing.T, step *Step, rank int64, command []string) (*Task, *Child) {
	t.Helper()
	child := waitingChild(t, command)
	task, err := step.Adopt(TaskSpec{Rank: record.Known(rank), Process: child.Process(), Reporter: ProcessNow(os.Getpid())})
	if err != nil {
		t.Fatal(err)
	}
	return task, child
}

func waitingChild(t *testing.T, command []string) *Child {
	t.Helper()
	child, err := StartChild(command, os.Environ(), nil)
	if err != nil {
		t.Fatal(err)
	}
	return child
}

func runToEnd(t *testing.T, child *Child) Exit {
	t.Helper()
	if err := child.Release(); err != nil {
		t.Fatal(err)
	}
	return reap(t, child)
}

func reap(t *testing.T, child *Child) Exit {
	t.Helper()
	exit, err := child.Wait(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return exit
}

func endStep(t *testing.T, step *Step) Result {
	t.Helper()
	result, err := step.End(t.Context(), "")
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestStepEndsWithItsOwner(t *testing.T) {
	n := cgroupNode(t, Options{})
	owner := waitingChild(t, []string{"true"})
	task, child := adoptWaiting(t, n, StepSpec{StepKey: keyOf(NewJobID()), Owner: owner.Process(), Under: os.Getpid()}, workload(t, "anon=40 exit=3"))
	task.Exited(runToEnd(t, child))
	<-task.Done()
	if got := n.storedTasks()[0]; got.State != record.Failed || got.ExitCode != record.Known(3) || !testenv.NearPeak(got.MaxRSSBytes.Or(0), 40*oneMiB) {
		t.Errorf("got %+v", got)
	}
	runToEnd(t, owner)
	<-task.step.Done()
	if _, err := task.step.Adopt(TaskSpec{}); !errors.Is(err, ErrEnded) {
		t.Errorf("a late task got %v", err)
	}
	n.assertClean(task.step.spec.Job)
}

func TestSurvivorsAreLeftAloneAndRemovalWaits(t *testing.T) {
	n := cgroupNode(t, Options{})
	pidFile := filepath.Join(t.TempDir(), "pid")
	task, child := adoptWaiting(t, n, StepSpec{StepKey: keyOf(NewJobID())}, shell("sleep 600 & echo $! >"+pidFile))
	task.Exited(runToEnd(t, child))
	endStep(t, task.step)
	pid, _ := strconv.Atoi(awaitFile(t, pidFile))
	survivor := ProcessNow(pid)
	before := n.storedTasks()
	if _, err := n.Recover(t.Context()); err != nil {
		t.Fatal(err)
	}
	if !survivor.Alive() || !before[0].Flags.Has(record.Leftovers) || n.Health().StuckSteps != 1 {
		t.Errorf("alive: %v; %+v; %+v", survivor.Alive(), before[0].Outcome, n.Health())
	}
	_ = syscall.Kill(pid, syscall.SIGKILL)
	testenv.Await(t, "the cgroup's removal", func() bool {
		recovery, err := n.Recover(t.Context())
		return err != nil || recovery.Stuck == 0
	})
	n.assertClean(before[0].Job)
	if after := n.storedTasks(); len(after) != 1 || after[0].End != before[0].End || after[0].Flags.Has(record.Recovered) {
		t.Errorf("the record changed to %+v", after)
	}
}

func TestProcessUnderOtherLimitsIsNotMoved(t *testing.T) {
	n := cgroupNode(t, Options{})
	step, err := n.Begin(t.Context(), StepSpec{StepKey: keyOf(NewJobID())})
	if err != nil {
		t.Fatal(err)
	}
	child := waitingChild(t, workload(t, "anon=100"))
	limited := testenv.NewCgroup(t).Memory
	if err := os.WriteFile(filepath.Join(limited, "cgroup.procs"), []byte(strconv.Itoa(child.Process().PID)), 0); err != nil {
		t.Fatal(err)
	}
	task, err := step.Adopt(TaskSpec{Process: child.Process()})
	if err != nil {
		t.Fatal(err)
	}
	if now := readText("/proc/" + strconv.Itoa(child.Process().PID) + "/cgroup"); strings.Contains(now, "job_") {
		t.Errorf("it was moved to\n%s", now)
	}
	task.Exited(runToEnd(t, child))
	result := endStep(t, step)
	got := n.storedTasks()[0]
	if got.MaxRSSSource != record.Procfs || !got.Flags.Has(record.NotMoved) || got.MaxRSSBytes.Or(0) < 95*oneMiB || result.Steps[0].MaxRSSBytes != got.MaxRSSBytes {
		t.Errorf("got %+v in %+v", got, result.Steps[0].Peak)
	}
}

func TestAbandonedTaskLeavesNothing(t *testing.T) {
	n := cgroupNode(t, Options{})
	task, child := adoptWaiting(t, n, StepSpec{StepKey: keyOf(NewJobID())}, []string{"true"})
	if err := child.Abort(); err != nil {
		t.Fatal(err)
	}
	task.Abandon()
	endStep(t, task.step)
	for _, got := range n.storedTasks() { // on a slow host it may have lived to get a RUNNING row
		if got.State != record.Cancelled {
			t.Errorf("got %+v", got)
		}
	}
	n.assertClean(task.step.spec.Job)
}

func TestSuccessorResumesRunningTasks(t *testing.T) {
	first := cgroupNode(t, Options{Resident: true, Peak: PeakEstimate})
	ready := filepath.Join(t.TempDir(), "ready")
	task, child := adoptWaiting(t, first, StepSpec{StepKey: keyOf(NewJobID()), Label: "mine"}, shell(testenv.Workload(t)+" anon=80; echo >"+ready+"; exec sleep 600"))
	if err := child.Release(); err != nil {
		t.Fatal(err)
	}
	awaitFile(t, ready)
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}

	second := nodeIn(t, first.state, Options{Resident: true, Peak: PeakEstimate})
	step := second.Step(task.step.id)
	if step == nil || step.Spec().Label != "mine" || step.Task(task.ID()) == nil {
		t.Fatalf("the successor has %+v", second.Live())
	}
	child.Signal(syscall.SIGTERM)
	step.Task(task.ID()).Exited(reap(t, child))
	endStep(t, step)
	got := second.storedTasks()
	if len(got) != 1 || got[0].Signal != record.Known(15) || !got[0].Flags.Has(record.Recovered) {
		t.Fatalf("got %+v", got)
	}
	assertPeak(t, got[0].Peak, 80*oneMiB)
	second.assertClean(got[0].Job)
}

func TestChildKeepsWhatItsLauncherGave(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out")
	child, err := StartChild(shell("exec grep SigIgn /proc/self/status >"+out), nil, []syscall.Signal{syscall.SIGUSR1})
	if err != nil {
		t.Fatal(err)
	}
	runToEnd(t, child)
	ignored, _ := strconv.ParseUint(strings.TrimSpace(strings.TrimPrefix(readText(out), "SigIgn:")), 16, 64)
	if ignored&(1<<(syscall.SIGUSR1-1)) == 0 || ignored&(1<<(syscall.SIGUSR2-1)) != 0 {
		t.Errorf("it ignores %x", ignored)
	}
}

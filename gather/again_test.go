package gather

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/record"
)

func TestSecondOfferReplacesAnUnansweredOne(t *testing.T) {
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
		t.Errorf("the second offer ran in %s", text)
	}
	n.assertClean(job)
}

func TestUnplacedTaskDoesNotClaimItsSuccessorsCgroup(t *testing.T) {
	p, err := readPast(strings.NewReader(`{"task":{"id":"a","cgroup":[{"roles":1,"path":"/s/task_0"}]}}
{"task":{"id":"b","cgroup":[{"roles":1,"path":"/s/task_1"}]}}
{"task":{"id":"c","cgroup":[{"roles":1,"path":"/s/task_0"}]}}
`))
	if err != nil || len(p.tasks["a"].Cgroup) != 0 || len(p.tasks["b"].Cgroup) != 1 || len(p.tasks["c"].Cgroup) != 1 {
		t.Errorf("got %+v, %v", p, err)
	}
}

// forgetfulBooks cannot tell what became of the first process that it is offered.
type forgetfulBooks struct {
	ownLedger
	g      *Gatherer
	offers []Process
}

func (b *forgetfulBooks) Begin(ctx context.Context, spec StepSpec) (_ Ledger, err error) {
	b.step, err = b.g.Begin(ctx, spec)
	return b, err
}

func (b *forgetfulBooks) Adopt(ctx context.Context, spec TaskSpec) (string, error) {
	if b.offers = append(b.offers, spec.Process); len(b.offers) == 1 {
		return "", ErrStartAgain
	}
	return b.ownLedger.Adopt(ctx, spec)
}

func TestLauncherStartsAgainWithAFreshProcess(t *testing.T) {
	n := newNode(t, Options{Peak: PeakEstimate})
	books, dir := &forgetfulBooks{g: n.Gatherer}, t.TempDir()
	result, err := RunWith(t.Context(), Job{Command: shell("echo ran >>log"), Dir: dir}, books)
	if err != nil || len(result.Tasks) != 1 || result.Tasks[0].State != record.Completed {
		t.Fatalf("got %+v, %v", result, err)
	}
	if len(books.offers) != 2 || books.offers[0].PID == books.offers[1].PID || books.offers[0].Alive() {
		t.Errorf("the offers were %+v", books.offers)
	}
	if log := readText(filepath.Join(dir, "log")); log != "ran\n" {
		t.Errorf("the program wrote %q", log)
	}
}

func TestRunningRowsAreRefreshedEverLessOften(t *testing.T) {
	for age, want := range map[time.Duration]time.Duration{
		time.Second: 4 * time.Second, time.Minute: 30 * time.Second, time.Hour: 6 * time.Minute, 24 * time.Hour: 10 * time.Minute,
	} {
		if got := refreshAfter(age); got != want {
			t.Errorf("at %v the next refresh is in %v, want %v", age, got, want)
		}
	}
}

package gather

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/acctd/acctd/gather/internal/commit"
	"github.com/acctd/acctd/record"
)

// Accountant measures the tasks that [RunWith] launches. A daemon's client is one.
type Accountant interface {
	// Begin is [Gatherer.Begin], below the cgroups of the launching process.
	Begin(ctx context.Context, spec StepSpec) (Ledger, error)
}

// Ledger is an [Accountant]'s side of one step. Its methods are those of [Step] and [Task], and are
// called from several goroutines. No error but that of End is reported, and none stops a task.
// After [ErrStartAgain] the call is made again, so a ledger must not give that answer for ever.
type Ledger interface {
	Info() StepInfo
	Adopt(ctx context.Context, spec TaskSpec) (taskID string, err error)
	AdoptAux(ctx context.Context, process Process) error
	Exited(ctx context.Context, taskID string, exit Exit) error
	Impose(ctx context.Context, state record.State) error
	End(ctx context.Context, state record.State) (Result, error)
}

// How long a launcher waits for its records if the store is busy, and if it fails in another way.
const (
	busyStoreLimit    = 2 * time.Minute
	failingStoreLimit = 3 * time.Second
)

// ErrNotStored is wrapped by the error of a job that has run, and whose records the store has not taken.
// [Result.Status] is the job's own then.
var ErrNotStored = errors.New("the records are not stored")

// localStep is the [Ledger] of a step that a gatherer launches itself.
type localStep struct{ step *Step }

func (l localStep) Info() StepInfo { return l.step.Info() }

func (l localStep) Adopt(_ context.Context, spec TaskSpec) (string, error) {
	// The reporter is the gatherer's own process, so there is no point in watching for its exit.
	spec.Reporter = Process{}
	task, err := l.step.Adopt(spec)
	if err != nil {
		return "", err
	}
	return task.id, nil
}

func (l localStep) AdoptAux(_ context.Context, process Process) error {
	return l.step.AdoptAux(process)
}

func (l localStep) Exited(_ context.Context, taskID string, exit Exit) error {
	if task := l.step.Task(taskID); task != nil {
		task.Exited(exit)
	}
	return nil
}

func (l localStep) Impose(_ context.Context, state record.State) error {
	l.step.Impose(state)
	return nil
}

// End gives up on a store that keeps refusing. The cgroups and the journal then wait for recovery.
func (l localStep) End(ctx context.Context, state record.State) (Result, error) {
	begun := time.Now()
	l.step.Impose(state)
	for {
		second, cancel := context.WithTimeout(ctx, time.Second)
		result, err := l.step.End(second, "")
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			return result, err
		}
		if ctx.Err() != nil || hasFailedTooLong(l.step.g.commits.Status(), begun) {
			fate := "yet, and 'acctd flush' will finish them"
			if l.step.journal == nil {
				fate = "and are lost"
			}
			return result, fmt.Errorf("%w %s: %w", ErrNotStored, fate, l.step.g.whyLate(context.Cause(ctx)))
		}
	}
}

// hasFailedTooLong reports whether a launcher that has waited since begun should give up on its commits.
func hasFailedTooLong(status commit.Status, begun time.Time) bool {
	limit := failingStoreLimit
	if errors.Is(status.Err, commit.ErrBusy) {
		limit = busyStoreLimit
	}
	return status.Err != nil && min(time.Since(status.Since), time.Since(begun)) > limit
}

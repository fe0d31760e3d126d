package gather

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/acctd/acctd/record"
)

// Accountant measures the tasks that [RunWith] launches. A daemon's client is one.
type Accountant interface {
	// Begin is [Gatherer.Begin], below the cgroups of the launching process.
	Begin(ctx context.Context, spec StepSpec) (Ledger, error)
}

// Ledger is an accountant's side of one step. Its methods are those of [Step] and [Task], and are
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

// How long a launcher waits for a store that is busy, and for one that fails.
const (
	busyPatience  = 2 * time.Minute
	errorPatience = 3 * time.Second
)

// ownBooks is a gatherer as the accountant of its own launches.
type ownBooks struct{ g *Gatherer }

func (b ownBooks) Begin(ctx context.Context, spec StepSpec) (Ledger, error) {
	step, err := b.g.Begin(ctx, spec)
	return ownLedger{step}, err
}

type ownLedger struct{ step *Step }

func (l ownLedger) Info() StepInfo { return l.step.Info() }

func (l ownLedger) Adopt(_ context.Context, spec TaskSpec) (string, error) {
	spec.Reporter = Process{} // this process, whose death nobody here would see
	task, err := l.step.Adopt(spec)
	if err != nil {
		return "", err
	}
	return task.id, nil
}

func (l ownLedger) AdoptAux(_ context.Context, process Process) error {
	return l.step.AdoptAux(process)
}

func (l ownLedger) Exited(_ context.Context, taskID string, exit Exit) error {
	if task := l.step.Task(taskID); task != nil {
		task.Exited(exit)
	}
	return nil
}

func (l ownLedger) Impose(_ context.Context, state record.State) error {
	l.step.Impose(state)
	return nil
}

// End gives up on a store that keeps refusing. The cgroups and the journal then wait for recovery.
func (l ownLedger) End(ctx context.Context, state record.State) (Result, error) {
	for begun := time.Now(); ; {
		slice, cancel := context.WithTimeout(ctx, time.Second)
		result, err := l.step.End(slice, state)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			return result, err
		}
		state = ""
		since, trouble := l.step.g.commits.failing()
		patience := errorPatience
		if errors.Is(trouble, errBusy) {
			patience = busyPatience
		}
		if ctx.Err() != nil || (trouble != nil && min(time.Since(since), time.Since(begun)) > patience) {
			return result, fmt.Errorf("the records are not stored yet, and 'acctd flush' will finish them: %w", l.step.g.whyLate(context.Cause(ctx)))
		}
	}
}

package client

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// maxExitReports keeps thousands of tasks that end together within the limit on connections.
const maxExitReports = 16

// RemoteCollector has the daemon measure the tasks that this process launches. Once a task has started, no
// trouble with the daemon stops the job or changes its status.
type RemoteCollector struct {
	Client
	Exact bool        // refuse a job whose peaks would not be
	Warn  func(error) // called once at most

	begun  atomic.Bool
	silent atomic.Bool // the daemon missed a deadline, so later tasks do not wait for it
	warned sync.Once
}

// Begun reports whether the daemon took the job. If not, no task has run.
func (a *RemoteCollector) Begun() bool { return a.begun.Load() }

func (a *RemoteCollector) note(err error) {
	if err != nil {
		a.silent.Store(a.silent.Load() || errors.Is(err, ErrSilent) || Absent(err))
		a.warned.Do(func() { a.Warn(err) })
	}
}

// persist tries again while the daemon of a job that has begun restarts.
func (a *RemoteCollector) persist(ctx context.Context, try func() error) error {
	if err := try(); !Absent(err) || !a.Begun() || a.silent.Load() {
		return err
	}
	return ThroughRestart(ctx, try)
}

// insist is persist for a request that does no harm if the daemon gets it twice.
func (a *RemoteCollector) insist(ctx context.Context, try func() error) (err error) {
	for range MaxOffers {
		if err = a.persist(ctx, try); !errors.Is(err, ErrHungUp) || !a.Begun() {
			break
		}
	}
	return err
}

// Begin implements [gather.Accountant].
func (a *RemoteCollector) Begin(ctx context.Context, spec gather.StepSpec) (gather.Ledger, error) {
	request := wire.Begin{
		Job: spec.Job, Run: spec.Run, Attempt: spec.Attempt, Step: spec.Step, Request: spec.Request,
		FirstRank: spec.FirstRank, Tasks: spec.Tasks, IntervalMS: spec.Interval.Milliseconds(), Exact: a.Exact,
	}
	l := &ledger{RemoteCollector: a, reports: make(chan struct{}, maxExitReports), holdsNotes: roomForNotes(spec.Tasks)}
	a.silent.Store(false)
	err := a.insist(ctx, func() (err error) {
		ctx, done := a.startContext(ctx)
		defer done()
		l.info, err = ask[gather.StepInfo](ctx, a.Client, wire.OpBegin, request)
		return err
	})
	if err != nil && !a.Begun() {
		return nil, err
	} else if err != nil { // a requeue, which runs unmeasured
		a.note(err)
		l.info = gather.StepInfo{StepKey: spec.StepKey}
	}
	a.begun.Store(true)
	return l, nil
}

// ledger is the client's side of one step.
type ledger struct {
	*RemoteCollector
	info    gather.StepInfo // without an id if the daemon has no such step
	tasks   sync.Map        // *Task by id
	reports chan struct{}
	hangUps atomic.Int32 // since the last task that was accepted

	holdsNotes bool
}

// roomForNotes reports whether each task can have a descriptor for its note beside the one for its process.
func roomForNotes(tasks int) bool {
	const spare = 400 // for prologs, connections and the program around us
	var limit syscall.Rlimit
	return syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil && uint64(2*tasks+spare) <= limit.Cur
}

func (l *ledger) Info() gather.StepInfo { return l.info }

func (l *ledger) enter(ctx context.Context, request wire.Enter, process gather.Process) (task *Task, err error) {
	if l.silent.Load() || l.info.ID == "" {
		return nil, ErrSilent
	}
	request.StepID = l.info.ID
	err = l.persist(ctx, func() (err error) {
		task, err = l.handOver(ctx, wire.OpEnter, request, process.PID)
		return err
	})
	if err == nil {
		l.hangUps.Store(0)
	} else if errors.Is(err, ErrHungUp) && l.hangUps.Add(1) < MaxOffers {
		return nil, gather.ErrStartAgain
	}
	l.note(err)
	return task, err
}

func (l *ledger) Adopt(ctx context.Context, spec gather.TaskSpec) (string, error) {
	task, err := l.enter(ctx, wire.Enter{Rank: spec.Rank}, spec.Process)
	if err != nil {
		return "", err
	}
	if task.note != nil && !l.holdsNotes {
		_ = task.note.Close()
		task.note = nil
	}
	l.tasks.Store(task.TaskID, task)
	return task.TaskID, nil
}

func (l *ledger) AdoptAux(ctx context.Context, process gather.Process) error {
	_, err := l.enter(ctx, wire.Enter{Aux: true}, process)
	return err
}

func (l *ledger) Exited(ctx context.Context, taskID string, exit gather.Exit) error {
	task, known := l.tasks.LoadAndDelete(taskID)
	if !known {
		return nil
	}
	report := wire.ExitOf(taskID, exit)
	noted := task.(*Task).writeNote(report)
	ctx, cancel := context.WithTimeout(ctx, exitDeadline(noted))
	defer cancel()
	select {
	case l.reports <- struct{}{}:
		defer func() { <-l.reports }()
	case <-ctx.Done():
	}
	_, err := ask[struct{}](ctx, l.Client, wire.OpExit, report)
	if !noted {
		l.note(err)
	}
	return err
}

func (l *ledger) Impose(ctx context.Context, state record.State) error {
	ctx, cancel := context.WithTimeout(ctx, ExitDeadline) // End says it again
	defer cancel()
	_, err := ask[struct{}](ctx, l.Client, wire.OpImpose, wire.End{StepID: l.info.ID, State: state})
	return err
}

// End may take as long as leftovers do to die, so it waits for as long as the daemon shows life.
func (l *ledger) End(ctx context.Context, state record.State) (result gather.Result, _ error) {
	if l.info.ID == "" {
		return result, nil
	}
	ctx, done := l.whileAlive(ctx)
	defer done()
	l.note(l.insist(ctx, func() (err error) {
		result, err = ask[gather.Result](ctx, l.Client, wire.OpEnd, wire.End{StepID: l.info.ID, State: state})
		return err
	}))
	return result, nil
}

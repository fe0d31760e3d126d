package client

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
)

// RemoteCollector has the daemon measure the tasks that this process launches. Once a task has started,
// no trouble with the daemon stops the job or changes its status.
type RemoteCollector struct {
	Client
	Exact bool        // refuse a job whose peaks would not be exact
	Warn  func(error) // called once at most

	begun  atomic.Bool
	silent atomic.Bool // the daemon missed a deadline, so later tasks do not wait for it
	warned sync.Once
}

// Begun reports whether the daemon took the job. If not, no task has run.
func (c *RemoteCollector) Begun() bool { return c.begun.Load() }

// noteFailure warns of the first error, and remembers whether the daemon has stopped answering.
func (c *RemoteCollector) noteFailure(err error) {
	if err == nil {
		return
	}
	if errors.Is(err, ErrSilent) || Absent(err) {
		c.silent.Store(true)
	}
	c.warned.Do(func() { c.Warn(err) })
}

// retryWhileDown calls try, and calls it again while the daemon restarts. It does not wait for a daemon
// that never took the job, nor for one that has already missed a deadline.
func (c *RemoteCollector) retryWhileDown(ctx context.Context, try func() error) error {
	if err := try(); !Absent(err) || !c.Begun() || c.silent.Load() {
		return err
	}
	return RetryDuringRestart(ctx, try)
}

// retryIdempotent is like retryWhileDown, but also tries again if the daemon hangs up. The daemon may have
// acted before it hung up, so the request must do no harm if it arrives twice.
func (c *RemoteCollector) retryIdempotent(ctx context.Context, try func() error) (err error) {
	for range MaxTries {
		err = c.retryWhileDown(ctx, try)
		if !errors.Is(err, ErrHungUp) || !c.Begun() {
			break
		}
	}
	return err
}

// Begin implements [gather.Accountant].
func (c *RemoteCollector) Begin(ctx context.Context, spec gather.StepSpec) (gather.Ledger, error) {
	request := wire.Begin{
		Job: spec.Job, Run: spec.Run, Attempt: spec.Attempt, Step: spec.Step, Request: spec.Request,
		FirstRank: spec.FirstRank, Tasks: spec.Tasks, IntervalMS: spec.Interval.Milliseconds(), Exact: c.Exact,
		GraceMS: spec.Grace.Milliseconds(),
	}
	s := &remoteStep{
		RemoteCollector: c,
		reports:         make(chan struct{}, maxExitReports),
		holdsNotes:      roomForNotes(spec.Tasks),
	}
	c.silent.Store(false)
	err := c.retryIdempotent(ctx, func() (err error) {
		ctx, done := c.startContext(ctx)
		defer done()
		s.info, err = ask[gather.StepInfo](ctx, c.Client, wire.OpBegin, request)
		return err
	})
	if err != nil && !c.Begun() {
		return nil, err
	}
	if err != nil { // This is a later attempt of a job that has begun, so it runs unmeasured.
		c.noteFailure(err)
		s.info = gather.StepInfo{StepKey: spec.StepKey}
	}
	c.begun.Store(true)
	return s, nil
}

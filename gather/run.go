package gather

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/record"
)

// Run launches a job's tasks, each born in a cgroup of its own, and returns when their final records
// are on disk and nothing of them is left. Tasks that fail are no error: see [Result.Status].
// The end of ctx cancels the job, which still gets its records.
func (g *Gatherer) Run(ctx context.Context, job Job) (Result, error) {
	return runJob(ctx, job, func(ctx context.Context, spec StepSpec) (Ledger, starter, error) {
		step, err := g.Begin(ctx, spec)
		if err != nil {
			return nil, nil, err
		}
		ledger := localStep{step}
		if step.cgroups.canFork() {
			return ledger, forkStarter{step}, nil
		}
		return ledger, gateStarter{ledger: ledger, subreaper: g.subreaper}, nil
	})
}

// RunWith is [Gatherer.Run] with the measuring done by another process.
func RunWith(ctx context.Context, job Job, accountant Accountant) (Result, error) {
	return runJob(ctx, job, func(ctx context.Context, spec StepSpec) (Ledger, starter, error) {
		ledger, err := accountant.Begin(ctx, spec)
		return ledger, gateStarter{ledger: ledger}, err
	})
}

// beginFunc begins the step of one attempt, and says how its processes are to be started.
type beginFunc func(context.Context, StepSpec) (Ledger, starter, error)

// runJob runs attempts of a job until one is not requeued.
func runJob(ctx context.Context, job Job, begin beginFunc) (Result, error) {
	p, err := job.plan()
	if err != nil {
		return Result{Status: StartStatus(err)}, err
	}
	stopRelay := p.Relay.Start()
	defer stopRelay()
	r := &runner{plan: p, cancel: ctx.Done()}
	ctx = context.WithoutCancel(ctx)
	var all Result
	for number := 1; ; number++ {
		ledger, starter, err := begin(ctx, p.stepSpec(number))
		if err != nil {
			all.Status = StartStatus(err)
			return all, err
		}
		p.Run = ledger.Info().Run
		result, state, err := r.runAttempt(ctx, newAttempt(p, ledger, starter))
		all.Steps = append(all.Steps, result.Steps...)
		all.Tasks = append(all.Tasks, result.Tasks...)
		all.Status = result.Status
		// If a cancel comes after REQUEUED was committed, it ends the next attempt before that starts a task.
		if err != nil || state != record.Requeued {
			return all, err
		}
	}
}

// runner is what lasts through all attempts of a job.
type runner struct {
	plan      *plan
	cancel    <-chan struct{}
	cancelled syscall.Signal // the signal that cancelled the job, if one has
}

func (r *runner) runAttempt(ctx context.Context, a *attempt) (Result, record.State, error) {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	r.noticeCancel()
	if r.cancelled != 0 {
		a.stop(ctx, record.Cancelled, ownSignal(r.cancelled))
	}

	var workers errgroup.Group
	exited, ended := make(chan struct{}), make(chan struct{})
	workers.Go(func() error {
		defer close(exited)
		a.runTasks(ctx)
		return nil
	})
	r.supervise(ctx, a, exited, nil)

	state := a.decide()
	var result Result
	workers.Go(func() (err error) {
		defer close(ended)
		result, err = a.ledger.End(ctx, state)
		return err
	})
	r.supervise(ctx, a, ended, giveUp)
	giveUp(nil) // lets go of any process that could not be killed
	err := workers.Wait()

	if len(result.Steps) > 0 {
		state = result.Steps[0].State
	}
	result.Status = a.status()
	err = cmp.Or(a.failure, err)
	if err != nil && !errors.Is(err, ErrNotStored) {
		result.Status = StartStatus(err)
	}
	return result, state, err
}

// noticeCancel notices a cancel that came between attempts.
func (r *runner) noticeCancel() {
	for r.cancelled == 0 {
		select {
		case <-r.cancel:
			r.cancel, r.cancelled = nil, syscall.SIGTERM
		case signal := <-r.plan.Signals:
			r.noticeSignal(r.plan.describe(signal))
		case signal := <-r.plan.Relay.Signals():
			r.noticeSignal(signal)
			close(signal.Done)
		default:
			return
		}
	}
}

func (r *runner) noticeSignal(signal RelayedSignal) {
	if r.plan.cancels(signal.Number) {
		r.cancelled = signal.Number
	}
}

// dyingLimit is how long a launcher waits for tasks that it has sent SIGKILL.
const dyingLimit = 5 * time.Second

// supervise passes signals on and enforces the time limit until done is closed. While tasks run, it
// also returns if they outlast SIGKILL. Afterwards giveUp is set, and a repeated cancel calls it.
func (r *runner) supervise(ctx context.Context, a *attempt, done <-chan struct{}, giveUp context.CancelCauseFunc) {
	var limit, escalate <-chan time.Time
	stopping, killed := a.stopping, false
	if giveUp != nil {
		stopping = nil
	} else if r.plan.TimeLimit > 0 {
		limit = time.After(r.plan.TimeLimit)
	}
	repeats := 0
	handle := func(signal RelayedSignal) {
		r.cancelled = cmp.Or(r.cancelled, a.cancelSignal())
		switch {
		case !r.plan.cancels(signal.Number):
			a.forward(signal)
		case giveUp == nil && a.leaveToTasks(signal):
			a.forward(signal)
		case r.cancelled == 0:
			r.cancelled = signal.Number
			a.stop(ctx, record.Cancelled, signal)
		case giveUp == nil:
			a.signalAll(ownSignal(syscall.SIGKILL))
		default:
			// A cancel that is sent to a whole process group can reach us twice, so one repeat is ignored.
			repeats++
			if repeats > 1 {
				giveUp(errors.New("interrupted"))
			}
		}
	}
	for {
		select {
		case <-done:
			return
		case <-limit:
			a.stop(ctx, record.Timeout, ownSignal(syscall.SIGTERM))
		case <-r.cancel:
			r.cancel, r.cancelled = nil, cmp.Or(r.cancelled, syscall.SIGTERM)
			a.stop(ctx, record.Cancelled, ownSignal(syscall.SIGTERM))
		case signal := <-r.plan.Signals:
			handle(r.plan.describe(signal))
			if signal == syscall.SIGTSTP {
				_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) // the shell waits for us to stop too
			}
		case signal := <-r.plan.Relay.Signals():
			handle(signal)
			close(signal.Done)
		case <-stopping:
			stopping, escalate = nil, time.After(r.plan.grace())
		case <-escalate:
			if killed {
				return
			}
			a.signalAll(ownSignal(syscall.SIGKILL))
			killed, escalate = true, time.After(dyingLimit)
		}
	}
}

// decide returns the state that the launcher imposes on a step whose tasks have exited, if any.
// It is committed as part of the step's final record.
func (a *attempt) decide() record.State {
	a.mu.Lock()
	defer a.mu.Unlock()
	code, exited := a.highestCode.Get()
	switch {
	case a.stopped != "" || !exited:
		return a.stopped
	case slices.Contains(a.plan.RequeueExit, int(code)):
		if a.info.Attempt <= a.plan.MaxRequeues {
			return record.Requeued
		}
	case slices.Contains(a.plan.RequeueExitHold, int(code)):
		return record.SpecialExit
	}
	return ""
}

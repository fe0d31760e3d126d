package client

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/pidfd"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// maxExitReports limits the exits that are reported at once. Thousands of tasks may end together, and the
// daemon limits the connections of each user.
const maxExitReports = 16

// remoteStep is the client's side of one step that the daemon measures. It implements [gather.Ledger].
type remoteStep struct {
	*RemoteCollector
	info    gather.StepInfo // its ID is empty if the daemon has no such step
	tasks   sync.Map        // the *Task of each running task, by its id
	reports chan struct{}   // holds a value for each exit that is being reported
	hangUps atomic.Int32    // how often the daemon has hung up since it last accepted a task

	holdsNotes bool // each task keeps its exit note open
}

// roomForNotes reports whether the limit on open files allows two for each task: one for its process, and
// one for its exit note.
func roomForNotes(tasks int) bool {
	const spare = 400 // for prologs, connections and the rest of the program
	var limit syscall.Rlimit
	return syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil && uint64(2*tasks+spare) <= limit.Cur
}

func (s *remoteStep) Info() gather.StepInfo { return s.info }

// enter has the daemon move a waiting process into the step. If the daemon hangs up, it may already have
// moved the process, so the caller is told to start a new one.
func (s *remoteStep) enter(ctx context.Context, request wire.Enter, process gather.Process) (task *Task, err error) {
	if s.silent.Load() || s.info.ID == "" {
		return nil, ErrSilent
	}
	request.StepID = s.info.ID
	if !pidfd.CanOpen() {
		request.PID = max(process.PID, 0)
	}
	err = s.retryWhileDown(ctx, func() (err error) {
		task, err = s.sendProcesses(ctx, wire.OpEnter, request, process.PID)
		return err
	})
	if err == nil {
		s.hangUps.Store(0)
	} else if errors.Is(err, ErrHungUp) && s.hangUps.Add(1) < MaxTries {
		return nil, gather.ErrStartAgain
	}
	s.noteFailure(err)
	return task, err
}

func (s *remoteStep) Adopt(ctx context.Context, spec gather.TaskSpec) (string, error) {
	task, err := s.enter(ctx, wire.Enter{Rank: spec.Rank}, spec.Process)
	if err != nil {
		return "", err
	}
	if task.note != nil && !s.holdsNotes {
		_ = task.note.Close()
		task.note = nil
	}
	s.tasks.Store(task.TaskID, task)
	return task.TaskID, nil
}

func (s *remoteStep) AdoptAux(ctx context.Context, process gather.Process) error {
	_, err := s.enter(ctx, wire.Enter{Aux: true}, process)
	return err
}

func (s *remoteStep) Exited(ctx context.Context, taskID string, exit gather.Exit) error {
	task, known := s.tasks.LoadAndDelete(taskID)
	if !known {
		return nil
	}
	report := wire.ExitOf(taskID, exit)
	noted := task.(*Task).writeNote(report)
	ctx, cancel := context.WithTimeout(ctx, exitDeadline(noted))
	defer cancel()
	select {
	case s.reports <- struct{}{}:
		defer func() { <-s.reports }()
	case <-ctx.Done():
	}
	err := s.sendExit(ctx, report, noted)
	if !noted {
		s.noteFailure(err)
	}
	return err
}

func (s *remoteStep) Impose(ctx context.Context, state record.State) error {
	// A short deadline is enough, because End sends the state again.
	ctx, cancel := context.WithTimeout(ctx, ExitDeadline)
	defer cancel()
	_, err := ask[struct{}](ctx, s.Client, wire.OpImpose, wire.End{StepID: s.info.ID, State: state})
	return err
}

// End has no fixed deadline, because the daemon first waits for leftover processes to die. It waits for as
// long as the daemon answers other requests.
func (s *remoteStep) End(ctx context.Context, state record.State) (result gather.Result, _ error) {
	if s.info.ID == "" {
		return result, nil
	}
	ctx, done := s.whileAlive(ctx)
	defer done()
	s.noteFailure(s.retryIdempotent(ctx, func() (err error) {
		result, err = ask[gather.Result](ctx, s.Client, wire.OpEnd, wire.End{StepID: s.info.ID, State: state})
		return err
	}))
	return result, nil
}

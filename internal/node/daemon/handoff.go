package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// minUserInterval keeps one user's polls from taking a core.
const minUserInterval = 100 * time.Millisecond

// begin starts a step for acctd run, which launches the tasks and leaves the measuring to us.
func (s *Server) begin(ctx context.Context, c *call) (any, error) {
	var request wire.Begin
	if err := c.decode(&request); err != nil {
		return nil, err
	}
	key := record.StepKey{JobKey: record.JobKey{Job: request.Job, Run: request.Run, Attempt: request.Attempt}, Step: request.Step}
	spec, err := s.claim(c, record.OriginRun, key, request.Request)
	if err != nil {
		return nil, err
	}
	if err := checkRank(record.Known(int64(request.FirstRank))); err != nil {
		return nil, err
	}
	if request.Tasks < 0 {
		return nil, wire.Errorf(wire.BadRequest, "tasks %d must not be negative", request.Tasks)
	}
	if limit := s.rules.Load().MaxTasksPerUser; c.peer.UID != 0 && request.Tasks > limit-s.taskCount.of(c.peer.UID) {
		return nil, wire.Errorf(wire.Limit, "%d more tasks would take uid %d past the limit of %d (max_tasks_per_user)", request.Tasks, c.peer.UID, limit)
	}
	if spec.Owner, err = c.caller(); err != nil {
		return nil, err
	}
	spec.Under, spec.KillLeftovers, spec.Limit = c.peer.PID, true, true
	spec.FirstRank, spec.Tasks = request.FirstRank, request.Tasks
	spec.Interval = time.Duration(min(max(request.IntervalMS, 0), (24*time.Hour).Milliseconds())) * time.Millisecond
	var notices []string
	if spec.Interval != 0 && spec.Interval < minUserInterval && c.peer.UID != 0 {
		spec.Interval = minUserInterval
		notices = append(notices, fmt.Sprintf("the daemon polls users' tasks at most every %v", minUserInterval))
	}
	if c.conn.HungUp() {
		return nil, errGaveUp
	}
	step, err := s.beginStep(ctx, spec)
	if err != nil {
		return nil, err
	}
	info := step.Info()
	if request.Exact && info.Source != record.Exact {
		startEnding(step)
		return nil, fmt.Errorf("its peaks would be of the kind %q, and not exact", info.Source)
	}
	c.undo = func() { startEnding(step) }
	info.Notices = append(notices, info.Notices...)
	return info, nil
}

// startEnding has a step end, and does not wait for it.
func startEnding(step *gather.Step) {
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	_, _ = step.End(noWait, "")
}

// runStep returns a step of the caller's acctd run.
func (s *Server) runStep(c *call, id string) (*gather.Step, error) {
	step := s.gatherer.Step(id)
	if step == nil || step.Info().UID != c.peer.UID || step.Info().Origin != record.OriginRun {
		return nil, wire.Errorf(wire.NotFound, "uid %d has no running step %.40q", c.peer.UID, id)
	}
	return step, nil
}

func (s *Server) enter(_ context.Context, c *call) (any, error) {
	var request wire.Enter
	if err := c.decode(&request); err != nil {
		return nil, err
	}
	step, err := s.runStep(c, request.StepID)
	if err != nil {
		return nil, err
	}
	spec := gather.TaskSpec{Rank: request.Rank}
	if err := checkRank(spec.Rank); err != nil {
		return nil, err
	}
	if spec.Reporter, err = c.caller(); err != nil {
		return nil, err
	}
	if len(c.fds) > 0 || request.PID != 0 {
		if spec.Process, err = c.waitingProcess(request.PID); err != nil {
			return nil, err
		}
	}
	if request.Aux && !c.conn.HungUp() {
		return nil, step.AdoptAux(spec.Process)
	}
	return s.accept(c, func() (*gather.Step, *gather.Task, error) {
		task, err := s.adoptIn(step, spec)
		return step, task, err
	})
}

func (s *Server) imposeState(c *call) (*gather.Step, error) {
	var request wire.End
	if err := c.decode(&request); err != nil {
		return nil, err
	}
	if request.State != "" && (!request.State.Valid() || !request.State.Final()) {
		return nil, wire.Errorf(wire.BadRequest, "%.40q is not a final state", request.State)
	}
	step, err := s.runStep(c, request.StepID)
	if err == nil {
		step.Impose(request.State)
	}
	return step, err
}

func (s *Server) impose(_ context.Context, c *call) (any, error) {
	_, err := s.imposeState(c)
	return nil, err
}

// end answers when the step's records are on disk, or when it is clear that they will be late.
func (s *Server) end(ctx context.Context, c *call) (any, error) {
	step, err := s.imposeState(c)
	if err != nil {
		return nil, err
	}
	for {
		slice, cancel := context.WithTimeout(ctx, time.Second)
		result, err := step.End(slice, "")
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || c.conn.HungUp() {
			return result, err
		}
		if trouble := s.gatherer.Health().CommitError; trouble != "" {
			return nil, fmt.Errorf("it keeps the records until it can store them: %s", trouble)
		}
	}
}

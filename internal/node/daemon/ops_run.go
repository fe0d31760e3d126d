package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/intake"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

const (
	// minUserInterval keeps one user's polls from taking a core.
	minUserInterval = 100 * time.Millisecond
	maxInterval     = 24 * time.Hour
	// maxUserGrace bounds how long a user can have the daemon hold a step that has ended.
	maxUserGrace = time.Hour
	maxGrace     = 24 * time.Hour
)

// begin starts a step for "acctd run", which starts the tasks itself and leaves the measuring to us.
func (o *taskOps) begin(ctx context.Context, c *call) (any, error) {
	var request wire.Begin
	if err := c.decode(&request); err != nil {
		return nil, err
	}
	spec, err := o.runStepSpec(c, &request)
	if err != nil {
		return nil, err
	}
	var notices []string
	if spec.Interval != 0 && spec.Interval < minUserInterval && c.peer.UID != 0 {
		spec.Interval = minUserInterval
		notices = append(notices, fmt.Sprintf("the daemon polls users' tasks at most every %v", minUserInterval))
	}
	if spec.Grace > maxUserGrace && c.peer.UID != 0 {
		spec.Grace = maxUserGrace
		notices = append(notices, "the daemon kills what users' tasks leave behind after one hour at most")
	}
	if c.conn.HungUp() {
		return nil, errGaveUp
	}
	step, err := o.intake.BeginStep(ctx, spec)
	if err != nil {
		return nil, err
	}
	info := step.Info()
	if request.Exact && info.Source != record.Exact {
		intake.StartEnding(step)
		return nil, fmt.Errorf("its peaks would be of the kind %q, and not exact", info.Source)
	}
	c.undo = func() { intake.StartEnding(step) }
	info.Notices = append(notices, info.Notices...)
	return info, nil
}

// runStepSpec checks a request to begin a step, and returns the step's description.
func (o *taskOps) runStepSpec(c *call, request *wire.Begin) (gather.StepSpec, error) {
	job := record.JobKey{Job: request.Job, Run: request.Run, Attempt: request.Attempt, Origin: record.OriginRun}
	spec, err := o.stepSpec(c, record.StepKey{JobKey: job, Step: request.Step}, request.Request)
	if err != nil {
		return spec, err
	}
	if err := checkRank(record.Known(int64(request.FirstRank))); err != nil {
		return spec, err
	}
	if request.Tasks < 0 {
		return spec, wire.Errorf(wire.BadRequest, "tasks %d must not be negative", request.Tasks)
	}
	if err := o.intake.CheckRoom(c.peer.UID, request.Tasks); err != nil {
		return spec, err
	}
	spec.Under = c.peer.PID
	spec.KillLeftovers = true
	spec.Limit = true
	spec.FirstRank = request.FirstRank
	spec.Tasks = request.Tasks
	spec.Interval = durationUpTo(request.IntervalMS, maxInterval)
	spec.Grace = durationUpTo(request.GraceMS, maxGrace)
	spec.Owner, err = c.callerProcess()
	return spec, err
}

// durationUpTo converts milliseconds from a request, which may be any number, to a time from 0 to limit.
func durationUpTo(milliseconds int64, limit time.Duration) time.Duration {
	return time.Duration(min(max(milliseconds, 0), limit.Milliseconds())) * time.Millisecond
}

// runStep returns a step that the caller's user began with [taskOps.begin].
func (o *taskOps) runStep(c *call, id string) (*gather.Step, error) {
	step := o.gatherer.Step(id)
	if step == nil || step.Info().UID != c.peer.UID || step.Info().Origin != record.OriginRun {
		return nil, wire.Errorf(wire.NotFound, "uid %d has no running step %.40q", c.peer.UID, id)
	}
	return step, nil
}

// enter adds a waiting process to a step: as a task, or as a prolog or epilog.
func (o *taskOps) enter(_ context.Context, c *call) (any, error) {
	var request wire.Enter
	if err := c.decode(&request); err != nil {
		return nil, err
	}
	step, err := o.runStep(c, request.StepID)
	if err != nil {
		return nil, err
	}
	if err := checkRank(request.Rank); err != nil {
		return nil, err
	}
	task := gather.TaskSpec{Rank: request.Rank}
	task.Reporter, err = c.callerProcess()
	if err != nil {
		return nil, err
	}
	if len(c.fds) > 0 || request.PID != 0 { // a task that could not be started has no process
		task.Process, err = c.waitingProcess(request.PID)
		if err != nil {
			return nil, err
		}
	}
	if !request.Aux {
		return o.accept(c, func() (intake.Placed, error) { return o.intake.Place(step, task) })
	}
	if c.conn.HungUp() {
		return nil, errGaveUp
	}
	return nil, step.AdoptAux(task.Process)
}

// impose gives a step a state that does not follow from its tasks' exits, such as CANCELLED.
func (o *taskOps) impose(_ context.Context, c *call) (any, error) {
	_, err := o.imposeState(c)
	return nil, err
}

// imposeState applies the state in a [wire.End], if it has one, and returns the step that it names.
func (o *taskOps) imposeState(c *call) (*gather.Step, error) {
	var request wire.End
	if err := c.decode(&request); err != nil {
		return nil, err
	}
	if request.State != "" && (!request.State.Valid() || !request.State.Final()) {
		return nil, wire.Errorf(wire.BadRequest, "%.40q is not a final state", request.State)
	}
	step, err := o.runStep(c, request.StepID)
	if err != nil {
		return nil, err
	}
	step.Impose(request.State)
	return step, nil
}

// end ends a step. It answers when the step's records are on disk, or when it is clear that they will be late.
func (o *taskOps) end(ctx context.Context, c *call) (any, error) {
	step, err := o.imposeState(c)
	if err != nil {
		return nil, err
	}
	for {
		oneSecond, cancel := context.WithTimeout(ctx, time.Second)
		result, err := step.End(oneSecond, "")
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || c.conn.HungUp() {
			return result, err
		}
		if reason := o.gatherer.Health().CommitError; reason != "" {
			return nil, fmt.Errorf("it keeps the records until it can store them: %s", reason)
		}
	}
}

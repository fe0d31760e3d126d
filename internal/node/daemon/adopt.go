package daemon

import (
	"cmp"
	"context"
	"errors"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/procfile"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// adopt takes one rank of some launcher's launch, as acctd exec hands it over.
func (s *Server) adopt(ctx context.Context, c *call) (any, error) {
	var request wire.Adopt
	if err := c.decode(&request); err != nil {
		return nil, err
	}
	spec, task, err := s.checkAdopt(c, &request)
	if err != nil {
		return nil, err
	}
	return s.accept(c, func() (*gather.Step, *gather.Task, error) {
		if request.Join && s.guests.joins(spec, request.OnRepeat, task.Rank, s.notes) {
			adopted, err := s.adoptIn(spec.Within, task)
			return spec.Within, adopted, err
		}
		step, adopted, err := s.adoptInLaunch(ctx, spec, request.Launch, task)
		if errors.Is(err, gather.ErrEnded) {
			// Its launcher has gone before it. The rank still gets a record, in a step of its own.
			spec.Owner, spec.Within = task.Reporter, nil
			return s.adoptInLaunch(ctx, spec, request.Launch, task)
		}
		return step, adopted, err
	})
}

func (s *Server) checkAdopt(c *call, request *wire.Adopt) (spec gather.StepSpec, task gather.TaskSpec, err error) {
	key := record.StepKey{JobKey: record.JobKey{Job: request.Job, Run: request.Run, Attempt: request.Attempt}, Step: request.Step}
	if spec, err = s.claim(c, record.OriginExec, key, request.Request); err != nil {
		return spec, task, err
	}
	if repeat := request.OnRepeat; repeat != "" && (request.Run == "" || (repeat != wire.NewRun && repeat != wire.NewStep)) {
		return spec, task, wire.Errorf(wire.BadRequest, `on_repeat must be "run" or "step", and needs a run`)
	}
	task.Rank = request.Rank
	if err = checkRank(task.Rank); err != nil {
		return spec, task, err
	}
	if task.Process, err = c.waitingProcess(request.PID); err != nil {
		return spec, task, err
	}
	if task.Reporter, err = c.caller(); err != nil {
		return spec, task, err
	}
	launcher, err := c.named(1, request.LauncherPID)
	if err != nil {
		return spec, task, err
	}
	// The launcher may be anybody's, as slurmstepd is root's. We only wait for it to exit.
	spec.Owner, spec.Under = task.Reporter, task.Process.PID
	launcher = cmp.Or(max(launcher, 0), c.peer.PID)
	if started, err := procfile.StartTicks(launcher); err == nil { // which, unlike the time now, all its ranks agree on
		spec.Owner = gather.Process{PID: launcher, Ticks: started}
	}
	if request.Within != "" {
		spec.Within, _ = s.runStep(c, request.Within) // without it the launch stands alone
	}
	return spec, task, nil
}

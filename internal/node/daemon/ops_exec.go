package daemon

import (
	"context"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/pidspace"
	"github.com/acctd/acctd/internal/base/procfile"
	"github.com/acctd/acctd/internal/node/intake"
	"github.com/acctd/acctd/internal/node/launches"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// adopt takes one rank of some launcher's launch, as "acctd exec" hands it over.
func (o *taskOps) adopt(ctx context.Context, c *call) (any, error) {
	var request wire.Adopt
	if err := c.decode(&request); err != nil {
		return nil, err
	}
	job := record.JobKey{Job: request.Job, Run: request.Run, Attempt: request.Attempt, Origin: record.OriginExec}
	step, err := o.stepSpec(c, record.StepKey{JobKey: job, Step: request.Step}, request.Request)
	if err != nil {
		return nil, err
	}
	if err := checkRepeat(&request.Launch); err != nil {
		return nil, err
	}
	task, err := adoptedTask(c, &request)
	if err != nil {
		return nil, err
	}
	step.Under = task.Process.PID
	step.Owner, err = launcherOf(c, request.LauncherPID, task.Reporter)
	if err != nil {
		return nil, err
	}
	if request.Within != "" {
		step.Within, _ = o.runStep(c, request.Within) // if that step is gone, the launch stands alone
	}
	rank := launches.Rank{
		Task: task, Step: step, OnRepeat: request.OnRepeat, Reused: request.Reused, Join: request.Join,
	}
	return o.accept(c, func() (intake.Placed, error) { return o.launches.Place(ctx, rank) })
}

func checkRepeat(launch *wire.Launch) error {
	known := launch.OnRepeat == wire.NewRun || launch.OnRepeat == wire.NewStep
	if launch.OnRepeat != "" && (!known || launch.Run == "") {
		return wire.Errorf(wire.BadRequest, `on_repeat must be "run" or "step", and needs a run`)
	}
	return nil
}

// adoptedTask checks the rank and the process that a request hands over.
func adoptedTask(c *call, request *wire.Adopt) (gather.TaskSpec, error) {
	if err := checkRank(request.Rank); err != nil {
		return gather.TaskSpec{}, err
	}
	process, err := c.waitingProcess(request.PID)
	if err != nil {
		return gather.TaskSpec{}, err
	}
	reporter, err := c.callerProcess()
	return gather.TaskSpec{Rank: request.Rank, Process: process, Reporter: reporter}, err
}

// launcherOf returns the launcher that a request names, or else the caller. The launcher may be
// anybody's process, as slurmstepd is root's. That is safe, because the daemon only waits for its exit.
func launcherOf(c *call, givenPID int, caller gather.Process) (gather.Process, error) {
	pid, err := c.namedPID(1, givenPID, pidspace.Ancestors)
	if err != nil {
		return gather.Process{}, err
	}
	if pid <= 0 {
		pid = c.peer.PID
	}
	// All ranks must arrive at the same value, so it holds the time of the launcher's start, not the time now.
	if started, err := procfile.StartTicks(pid); err == nil {
		return gather.Process{PID: pid, Ticks: started}, nil
	}
	return caller, nil
}

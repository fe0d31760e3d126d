package daemon

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/users"
	"github.com/acctd/acctd/internal/node/intake"
	"github.com/acctd/acctd/internal/node/launches"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// taskOps are the ops by which clients hand over steps and tasks. This file has what "acctd exec" and
// "acctd run" both use.
type taskOps struct {
	gatherer *gather.Gatherer
	intake   *intake.Intake
	launches *launches.Registry
	users    *users.Names
	store    *store.Store
}

// stepSpec checks the ids and the request that a client claims, and adds who the client is.
func (o *taskOps) stepSpec(c *call, key record.StepKey, request record.Request) (gather.StepSpec, error) {
	key.UID = c.peer.UID
	key.Attempt = cmp.Or(key.Attempt, 1)
	key.Step = cmp.Or(key.Step, "0")
	if err := cmp.Or(checkRequest(&request), checkKey(&key)); err != nil {
		return gather.StepSpec{}, err
	}
	request.User = o.users.Name(c.peer.UID)
	return gather.StepSpec{StepKey: key, Request: request}, nil
}

func checkKey(key *record.StepKey) error {
	if key.Attempt < 1 || key.Attempt > math.MaxInt32 {
		return wire.Errorf(wire.BadRequest, "attempt %d must be from 1 to %d", key.Attempt, math.MaxInt32)
	}
	err := cmp.Or(
		record.CheckID("job id", key.Job),
		record.CheckID("step id", key.Step),
		record.CheckID("run", cmp.Or(key.Run, "1")), // a client may leave the run to us
	)
	if err != nil {
		return wire.Errorf(wire.BadRequest, "%v", err)
	}
	return nil
}

func checkRequest(request *record.Request) error {
	for _, text := range []string{request.Name, request.JobName, request.JobRaw, request.Account, request.Partition} {
		if len(text) > 3*wire.MaxText { // JSON makes three bytes of each that is not UTF-8
			return wire.Errorf(wire.BadRequest, "%.20q is longer than %d bytes", text, wire.MaxText)
		}
	}
	if min(request.MemLimitBytes.Or(0), request.TimeLimitMS.Or(0), request.CPUs.Or(0)) < 0 {
		return wire.Errorf(wire.BadRequest, "a limit is negative")
	}
	return nil
}

func checkRank(rank record.Int) error {
	if n := rank.Or(0); n < 0 || n > math.MaxInt32 {
		return wire.Errorf(wire.BadRequest, "rank %d must be from 0 to %d", n, math.MaxInt32)
	}
	return nil
}

// accept makes a process a task, which place puts in a step, and returns the reply. The task's exit
// note goes with the reply, and the task is withdrawn if the reply cannot be sent.
func (o *taskOps) accept(c *call, place func() (intake.Placed, error)) (any, error) {
	countUnmeasured := func(cause error) {
		detail := fmt.Sprintf("a rank of uid %d was not accepted, and runs unmeasured: %v", c.peer.UID, cause)
		o.store.CountLoss(store.Loss{Kind: store.LostTasks, Items: record.Known(1), Detail: detail})
	}
	if c.conn.HungUp() {
		countUnmeasured(errGaveUp)
		return nil, errGaveUp
	}
	placed, note, err := o.intake.Accept(c.peer.UID, place)
	if err != nil {
		countUnmeasured(err)
		return nil, err
	}
	c.attach = note
	c.undo = func() {
		placed.Task.Abandon()
		countUnmeasured(errGaveUp)
	}
	return wire.Adopted{TaskID: placed.Task.ID(), StepID: placed.Step.Info().ID}, nil
}

// exit takes the report of how a task's main process ended.
func (o *taskOps) exit(_ context.Context, c *call) (any, error) {
	var request wire.Exit
	if err := c.decode(&request); err != nil {
		return nil, err
	}
	task := o.intake.Task(c.peer.UID, request.TaskID)
	if task == nil {
		return nil, wire.Errorf(wire.NotFound, "uid %d has no running task %.40q", c.peer.UID, request.TaskID)
	}
	task.Exited(request.Plausible(time.Now()))
	return nil, nil
}

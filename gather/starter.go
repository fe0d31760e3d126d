package gather

import (
	"context"
	"errors"
	"os"

	"github.com/acctd/acctd/gather/internal/launch"
)

// starter starts the processes of a launched step, so that each is measured from its first instruction.
type starter interface {
	// start starts a task, or a prolog or epilog if spec is nil. It returns the task's id, if the task
	// got one. A child that comes with an error is about to exit, and must be reaped all the same.
	start(ctx context.Context, spec *TaskSpec, command launch.Command) (child *launch.Process, id string, err error)
	// forget is told of each child that has been reaped, or given up.
	forget(pid int)
}

// forkStarter has each process born in its cgroup. Only the process that holds the cgroups can do that.
type forkStarter struct{ step *Step }

func (f forkStarter) start(_ context.Context, spec *TaskSpec, command launch.Command) (*launch.Process, string, error) {
	if spec == nil {
		child, err := f.step.launchAux(command)
		return child, "", err
	}
	task, child, err := f.step.launchTask(*spec, command)
	if err != nil {
		return child, "", err
	}
	return child, task.id, nil
}

func (forkStarter) forget(int) {}

// gateStarter has each process wait before its exec, until a ledger has adopted it.
type gateStarter struct {
	ledger    Ledger
	subreaper *subreaper // may be nil
}

func (g gateStarter) start(
	ctx context.Context, spec *TaskSpec, command launch.Command,
) (*launch.Process, string, error) {
	for {
		child, err := g.subreaper.startGated(command)
		if err != nil {
			return nil, "", err
		}
		id, err := g.adopt(ctx, spec, ProcessNow(child.PID))
		if !errors.Is(err, ErrStartAgain) { // after any other error the process runs unmeasured
			return child.Process, id, child.Open()
		}
		_ = child.Discard()
		g.forget(child.PID)
	}
}

func (g gateStarter) adopt(ctx context.Context, spec *TaskSpec, child Process) (id string, err error) {
	if spec == nil {
		return "", g.ledger.AdoptAux(ctx, child)
	}
	task := *spec
	task.Process = child
	task.Reporter = ProcessNow(os.Getpid())
	return g.ledger.Adopt(ctx, task)
}

func (g gateStarter) forget(pid int) { g.subreaper.forget(pid) }

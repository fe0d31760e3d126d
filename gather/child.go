package gather

import (
	"context"
	"syscall"

	"github.com/acctd/acctd/gather/internal/launch"
)

// Child is a child of this process that waits before its exec, for a gatherer to adopt it.
type Child struct {
	gated *launch.Gated
}

// StartChild forks a child that will run the command with this process's environment, descriptors
// and process group, and with the given signals ignored. It is killed if this process dies.
func StartChild(command, env []string, ignore []syscall.Signal) (*Child, error) {
	path, err := launch.LookPath(command[0])
	if err != nil {
		return nil, err
	}
	gated, err := launch.StartGated(launch.Command{
		Path: path, Args: command, Env: env, Ignore: ignore, DieWithParent: true,
	})
	return &Child{gated}, err
}

// Become runs the command in this process's place, for when nobody would adopt a [Child]. It returns
// only if the command cannot start; see [StartStatus].
func Become(command, env []string) error {
	path, err := launch.LookPath(command[0])
	if err != nil {
		return err
	}
	return launch.Replace(launch.Command{Path: path, Args: command, Env: env})
}

// Process returns the child's identity.
func (c *Child) Process() Process { return ProcessNow(c.gated.PID) }

// Release lets the child run its program. If that fails, the child exits with 126 or 127.
func (c *Child) Release() error { return c.gated.Open() }

// Abort ends a child that has not been released.
func (c *Child) Abort() error { return c.gated.Discard() }

// Signal signals the child, unless it has been reaped.
func (c *Child) Signal(signal syscall.Signal) { c.gated.Signal(signal) }

// PassOn gives the child a signal that reached this process, unless the child has had it too.
func (c *Child) PassOn(signal RelayedSignal) {
	if !signal.reached(c.gated.Process) {
		c.gated.Signal(signal.Number)
	}
}

// Wait waits for a released child and reaps it.
func (c *Child) Wait(ctx context.Context) (Exit, error) { return awaitExit(ctx, c.gated.Process) }

package gather

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/acctd/acctd/gather/internal/launch"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// Process names a process in a way that survives the reuse of its pid. The zero value is no process.
type Process struct {
	PID int `json:"pid"`
	// Ticks is a time at which the process had that pid, in hundredths of a second since boot.
	// Its start time in /proc/PID/stat is one.
	Ticks uint64 `json:"ticks"`
}

// ProcessNow returns the process that has this pid now.
func ProcessNow(pid int) Process { return Process{pid, launch.Ticks()} }

// await returns nil when the process has exited, or if there is none.
func (p Process) await(ctx context.Context) error {
	for p.PID > 0 {
		handle, err := launch.Find(p.PID, p.Ticks)
		if err == nil {
			defer handle.Close()
			return handle.Await(ctx)
		}
		if errors.Is(err, os.ErrProcessDone) {
			break
		}
		if err := sleep(ctx, time.Second); err != nil { // out of descriptors, for now
			return err
		}
	}
	return nil
}

// Alive reports whether the process has yet to exit. One that cannot be looked up counts as alive.
func (p Process) Alive() bool {
	if p.PID <= 0 {
		return false
	}
	handle, err := launch.Find(p.PID, p.Ticks)
	if err != nil {
		return !errors.Is(err, os.ErrProcessDone)
	}
	defer handle.Close()
	return !handle.Exited()
}

// Exit is what the parent of a task's main process saw of its end. All of it may be unknown.
type Exit struct {
	Code   record.Int  `json:"code,omitzero"`
	Signal record.Int  `json:"signal,omitzero"`
	At     record.Time `json:"at,omitzero"`
	// State, if set, is why the task was ended, such as CANCELLED or TIMEOUT.
	State record.State `json:"state,omitempty"`
	Flags record.Flags `json:"flags,omitempty"`
	Used  sampler.Exit `json:"used,omitzero"`
}

// Status returns the exit status as a shell shows it.
func (e Exit) Status() record.Int { return record.Outcome{ExitCode: e.Code, Signal: e.Signal}.Status() }

// collect waits for a child and reaps it. It fails only if ctx ends first.
func collect(ctx context.Context, child *launch.Process) (Exit, error) {
	if err := child.Await(ctx); err != nil {
		return Exit{}, context.Cause(ctx)
	}
	exit := Exit{At: record.At(time.Now())}
	status, used, err := child.Reap()
	exit.Used = used
	switch {
	case err != nil: // someone else reaped it, and has the status
	case status.Signaled():
		exit.Signal = record.Known(int64(status.Signal()))
	default:
		exit.Code = record.Known(int64(status.ExitStatus()))
	}
	return exit, nil
}

// StartStatus returns the status that a shell gives if err is a failure to run a program: 127 if
// it is missing, and 126 if it cannot be executed. For any other error it returns 125.
func StartStatus(err error) int {
	if exec, ok := errors.AsType[*launch.ExecError](err); ok {
		return exec.Status()
	}
	return 125
}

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
	gated, err := launch.StartGated(launch.Command{Path: path, Args: command, Env: env, Ignore: ignore, DieWithParent: true})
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

// Wait waits for a released child and reaps it.
func (c *Child) Wait(ctx context.Context) (Exit, error) { return collect(ctx, c.gated.Process) }

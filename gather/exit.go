package gather

import (
	"context"
	"errors"
	"strconv"
	"syscall"
	"time"

	"github.com/acctd/acctd/gather/internal/launch"
	"github.com/acctd/acctd/internal/base/procfile"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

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

// finalState returns the state of a task that ended so, given its last reading. It tells an OOM kill of
// the main process from one of its children, and from a plain SIGKILL.
func (e Exit) finalState(last reading) record.State {
	state := record.Failed
	switch {
	case !e.Status().Known():
		state = record.Unknown
	case e.Status() == record.Known(0):
		state = record.Completed
	case e.Signal == record.Known(int64(syscall.SIGKILL)) && last.oomKillExplains(e.At):
		state = record.OutOfMemory
	}
	if e.State.Final() {
		return state.Over(e.State)
	}
	return state
}

// oomKill is the last rise in a task's count of OOM kills. The zero value is none.
type oomKill struct {
	at         time.Time
	mainKilled bool // the main process had been sent SIGKILL, or was gone, when the rise was seen
}

// oomKillExplains reports whether an OOM kill explains a SIGKILL that ended the main process at the given
// time. A victim can take any time to die, as on a busy CPU. A process that was not the victim counts only
// if it follows at once, as a wrapper does that passes on the signal of its child.
func (r *reading) oomKillExplains(end record.Time) bool {
	// The child takes about a second for each GiB to die.
	atOnce := 2*time.Second + time.Duration(r.usage.MaxRSSBytes.Or(0)>>30)*time.Second
	return r.lastOOM.mainKilled || end.Time().Sub(r.lastOOM.at) < atOnce
}

// killed reports whether the process has been sent SIGKILL, or is gone. That signal stays pending until
// the process is reaped. The kernel counts an OOM kill and sends the signal under a lock that a read of
// the status takes too, so whoever has seen the count finds the signal.
func (p Process) killed() bool {
	if p.PID <= 0 {
		return false
	}
	status, _ := procfile.Read(strconv.Itoa(p.PID) + "/status")
	mask := procfile.Value(status, "ShdPnd")
	pending, _ := strconv.ParseUint(mask[max(len(mask)-8, 0):], 16, 32)
	return pending&(1<<(syscall.SIGKILL-1)) != 0 || !p.Alive()
}

// awaitExit waits for a child and reaps it. It fails only if ctx ends first.
func awaitExit(ctx context.Context, child *launch.Process) (Exit, error) {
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

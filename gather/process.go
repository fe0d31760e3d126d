package gather

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/acctd/acctd/gather/internal/launch"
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

// goneProcess stands for a process that has exited, or that can no longer be looked up.
func goneProcess() Process { return Process{PID: -1} }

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

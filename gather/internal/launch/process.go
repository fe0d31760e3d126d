// Package launch starts, signals and reaps processes. It waits on pidfds through the runtime's
// poller, so a process costs no thread. Without pidfd_open, it watches in /proc those that it did not start.
package launch

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/pidfd"
	"github.com/acctd/acctd/internal/base/procfile"
)

// ticksPerSecond is USER_HZ, the unit of the start times in /proc on every Linux port.
const ticksPerSecond = 100

// Ticks returns the time since boot in the unit of a process's start time. A pid that was in use at
// that time names the same process for as long as its start time is no later.
func Ticks() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return uint64(now.Nano() / (int64(time.Second) / ticksPerSecond))
}

// Process is a handle that cannot come to name another process.
type Process struct {
	PID    int
	Born   time.Time // just before the fork, for a process that this package started
	handle handle

	mu        sync.Mutex // orders signals to the process group against the reap that frees its id
	reaped    bool
	ownGroup  bool
	inherited func() int64 // the most that ru_maxrss can owe to the launcher
}

// Find returns the process that had this pid at the given [Ticks], or [os.ErrProcessDone].
func Find(pid int, ticks uint64) (*Process, error) {
	p, err := open(pid)
	if err != nil {
		return nil, err
	}
	started, err := procfile.StartTicks(pid)
	if err == nil && started <= ticks {
		return p, nil
	}
	p.Close()
	if err == nil || isGone(err) {
		return nil, os.ErrProcessDone
	}
	return nil, err
}

func open(pid int) (*Process, error) {
	h, err := openHandle(pid)
	if err != nil {
		return nil, err
	}
	return &Process{PID: pid, handle: h}, nil
}

// holdChild returns a new child, given the pidfd that its fork returned. An old kernel ignores the
// request for one, and the child is then ended.
func holdChild(pid, fd int) (*Process, error) {
	if fd < 0 {
		discard(pid)
		return nil, pidfd.Unsupported()
	}
	return &Process{PID: pid, handle: newPidfdHandle(fd)}, nil
}

// Await returns nil when the process has exited, or an error when ctx ends first. It does not reap.
func (p *Process) Await(ctx context.Context) error { return p.handle.await(ctx) }

// Exited reports whether the process has exited.
func (p *Process) Exited() bool { return p.handle.exited() }

// Signal signals the process, with its process group if it was started in one of its own.
func (p *Process) Signal(signal unix.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reaped {
		return
	}
	if p.ownGroup {
		_ = unix.Kill(-p.PID, signal)
		if group, _ := unix.Getpgid(p.PID); group == p.PID {
			return
		}
	}
	p.handle.signal(signal)
}

// InOurGroup reports whether the process is in the process group of this one.
func (p *Process) InOurGroup() bool {
	group, err := unix.Getpgid(p.PID)
	return err == nil && group == unix.Getpgrp()
}

// SignalAs signals a process only if the given user could. Root's right must not reach what a user's
// task started through sudo, nor another user's process that has got the pid since it was read.
func SignalAs(uid uint32, pid int, signal unix.Signal) {
	p, err := open(pid)
	if err != nil {
		return
	}
	defer p.Close()
	if uid == 0 || belongsTo(uid, pid) {
		p.Signal(signal)
	}
}

func belongsTo(uid uint32, pid int) bool {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	status, err := proc.NewStatus()
	const realUID, savedUID = 0, 2
	return err == nil && (status.UIDs[realUID] == uint64(uid) || status.UIDs[savedUID] == uint64(uid))
}

// Close frees the handle and leaves the process alone.
func (p *Process) Close() { _ = p.handle.Close() }

// Package launch starts, signals and reaps processes. It waits on pidfds through the runtime's
// poller, so a process costs no thread.
package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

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
	PID   int
	Born  time.Time // just before the fork, for a process that this package started
	pidfd *os.File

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
	if err == nil || errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		return nil, os.ErrProcessDone
	}
	return nil, err
}

func open(pid int) (*Process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	switch {
	// The id of a thread gives EINVAL or ENOENT, depending on the kernel.
	case errors.Is(err, unix.ESRCH), errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
		return nil, os.ErrProcessDone
	case err != nil:
		return nil, fmt.Errorf("opening a pidfd for process %d (needs Linux 5.3 and a free descriptor): %w", pid, err)
	}
	return hold(pid, fd), nil
}

func hold(pid, pidfd int) *Process {
	_, _ = unix.FcntlInt(uintptr(pidfd), unix.F_SETFL, unix.O_NONBLOCK)
	return &Process{PID: pid, pidfd: os.NewFile(uintptr(pidfd), "pidfd")}
}

// Await returns nil when the process has exited, or an error when ctx ends first. It does not reap.
func (p *Process) Await(ctx context.Context) error {
	conn, err := p.pidfd.SyscallConn()
	if err != nil {
		return err
	}
	_ = p.pidfd.SetReadDeadline(time.Time{})
	defer context.AfterFunc(ctx, func() { _ = p.pidfd.SetReadDeadline(time.Now()) })()
	return conn.Read(exited)
}

// Exited reports whether the process has exited.
func (p *Process) Exited() bool {
	done := true
	if conn, err := p.pidfd.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { done = exited(fd) })
	}
	return done
}

func exited(pidfd uintptr) bool {
	fds := [1]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}
	for {
		if n, err := unix.Poll(fds[:], 0); !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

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
	if conn, err := p.pidfd.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), signal, nil, 0) })
	}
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
func (p *Process) Close() { _ = p.pidfd.Close() }

package relay

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/node/disposition"
)

// stopLimit is how long a child may take to stop after a signal for the wrapper, as when it first restores
// the terminal, for the wrapper to take that signal for the cause.
const stopLimit = 10 * time.Second

// stopFollower stops the wrapper when a child stops, and by the same signal.
//
// It does not follow every stop. Whoever stops a rank by its pid also continues it by its pid, and the
// wrapper would then stay stopped for ever. So it follows only if the wrapper was told to stop too, or if a
// shell waits for it to give the terminal back.
type stopFollower struct {
	relay    *Relay
	requests chan syscall.Signal // the signals that stop or continue a process
}

func newStopFollower(r *Relay) *stopFollower {
	return &stopFollower{relay: r, requests: make(chan syscall.Signal, 16)}
}

// notice is told of each signal that the wrapper gets.
func (f *stopFollower) notice(number syscall.Signal) {
	if !isStop(number) && number != unix.SIGCONT {
		return
	}
	select {
	case f.requests <- number:
	default:
	}
}

func (f *stopFollower) run(ctx context.Context) {
	childChanged := make(chan os.Signal, 1)
	signal.Notify(childChanged, unix.SIGCHLD)
	defer signal.Stop(childChanged)
	var request syscall.Signal
	var requestedAt time.Time
	var look <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case request = <-f.requests:
			requestedAt = time.Now()
		case <-childChanged:
		case <-look:
			look = nil
			if request == unix.SIGCONT || time.Since(requestedAt) > stopLimit {
				request = 0
			}
			if f.follow(request) {
				request = 0
			}
			continue
		}
		if look == nil { // thousands of children may change at once, and share one look
			look = time.After(relayDelay)
		}
	}
}

// follow stops the wrapper if it should, and reports whether it did. Request is the signal that has told
// the wrapper to stop, or 0.
func (f *stopFollower) follow(request syscall.Signal) bool {
	if request == 0 && !isForegroundJob() {
		return false
	}
	number, err := stoppedChild(unix.WNOWAIT)
	switch {
	case errors.Is(err, unix.ECHILD) && !f.relay.ignores(request):
		number = request // the job has not begun, or has ended
	case number != 0:
		f.relay.Flush() // the other children must get the signal first
		number = takeStops()
	}
	if number == 0 || f.mayHaveBeenContinued() {
		return false
	}
	disposition.RaiseWithDefault(number)
	return true
}

// mayHaveBeenContinued reports whether a SIGCONT has come since the last request was taken. It takes the
// requests that wait, since they mean nothing once the wrapper has stopped or been continued.
func (f *stopFollower) mayHaveBeenContinued() bool {
	var last syscall.Signal
	for len(f.requests) > 0 {
		last = <-f.requests
	}
	if last == unix.SIGCONT {
		f.notice(last)
	}
	return last == unix.SIGCONT
}

// takeStops returns the signal that has stopped a child, or 0. No stop so far is reported again.
func takeStops() (first syscall.Signal) {
	first, _ = stoppedChild(0)
	for next := first; next != 0; {
		next, _ = stoppedChild(0)
	}
	return first
}

// stoppedChild returns the signal that has stopped some child, or 0 if none is stopped.
func stoppedChild(options int) (syscall.Signal, error) {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_ALL, 0, &info, unix.WSTOPPED|unix.WNOHANG|options, nil)
	child := (*childInfo)(unsafe.Pointer(&info))
	if err != nil || child.pid == 0 {
		return 0, err
	}
	return syscall.Signal(child.status), nil
}

// childInfo is the kernel's siginfo_t as waitid fills it.
type childInfo struct {
	_      [3]int32
	_      [0]uintptr // the rest is aligned as a pointer is
	pid    int32
	_      uint32
	status int32
}

// isForegroundJob reports whether a shell has started this process as a job, and given it the terminal.
func isForegroundJob() bool {
	self := os.Getpid()
	if session, _ := unix.Getsid(0); session == self || unix.Getpgrp() != self {
		return false
	}
	terminal, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(terminal)
	foreground, err := unix.IoctlGetUint32(terminal, unix.TIOCGPGRP)
	return err == nil && int(foreground) == self
}

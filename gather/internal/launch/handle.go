package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/pidfd"
	"github.com/acctd/acctd/internal/base/procfile"
)

// handle is a descriptor that names one process for good, even after its pid has been given to another.
type handle interface {
	// await returns nil when the process has exited, or an error when ctx ends first.
	await(ctx context.Context) error
	exited() bool
	signal(unix.Signal)
	Close() error
}

// openHandle returns a handle on any process, or [os.ErrProcessDone].
func openHandle(pid int) (handle, error) {
	if !pidfd.CanOpen() {
		return openProcDir(pid)
	}
	fd, err := pidfd.Open(pid)
	if err != nil {
		return nil, err
	}
	return newPidfdHandle(fd), nil
}

// descriptor is what both kinds of handle have in common: pidfd_send_signal takes either.
type descriptor struct{ *os.File }

// use calls f with the descriptor's number, unless it has been closed.
func (d descriptor) use(f func(fd int)) {
	if conn, err := d.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { f(int(fd)) })
	}
}

func (d descriptor) signal(signal unix.Signal) {
	d.use(func(fd int) { _ = unix.PidfdSendSignal(fd, signal, nil, 0) })
}

// pidfdHandle is a pidfd. It becomes readable when its process exits, so the runtime's poller can wait for that.
type pidfdHandle struct{ descriptor }

func newPidfdHandle(fd int) pidfdHandle {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK)
	return pidfdHandle{descriptor{os.NewFile(uintptr(fd), "pidfd")}}
}

func (h pidfdHandle) await(ctx context.Context) error {
	conn, err := h.SyscallConn()
	if err != nil {
		return err
	}
	_ = h.SetReadDeadline(time.Time{})
	defer context.AfterFunc(ctx, func() { _ = h.SetReadDeadline(time.Now()) })()
	return conn.Read(readable)
}

func (h pidfdHandle) exited() bool {
	done := true
	h.use(func(fd int) { done = readable(uintptr(fd)) })
	return done
}

func readable(fd uintptr) bool {
	fds := [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	for {
		if n, err := unix.Poll(fds[:], 0); !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// procDirHandle is a process's directory in /proc, for kernels without pidfd_open. It tells nobody of the
// process's exit, so whoever waits must look again and again.
type procDirHandle struct{ descriptor }

// longestPause is the most by which a procDirHandle notices an exit late.
const longestPause = time.Second

func openProcDir(pid int) (handle, error) {
	name := strconv.Itoa(pid)
	fd, err := unix.Open("/proc/"+name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, lookUpError(pid, err)
	}
	status, err := procfile.ReadIn(fd, "status")
	if err == nil && procfile.Value(status, "Tgid") != name { // a thread has such a directory too
		err = unix.ESRCH
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, lookUpError(pid, err)
	}
	return procDirHandle{descriptor{os.NewFile(uintptr(fd), "/proc/"+name)}}, nil
}

func lookUpError(pid int, err error) error {
	if isGone(err) {
		return os.ErrProcessDone
	}
	return fmt.Errorf("looking up process %d in /proc: %w", pid, err)
}

// isGone reports whether an error from a file in /proc says that its process has been reaped.
func isGone(err error) bool { return errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) }

func (h procDirHandle) await(ctx context.Context) error {
	for pause := time.Millisecond; !h.exited(); pause = min(2*pause, longestPause) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
	return nil
}

func (h procDirHandle) exited() bool {
	done := true
	h.use(func(fd int) {
		status, err := procfile.ReadIn(fd, "status")
		// A process whose first thread has ended shows as a zombie while its other threads run on.
		zombie := procfile.Value(status, "State") == "Z (zombie)" && procfile.Value(status, "Threads") == "1"
		done = zombie || isGone(err)
	})
	return done
}

// Package pidfd says what the kernel offers for holding on to a process, and refuses a kernel that offers too little.
//
// A pidfd is a descriptor of a process. Unlike a pid, it never comes to name another one. Every supported kernel
// gives a parent the pidfd of its new child. Those of RHEL 8 lack pidfd_open, which gives that of any other process.
package pidfd

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// CanOpen reports whether pidfd_open works. A system call filter that does not know it answers ENOSYS or EPERM.
var CanOpen = sync.OnceValue(func() bool {
	_, err := unix.PidfdOpen(-1, 0)
	return errors.Is(err, unix.EINVAL)
})

// CheckKernel returns an error if the kernel is too old to run or follow tasks. It tries the calls, because
// the version says little: RHEL 8 calls its kernel 4.18, and has added much of 5.4 to it.
var CheckKernel = sync.OnceValue(func() error {
	if canSignal() && (CanOpen() || canWait()) {
		return nil
	}
	return Unsupported()
})

// Unsupported returns the error for a kernel without pidfds.
func Unsupported() error {
	var name unix.Utsname
	_ = unix.Uname(&name)
	return fmt.Errorf("acctd needs Linux 5.3 or RHEL 8.6, or later: this kernel (%s) has no pidfds, "+
		"or a system call filter refuses pidfd_send_signal", unix.ByteSliceToString(name.Release[:]))
}

// noDescriptor is a number that no descriptor can have. A kernel that knows a call answers EBADF to it.
const noDescriptor = math.MaxInt32

func canSignal() bool { return errors.Is(unix.PidfdSendSignal(noDescriptor, 0, nil, 0), unix.EBADF) }

// canWait reports whether waitid takes a pidfd. That came after CLONE_PIDFD and after poll on a pidfd, which
// are what acctd uses, and which only a fork could try.
func canWait() bool {
	return errors.Is(unix.Waitid(unix.P_PIDFD, noDescriptor, nil, unix.WEXITED|unix.WNOHANG, nil), unix.EBADF)
}

// Open returns the pidfd of a process, or [os.ErrProcessDone]. It needs [CanOpen].
func Open(pid int) (int, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	switch {
	// The id of a thread gives EINVAL or ENOENT, depending on the kernel.
	case errors.Is(err, unix.ESRCH), errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
		return -1, os.ErrProcessDone
	case err != nil:
		return -1, fmt.Errorf("opening a pidfd for process %d: %w", pid, err)
	}
	return fd, nil
}

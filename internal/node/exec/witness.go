package exec

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// witness is a process that only collects signals. It shares the process group and the cgroup of the
// wrapper, so a signal that has reached it too was sent to a whole group, and the rank has its own
// copy. The kernel offers no other way to tell.
type witness struct {
	pid int
	fd  int // a socket: each byte sent is a signal, and the byte that comes back says if it was pending
}

// signalSet is the kernel's sigset_t.
type signalSet uint64

const (
	signalSetBytes = 8
	witnessName    = "rank-witness\x00" // not "acctd", so that a signal sent by name is not taken for a group's
	answerWithinMS = 1000
)

// startWitness forks without exec, which costs a twentieth of starting a Go program.
func startWitness() (*witness, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, before unix.Sigset_t
	for i := range all.Val {
		all.Val[i]--
	}
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before)
	pid, errno := forkWitness(uintptr(pair[0]), uintptr(pair[1]), new(witnessMemory))
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	if errno != 0 {
		_ = unix.Close(pair[0])
		return nil, errno
	}
	return &witness{int(pid), pair[0]}, nil
}

// witnessMemory is all that the child writes to. Its stack cannot grow.
type witnessMemory struct {
	set    signalSet
	noWait unix.Timespec
	signal byte
}

// forkWitness returns only in the parent. The child has no Go runtime, so it makes nothing but raw
// system calls, with every signal blocked, until the parent's end of the socket closes.
//
//go:nosplit
//go:norace
//go:nocheckptr
func forkWitness(parentEnd, fd uintptr, m *witnessMemory) (uintptr, syscall.Errno) {
	flags, stack := uintptr(syscall.SIGCHLD), uintptr(0)
	if runtime.GOARCH == "s390x" {
		flags, stack = stack, flags
	}
	pid, _, errno := syscall.RawSyscall6(syscall.SYS_CLONE, flags, stack, 0, 0, 0, 0)
	if errno != 0 || pid != 0 {
		return pid, errno
	}
	_, _, _ = syscall.RawSyscall6(syscall.SYS_CLOSE, parentEnd, 0, 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(syscall.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(unsafe.StringData(witnessName))), 0, 0, 0, 0)
	for low := uintptr(0); low < fd; low++ {
		_, _, _ = syscall.RawSyscall6(syscall.SYS_CLOSE, low, 0, 0, 0, 0, 0)
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE_RANGE, fd+1, 1<<32-1, 0, 0, 0, 0)
	for {
		if n, _, _ := syscall.RawSyscall6(syscall.SYS_READ, fd, uintptr(unsafe.Pointer(&m.signal)), 1, 0, 0, 0); n != 1 {
			_, _, _ = syscall.RawSyscall6(syscall.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
		}
		m.set = 1 << ((m.signal - 1) & 63)
		if _, _, errno := syscall.RawSyscall6(syscall.SYS_RT_SIGTIMEDWAIT, uintptr(unsafe.Pointer(&m.set)), 0, uintptr(unsafe.Pointer(&m.noWait)), signalSetBytes, 0, 0); errno != 0 {
			m.signal = 0
		}
		_, _, _ = syscall.RawSyscall6(syscall.SYS_WRITE, fd, uintptr(unsafe.Pointer(&m.signal)), 1, 0, 0, 0)
	}
}

// saw reports whether the witness has had the signal since it was last asked. In doubt it has not,
// since a signal twice is better than none.
func (w *witness) saw(signal syscall.Signal) bool {
	if w == nil || unix.Send(w.fd, []byte{byte(signal)}, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT) != nil {
		return false
	}
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(w.fd), Events: unix.POLLIN}}, answerWithinMS)
		if err == unix.EINTR {
			continue
		}
		var answer [1]byte
		if n == 1 {
			_, _ = unix.Read(w.fd, answer[:])
			return answer[0] == byte(signal)
		}
		_ = unix.Kill(w.pid, unix.SIGKILL) // it was stopped, and its answers would be out of step from now on
		return false
	}
}

// dismiss ends and reaps the witness, so that it is never the launcher's leftover.
func (w *witness) dismiss() {
	if w == nil {
		return
	}
	_ = unix.Kill(w.pid, unix.SIGKILL)
	for {
		if _, err := unix.Wait4(w.pid, nil, 0, nil); err != unix.EINTR {
			break
		}
	}
	_ = unix.Close(w.fd)
}

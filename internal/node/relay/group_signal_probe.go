package relay

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// groupSignalProbe is a child process that only collects signals. It shares the wrapper's process group and
// cgroup, so a signal that has reached it too was sent to a whole group, and the rank has its own copy.
// The kernel offers no other way to tell a signal for a group from one for a single process.
type groupSignalProbe struct {
	pid int

	mu sync.Mutex
	// fd is a socket to the probe. Each byte that is sent names a signal. The probe answers with the same
	// byte if that signal was pending, and with 0 if not. It is -1 once the probe has been stopped.
	fd int
}

// signalSet is the kernel's sigset_t.
type signalSet uint64

const (
	signalSetBytes = 8
	// probeName is the probe's process name. It is not "acctd", because a signal that is sent to every
	// process of that name would then look like one for the whole group.
	probeName      = "rank-witness\x00"
	probeTimeoutMS = 1000
)

// startGroupSignalProbe forks the probe. It does not exec, since a bare fork costs a twentieth of
// starting a Go program.
func startGroupSignalProbe() (*groupSignalProbe, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, before unix.Sigset_t
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before)
	pid, errno := forkProbe(uintptr(pair[0]), uintptr(pair[1]), new(probeMemory))
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	if errno != 0 {
		_ = unix.Close(pair[0])
		return nil, errno
	}
	return &groupSignalProbe{pid: int(pid), fd: pair[0]}, nil
}

// probeMemory is all the memory that the child writes to. The caller provides it, because the child's
// stack cannot grow.
type probeMemory struct {
	set    signalSet
	noWait unix.Timespec
	signal byte
}

// forkProbe returns only in the parent. The child has no Go runtime, so it makes nothing but raw
// system calls, with every signal blocked, until the parent's end of the socket closes.
//
//go:nosplit
//go:norace
//go:nocheckptr
func forkProbe(parentEnd, fd uintptr, m *probeMemory) (uintptr, syscall.Errno) {
	// A child that sends no SIGCHLD is hidden from the usual wait, so nothing takes it for an orphan of the job.
	pid, _, errno := syscall.RawSyscall6(syscall.SYS_CLONE, 0, 0, 0, 0, 0, 0)
	if errno != 0 || pid != 0 {
		return pid, errno
	}
	_, _, _ = syscall.RawSyscall6(syscall.SYS_CLOSE, parentEnd, 0, 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(syscall.SYS_PRCTL, unix.PR_SET_NAME,
		uintptr(unsafe.Pointer(unsafe.StringData(probeName))), 0, 0, 0, 0)
	for low := uintptr(0); low < fd; low++ {
		_, _, _ = syscall.RawSyscall6(syscall.SYS_CLOSE, low, 0, 0, 0, 0, 0)
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE_RANGE, fd+1, 1<<32-1, 0, 0, 0, 0)
	for {
		n, _, _ := syscall.RawSyscall6(syscall.SYS_READ, fd, uintptr(unsafe.Pointer(&m.signal)), 1, 0, 0, 0)
		if n != 1 {
			_, _, _ = syscall.RawSyscall6(syscall.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
		}
		m.set = 1 << ((m.signal - 1) & 63)
		_, _, errno = syscall.RawSyscall6(syscall.SYS_RT_SIGTIMEDWAIT,
			uintptr(unsafe.Pointer(&m.set)), 0, uintptr(unsafe.Pointer(&m.noWait)), signalSetBytes, 0, 0)
		if errno != 0 {
			m.signal = 0
		}
		_, _, _ = syscall.RawSyscall6(syscall.SYS_WRITE, fd, uintptr(unsafe.Pointer(&m.signal)), 1, 0, 0, 0)
	}
}

// received reports whether the probe has had the signal since it was last asked. In doubt it reports
// false, because a rank that gets a signal twice is better off than one that never gets it.
func (p *groupSignalProbe) received(signal syscall.Signal) bool {
	if p == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if unix.Send(p.fd, []byte{byte(signal)}, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT) != nil {
		return false
	}
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLIN}}, probeTimeoutMS)
		if err == unix.EINTR {
			continue
		}
		var answer [1]byte
		if n == 1 {
			_, _ = unix.Read(p.fd, answer[:])
			return answer[0] == byte(signal)
		}
		// Somebody has stopped the probe. A late answer would be taken for that of the next question.
		_ = unix.Kill(p.pid, unix.SIGKILL)
		return false
	}
}

// holdsCancel reports whether the probe has a signal that may cancel a job, and has not been asked about it.
func (p *groupSignalProbe) holdsCancel() bool {
	if p == nil {
		return false
	}
	p.mu.Lock() // thousands of tasks may end at once, and each would hold a descriptor
	defer p.mu.Unlock()
	const cancels = 1<<(unix.SIGHUP-1) | 1<<(unix.SIGINT-1) | 1<<(unix.SIGQUIT-1) | 1<<(unix.SIGTERM-1)
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid))
	_, rest, _ := strings.Cut(string(status), "\nShdPnd:")
	var pending signalSet
	_, _ = fmt.Sscanf(rest, "%x", &pending)
	return pending&cancels != 0
}

// stop kills and reaps the probe, so that the launcher does not find it left behind.
func (p *groupSignalProbe) stop() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = unix.Kill(p.pid, unix.SIGKILL)
	for {
		if _, err := unix.Wait4(p.pid, nil, unix.WALL, nil); err != unix.EINTR {
			break
		}
	}
	_ = unix.Close(p.fd)
	p.fd = -1
}

package launch

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// childPlan is all that a forked child needs, prepared beforehand. The child has none of the
// runtime's threads, so it must not allocate, grow its stack, write a pointer or take a signal.
type childPlan struct {
	clone               cloneArgs // without flags for a plain fork
	parentEnd, childEnd uintptr
	stdio               [3]uintptr // a descriptor plus one, or 0 to keep ours
	ownGroup            bool
	dieWithParent       bool
	ignored             uint64 // a signal set
	fileLimit           unix.Rlimit
	dir, path, shell    *byte
	args, env           **byte
	shellArgs           **byte
	ballast             uintptr // bytes to hold, instead of running a program

	pidfd int32 // the kernel writes the child's here, in the parent

	// Scratch space, which would not fit on a stack that cannot grow.
	allSignals, mask uint64
	action, reset    [4]uint64 // struct sigaction, whose first word is the handler
	report           uint32
}

// cloneArgs is the kernel's struct clone_args.
type cloneArgs struct {
	flags      uint64
	pidfd      uint64 // an address
	_          [2]uint64
	exitSignal uint64
	_          [5]uint64
	cgroup     uint64
}

const (
	signalCount = 64
	sigsetBytes = 8
	sigIgnore   = 1
)

// fork returns in the parent only. The calling goroutine must be locked to its thread.
//
//go:nosplit
//go:norace
//go:nocheckptr
func fork(p *childPlan) (int, syscall.Errno) {
	p.allSignals = ^uint64(0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK,
		uintptr(unsafe.Pointer(&p.allSignals)), uintptr(unsafe.Pointer(&p.mask)), sigsetBytes, 0, 0)
	p.pidfd = -1
	p.clone.pidfd = uint64(uintptr(unsafe.Pointer(&p.pidfd)))
	call, first, second := uintptr(unix.SYS_CLONE), unix.CLONE_PIDFD|uintptr(unix.SIGCHLD), uintptr(0)
	if p.clone.flags != 0 {
		call, first, second = unix.SYS_CLONE3, uintptr(unsafe.Pointer(&p.clone)), unsafe.Sizeof(p.clone)
	}
	// Clone takes the place for the pidfd as its third argument, which clone3 ignores.
	pid, _, errno := syscall.RawSyscall6(call, first, second, uintptr(p.clone.pidfd), 0, 0, 0)
	if errno == 0 && pid == 0 {
		runChild(p)
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK,
		uintptr(unsafe.Pointer(&p.mask)), 0, sigsetBytes, 0, 0)
	return int(pid), errno
}

//go:nosplit
//go:norace
//go:nocheckptr
func runChild(p *childPlan) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, p.parentEnd, 0, 0, 0, 0, 0)
	if p.ownGroup {
		_, _, _ = syscall.RawSyscall6(unix.SYS_SETPGID, 0, 0, 0, 0, 0, 0)
	}
	if p.dieWithParent {
		_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0, 0)
	}
	for signal := uintptr(1); signal <= signalCount; signal++ {
		_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGACTION, signal,
			0, uintptr(unsafe.Pointer(&p.action)), sigsetBytes, 0, 0)
		p.reset[0] = p.ignored >> (signal - 1) & sigIgnore
		if p.action[0] > sigIgnore || p.reset[0] == sigIgnore {
			_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGACTION, signal,
				uintptr(unsafe.Pointer(&p.reset)), 0, sigsetBytes, 0, 0)
		}
	}
	status := uintptr(125)
	n, _, _ := syscall.RawSyscall6(unix.SYS_READ, p.childEnd, uintptr(unsafe.Pointer(&p.report)), 1, 0, 0, 0)
	if n == 1 {
		var errno syscall.Errno
		if p.ballast > 0 {
			_, _, errno = syscall.RawSyscall6(unix.SYS_MMAP, 0, p.ballast, unix.PROT_READ|unix.PROT_WRITE,
				unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE, ^uintptr(0), 0)
		} else {
			errno = execProgram(p)
		}
		p.report = uint32(errno)
		_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, p.childEnd, uintptr(unsafe.Pointer(&p.report)), 4, 0, 0, 0)
		status = 126
		switch errno {
		case unix.ENOENT:
			status = 127
		case 0: // hold the ballast until the parent lets go or dies
			_, _, _ = syscall.RawSyscall6(unix.SYS_READ, p.childEnd, uintptr(unsafe.Pointer(&p.report)), 1, 0, 0, 0)
		}
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, status, 0, 0, 0, 0, 0)
	}
}

//go:nosplit
//go:norace
//go:nocheckptr
func execProgram(p *childPlan) (errno syscall.Errno) {
	for i := range p.stdio {
		if p.stdio[i] != 0 && errno == 0 {
			_, _, errno = syscall.RawSyscall6(unix.SYS_DUP3, p.stdio[i]-1, uintptr(i), 0, 0, 0, 0)
		}
	}
	if p.dir != nil && errno == 0 {
		_, _, errno = syscall.RawSyscall6(unix.SYS_CHDIR, uintptr(unsafe.Pointer(p.dir)), 0, 0, 0, 0, 0)
	}
	if errno != 0 {
		return errno
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, uintptr(unsafe.Pointer(&p.fileLimit)), 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK,
		uintptr(unsafe.Pointer(&p.mask)), 0, sigsetBytes, 0, 0)
	_, _, errno = syscall.RawSyscall6(unix.SYS_EXECVE, uintptr(unsafe.Pointer(p.path)),
		uintptr(unsafe.Pointer(p.args)), uintptr(unsafe.Pointer(p.env)), 0, 0, 0)
	if errno == unix.ENOEXEC && p.shell != nil {
		_, _, errno = syscall.RawSyscall6(unix.SYS_EXECVE, uintptr(unsafe.Pointer(p.shell)),
			uintptr(unsafe.Pointer(p.shellArgs)), uintptr(unsafe.Pointer(p.env)), 0, 0, 0)
	}
	return errno
}

package launch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/pidfd"
)

// Gated is a child that waits before its exec, so that it can be moved to a cgroup first. It is a
// bare fork: a second Go runtime would cost milliseconds and show in the task's figures.
type Gated struct {
	*Process
	gate *os.File
	path string
}

// StartGated forks a child that runs the program once [Gated.Open] is called, and exits without
// running it if this process dies first.
func StartGated(c Command) (*Gated, error) { return startGatedIn(c, nil) }

// startGatedIn forks from the calling thread, into the given v2 cgroup unless that is nil.
func startGatedIn(c Command, cgroup *os.File) (*Gated, error) {
	if err := pidfd.CheckKernel(); err != nil {
		return nil, err
	}
	plan := childPlan{ownGroup: c.OwnGroup, fileLimit: startingFileLimit(), dieWithParent: c.DieWithParent}
	for _, signal := range c.Ignore {
		plan.ignored |= 1 << (signal - 1)
	}
	if cgroup != nil {
		plan.clone = cloneArgs{
			flags: unix.CLONE_INTO_CGROUP | unix.CLONE_PIDFD, exitSignal: uint64(unix.SIGCHLD), cgroup: uint64(cgroup.Fd()),
		}
	}
	err := plan.setProgram(c)
	if err != nil {
		return nil, &ExecError{c.Path, err}
	}
	for i, file := range c.Stdio {
		if file != nil && int(file.Fd()) != i {
			plan.stdio[i] = file.Fd() + 1
		}
	}
	g, err := startChild(&plan)
	if err != nil {
		return nil, startError(c.Path, err)
	}
	g.path, g.ownGroup = c.Path, c.OwnGroup
	inherited := residentBytes(g.PID) + 1<<20 // it has yet to fault in the code that calls exec
	g.inherited = func() int64 { return inherited }
	return g, nil
}

// StartBallast forks a child that, once opened, holds so many bytes of anonymous memory until [Gated.Discard].
func StartBallast(bytes int) (*Gated, error) {
	return startChild(&childPlan{ballast: uintptr(bytes)})
}

func (plan *childPlan) setProgram(c Command) error {
	path, errPath := syscall.BytePtrFromString(c.Path)
	args, errArgs := syscall.SlicePtrFromStrings(c.Args)
	env, errEnv := syscall.SlicePtrFromStrings(c.Env)
	dir, errDir := syscall.BytePtrFromString(c.Dir)
	if err := errors.Join(errPath, errArgs, errEnv, errDir); err != nil {
		return errors.New("an argument or variable holds a NUL byte")
	}
	plan.path, plan.args, plan.env = path, &args[0], &env[0]
	if c.Dir != "" {
		plan.dir = dir
	}
	if script, ok := c.withShell(); ok {
		args, _ := syscall.SlicePtrFromStrings(script.Args)
		plan.shell, _ = syscall.BytePtrFromString(script.Path)
		plan.shellArgs = &args[0]
	}
	return nil
}

func startChild(plan *childPlan) (*Gated, error) {
	// The lock keeps the child's end out of other children, where it would hide this one's exec.
	syscall.ForkLock.Lock()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		syscall.ForkLock.Unlock()
		return nil, err
	}
	plan.parentEnd, plan.childEnd = uintptr(ends[0]), uintptr(ends[1])
	runtime.LockOSThread()
	born := time.Now()
	pid, errno := fork(plan)
	runtime.UnlockOSThread()
	_ = unix.Close(ends[1])
	syscall.ForkLock.Unlock()

	_ = unix.SetNonblock(ends[0], true)
	gate := os.NewFile(uintptr(ends[0]), "gate")
	if errno != 0 {
		_ = gate.Close()
		return nil, errno
	}
	if plan.ownGroup {
		_ = unix.Setpgid(pid, pid)
	}
	p, err := holdChild(pid, int(plan.pidfd))
	if err != nil {
		_ = gate.Close()
		return nil, err
	}
	p.Born = born
	return &Gated{Process: p, gate: gate}, nil
}

// Open lets the child go on, and returns when it runs the program or holds its ballast. After an
// error the child exits as a shell would, and must still be reaped.
func (g *Gated) Open() error {
	if g.path != "" { // ballast is held for as long as the gate is
		defer g.gate.Close()
	}
	if _, err := g.gate.Write([]byte{1}); err != nil {
		return nil // it was killed at the gate, which its exit status will tell
	}
	var report [4]byte
	if _, err := io.ReadFull(g.gate, report[:]); err != nil {
		return nil // exec closed the other end
	}
	if errno := syscall.Errno(binary.NativeEndian.Uint32(report[:])); errno != 0 {
		return startError(g.path, errno)
	}
	return nil
}

// Discard kills and reaps a child that has not run its program.
func (g *Gated) Discard() error {
	_ = g.gate.Close()
	g.Signal(unix.SIGKILL)
	_, _, err := g.Reap()
	if err != nil {
		return fmt.Errorf("ending a waiting child: %w", err)
	}
	return nil
}

func residentBytes(pid int) int64 {
	if proc, err := procfs.NewProc(pid); err == nil {
		if statm, err := proc.Statm(); err == nil {
			return int64(statm.Resident) * int64(os.Getpagesize())
		}
	}
	return ownPeakRSS()
}

// startingFileLimit returns the descriptor limit that this process was given, which the runtime has
// raised since. Programs that use select need it back. The runtime reveals it only by restoring it
// before an exec, so we ask for one that must fail.
var startingFileLimit = sync.OnceValue(func() (given unix.Rlimit) {
	var raised unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &raised)
	_ = syscall.Exec("", nil, nil)
	// That also wipes the runtime's memory of it, so from here on only we can restore it.
	_, _, _ = unix.RawSyscall6(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE,
		uintptr(unsafe.Pointer(&raised)), uintptr(unsafe.Pointer(&given)), 0, 0)
	return given
})

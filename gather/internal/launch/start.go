package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/pidfd"
)

// Command is a program to start. It inherits every descriptor that is not close-on-exec.
type Command struct {
	Path     string
	Args     []string
	Env      []string
	Dir      string
	Stdio    [3]*os.File // nil keeps ours
	OwnGroup bool        // start a process group
	Ignore   []syscall.Signal

	DieWithParent bool // for [StartGated] only
}

// ExecError says that a program cannot be run.
type ExecError struct {
	Program string
	Err     error
}

func (e *ExecError) Error() string { return fmt.Sprintf("cannot run %q: %v", e.Program, e.Err) }
func (e *ExecError) Unwrap() error { return e.Err }

// Status returns what a shell exits with: 127 for a missing program, and else 126.
func (e *ExecError) Status() int {
	if errors.Is(e.Err, fs.ErrNotExist) || errors.Is(e.Err, exec.ErrNotFound) {
		return 127
	}
	return 126
}

// LookPath finds a program as a shell does.
func LookPath(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err == nil || errors.Is(err, exec.ErrDot) { // the user put "." on PATH
		return path, nil
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return "", &ExecError{program, err}
}

// withShell returns the command that runs a script which has no "#!" line, as execvp would.
// It returns false for any other file that the kernel cannot execute.
func (c Command) withShell() (Command, bool) {
	var head [80]byte
	file, err := os.Open(c.Path)
	if err != nil {
		return c, false
	}
	defer file.Close()
	n, _ := file.Read(head[:])
	for _, b := range head[:n] {
		if b == 0 {
			return c, false
		}
	}
	c.Args = append([]string{"sh", c.Path}, c.Args[1:]...)
	c.Path = "/bin/sh"
	return c, true
}

// Start starts a program from the calling thread, in the given v2 cgroup unless that is nil.
func Start(c Command, cgroup *os.File) (*Process, error) {
	if len(c.Ignore) > 0 {
		return startIgnoring(c, cgroup)
	}
	if err := pidfd.CheckKernel(); err != nil {
		return nil, err
	}
	born := time.Now()
	childFD := -1
	attr := syscall.ProcAttr{
		Dir: c.Dir, Env: c.Env, Files: []uintptr{0, 1, 2},
		Sys: &syscall.SysProcAttr{Setpgid: c.OwnGroup, PidFD: &childFD},
	}
	for i, file := range c.Stdio {
		if file != nil {
			attr.Files[i] = file.Fd()
		}
	}
	if cgroup != nil {
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(cgroup.Fd())
	}
	pid, err := syscall.ForkExec(c.Path, c.Args, &attr)
	if errors.Is(err, unix.ENOEXEC) {
		if script, ok := c.withShell(); ok {
			pid, err = syscall.ForkExec(script.Path, script.Args, &attr)
		}
	}
	if err != nil {
		return nil, startError(c.Path, err)
	}
	p, err := holdChild(pid, childFD)
	if err != nil {
		return nil, err
	}
	p.Born, p.ownGroup, p.inherited = born, c.OwnGroup, ownPeakRSS
	return p, nil
}

// startIgnoring is [Start] by a bare fork. That is slower, since it copies our page tables, but the
// runtime's own way cannot have a child ignore a signal that we catch.
func startIgnoring(c Command, cgroup *os.File) (*Process, error) {
	child, err := startGatedIn(c, cgroup)
	if err != nil {
		return nil, err
	}
	if err := child.Open(); err != nil {
		_ = child.Discard()
		return nil, err
	}
	return child.Process, nil
}

// Replace runs a program in this process's place, and returns only if it cannot.
func Replace(c Command) error {
	limit := startingFileLimit()
	_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)
	err := syscall.Exec(c.Path, c.Args, c.Env)
	if script, ok := c.withShell(); ok && errors.Is(err, unix.ENOEXEC) {
		err = syscall.Exec(script.Path, script.Args, c.Env)
	}
	return startError(c.Path, err)
}

// startError tells a shortage on the host from a fault of the program.
func startError(path string, err error) error {
	switch {
	case errors.Is(err, unix.EAGAIN):
		return fmt.Errorf("starting %s: %w; raise the limit on processes (ulimit -u, or pids.max)", path, err)
	case errors.Is(err, unix.ENOMEM), errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE):
		return fmt.Errorf("starting %s: %w", path, err)
	case errors.Is(err, unix.ENOENT) && unix.Access(path, unix.F_OK) == nil:
		const cause = `its interpreter is missing; check the "#!" line, also for a Windows line ending`
		return &ExecError{path, errors.New(cause)}
	}
	return &ExecError{path, err}
}

// discard kills and reaps a child that we cannot keep track of.
func discard(pid int) {
	_ = unix.Kill(pid, unix.SIGKILL)
	_, _ = unix.Wait4(pid, nil, 0, nil)
}

// ownPeakRSS bounds what a child of [Start] inherits: until its exec it runs in our address space,
// whose peak the kernel then books to it.
func ownPeakRSS() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &usage)
	return int64(usage.Maxrss) << 10 //nolint:unconvert // it has 32 bits on some machines
}

// CanStartInCgroup reports whether [Start] can take a v2 cgroup. That needs Linux 5.7, and a seccomp
// policy that allows clone3.
var CanStartInCgroup = sync.OnceValue(func() bool {
	// No such descriptor can exist, so a kernel that knows the field says EINVAL, and an older one E2BIG.
	args := cloneArgs{flags: unix.CLONE_INTO_CGROUP, cgroup: math.MaxUint64}
	_, _, errno := unix.RawSyscall(unix.SYS_CLONE3, uintptr(unsafe.Pointer(&args)), unsafe.Sizeof(args), 0)
	return errno == unix.EINVAL
})

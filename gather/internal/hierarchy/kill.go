package hierarchy

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Signal sends a signal to every process in the step.
func (s *Step) Signal(signal unix.Signal) error {
	if s.watched {
		return errors.New("the step's processes are not ours to signal")
	}
	pids, err := s.self.processes()
	for _, pid := range pids {
		_ = unix.Kill(pid, signal) // it may have exited, or become another user's
	}
	return err
}

// Kill sends SIGKILL to every process in the step, also to those that are frozen or forking.
// They die a little later: repeat it until the step is empty.
func (s *Step) Kill() error {
	if s.watched || len(s.files) == 0 {
		return nil
	}
	// Without cgroup.kill (Linux 5.14) the library would reap our children, and wait without a deadline.
	if hasFile(s.files[0], "cgroup.kill") {
		handle, err := v2Handle(s.files[0], "/")
		if err != nil {
			return err
		}
		return handle.Kill()
	}
	d, ok := s.self.find(unified | freezer)
	if !ok {
		return s.Signal(unix.SIGKILL)
	}
	_ = d.with(func(file *os.File) error { return freeze(file, d.Roles) })
	// A process that v1 has frozen cannot die, so thaw also what the task froze itself.
	return errors.Join(s.Signal(unix.SIGKILL), d.walk(func(_ heldDir, file *os.File) error {
		if d.Roles.has(unified) {
			return writeFile(file, "cgroup.freeze", "0")
		}
		return writeFile(file, "freezer.state", "THAWED")
	}))
}

// freeze stops forks from outrunning a kill. It waits only briefly: a process in uninterruptible
// sleep never freezes.
func freeze(file *os.File, r roles) error {
	if r.has(unified) {
		return writeFile(file, "cgroup.freeze", "1")
	}
	err := writeFile(file, "freezer.state", "FROZEN")
	for try := 0; err == nil && try < 20 && !lists(file, "freezer.state", "FROZEN"); try++ {
		time.Sleep(time.Millisecond)
	}
	return err
}

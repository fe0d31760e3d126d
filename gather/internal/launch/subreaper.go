package launch

import (
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// BecomeSubreaper makes this process the parent of its descendants whose own parent exits. Without a
// cgroup, nothing else keeps a detached process in sight.
func BecomeSubreaper() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// Children lists the children of this process, zombies included. Not every kernel has the
// "children" files in /proc, so it asks of each process whether we could wait for it.
func Children() []int {
	procs, _ := procfs.AllProcs()
	var pids []int
	for _, proc := range procs {
		if IsChild(proc.PID) {
			pids = append(pids, proc.PID)
		}
	}
	return pids
}

// IsChild reports whether a process is a child of this one that has not been reaped.
func IsChild(pid int) bool {
	var info unix.Siginfo
	return unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil
}

// Child returns a handle on one of [Children], which can be reaped.
func Child(pid int) (*Process, error) { return open(pid) }

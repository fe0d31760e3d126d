package launch

import (
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// KeepOrphans makes this process the parent of its descendants whose own parent exits. Without a
// cgroup, nothing else keeps a detached process in sight.
func KeepOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// Children lists the children of this process, zombies included. Not every kernel has the
// "children" files in /proc, so it asks of each process whether we could wait for it.
func Children() []int {
	procs, _ := procfs.AllProcs()
	var pids []int
	for _, proc := range procs {
		var info unix.Siginfo
		if unix.Waitid(unix.P_PID, proc.PID, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil {
			pids = append(pids, proc.PID)
		}
	}
	return pids
}

// Child returns a handle on one of [Children], which can be reaped.
func Child(pid int) (*Process, error) { return open(pid) }

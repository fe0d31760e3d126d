package launch

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// KeepOrphans makes this process the parent of its descendants whose own parent exits. Without a
// cgroup, nothing else keeps a detached process in sight.
func KeepOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// Children lists the children of this process, zombies included.
func Children() []int {
	threads, _ := os.ReadDir("/proc/self/task")
	var pids []int
	for _, thread := range threads {
		text, _ := os.ReadFile(filepath.Join("/proc/self/task", thread.Name(), "children"))
		for field := range strings.FieldsSeq(string(text)) {
			if pid, err := strconv.Atoi(field); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// Child returns a handle on one of [Children], which can be reaped.
func Child(pid int) (*Process, error) { return open(pid) }

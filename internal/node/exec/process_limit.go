package exec

// A wrapper and its witness take about a dozen threads, which count against the limits on processes that were set
// for the job. Go ends a program that cannot start a thread, and the rank would end with it.

import (
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/procfile"
)

// leavesRoom reports whether a limit has so much left that wrappers are unlikely to take what the job needs.
func leavesRoom(limit, used uint64) bool { return used+128+limit/4 <= limit }

// checkProcessLimits returns an error if some limit on processes leaves too little room for a wrapper.
func checkProcessLimits() error {
	var user unix.Rlimit
	// The kernel does not tell how much of this one is used, and does not hold root to it.
	if unix.Getrlimit(unix.RLIMIT_NPROC, &user) == nil && os.Getuid() != 0 && !leavesRoom(user.Cur, 0) {
		return fmt.Errorf("the limit of %d processes (ulimit -u) leaves no room for a wrapper", user.Cur)
	}
	dirs, _ := procfile.CgroupDirs(os.Getpid(), "pids")
	for _, dir := range dirs {
		file := path.Join(dir, "pids.max")
		if limit, isSet := readNumber(file); isSet {
			if used, _ := readNumber(path.Join(dir, "pids.current")); !leavesRoom(limit, used) {
				return fmt.Errorf("the limit of %d processes in %s leaves no room for a wrapper", limit, file)
			}
		}
	}
	return nil
}

func readNumber(file string) (number uint64, isNumber bool) {
	text, _ := os.ReadFile(file)
	number, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	return number, err == nil
}

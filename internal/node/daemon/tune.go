package daemon

import (
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxCores   = 4
	timerSlack = 2 * time.Millisecond
)

// tuneRuntime tunes the process for work that comes in many small pieces, on cores that belong to jobs.
func tuneRuntime() {
	// With a scheduler for each of a node's hundreds of cores, most would only spin in search of work.
	if runtime.GOMAXPROCS(0) > maxCores && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(maxCores)
	}
	// While any goroutine runs, the runtime's monitor wakes every 20 µs, and hands the work of each
	// thread that is still in a system call to another. Timer slack makes it sleep longer. New threads
	// inherit the slack.
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0)
}

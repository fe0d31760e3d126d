package exec

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather"
)

const (
	// sweepTime lets a scheduler that signals every process of a job in turn get to the witness.
	sweepTime = 10 * time.Millisecond
	// firstRealTime is the first real-time signal that C libraries leave to programs.
	firstRealTime = 35
)

// relayed returns the signals that the wrapper passes on. Of the others, CHLD and PIPE are about
// the wrapper itself, and the Go runtime keeps URG and PROF.
func relayed() []os.Signal {
	return []os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM,
		unix.SIGTERM, unix.SIGCONT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGXCPU, unix.SIGXFSZ,
		unix.SIGVTALRM, unix.SIGWINCH, unix.SIGIO, unix.SIGPWR,
		// The runtime delivers these only if another process sent them.
		unix.SIGILL, unix.SIGTRAP, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSYS,
	}
}

// relay passes signals from the wrapper to its rank.
type relay struct {
	caught  chan os.Signal
	ignored []syscall.Signal // by the launcher's wish; caught all the same, as the rank may come to handle them
}

func newRelay() *relay {
	r := &relay{caught: make(chan os.Signal, 64), ignored: ignoredAtStart()}
	signal.Notify(r.caught, relayed()...)
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // a warning that nobody reads must not kill us
	return r
}

// restore prepares for an exec, which resets every signal that is not ignored.
func (r *relay) restore() {
	for _, number := range r.ignored {
		setHandler(number, sigIgnore)
	}
}

// pending returns a signal that has come and that would have ended a program at its first instruction.
func (r *relay) pending() (syscall.Signal, bool) {
	harmless := append([]syscall.Signal{unix.SIGCONT, unix.SIGWINCH, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU}, r.ignored...)
	for len(r.caught) > 0 {
		if number := (<-r.caught).(syscall.Signal); !slices.Contains(harmless, number) {
			return number, true
		}
	}
	return 0, false
}

// run passes on signals until exited is closed. The rank gets each once, whether it was sent to the
// wrapper or to a group that holds both.
func (r *relay) run(rank *gather.Child, w *witness, exited <-chan struct{}) {
	for settled := time.After(sweepTime); ; {
		select {
		case <-exited:
			return
		case <-settled:
			for number := syscall.Signal(firstRealTime); number < lastSignal; number++ {
				signal.Notify(r.caught, number) // rarely used, and so many that short ranks should not pay for them
			}
		case caught := <-r.caught:
			number := caught.(syscall.Signal)
			time.Sleep(sweepTime)
			if group, _ := unix.Getpgid(rank.Process().PID); !w.saw(number) || group != unix.Getpgrp() {
				rank.Signal(number)
			}
			if number == unix.SIGTSTP || number == unix.SIGTTIN || number == unix.SIGTTOU {
				r.followStop(rank.Process().PID)
			}
		}
	}
}

// followStop stops the wrapper if the rank stops, since a shell waits for that after Ctrl-Z.
func (r *relay) followStop(pid int) {
	proc, err := procfs.NewProc(pid)
	for try := 0; err == nil && try < 50 && len(r.caught) == 0; try++ {
		var stat procfs.ProcStat
		if stat, err = proc.Stat(); stat.State == "T" && len(r.caught) == 0 {
			_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
			return
		}
		time.Sleep(sweepTime)
	}
}

// dieBy ends the wrapper by the signal, with no core dump of its own. It returns only where signals
// cannot kill, as in the first process of a container.
func dieBy(number syscall.Signal) {
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	setHandler(number, 0)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), number)
}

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
	"github.com/acctd/acctd/internal/node/disposition"
)

const (
	// relayDelay is how long a signal is held before it is passed on. A scheduler that signals every
	// process of a job in turn reaches the probe within that time.
	relayDelay = 10 * time.Millisecond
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
	caught chan os.Signal
	// ignored holds the signals that the launcher had set to be ignored, which the rank inherits. They are
	// passed on all the same, because the rank may install handlers for them.
	ignored []syscall.Signal
}

func newRelay() *relay {
	// The rank must run even if the list is incomplete, as it is where /proc/self/mem cannot be read.
	ignored, _ := disposition.IgnoredAtStart()
	r := &relay{caught: make(chan os.Signal, 64), ignored: ignored}
	signal.Notify(r.caught, relayed()...)
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // A warning to a closed pipe must not kill the wrapper.
	return r
}

// restoreIgnored ignores again the signals that the launcher ignored, so that an exec keeps them ignored.
func (r *relay) restoreIgnored() {
	for _, number := range r.ignored {
		disposition.SetIgnored(number)
	}
}

// pendingFatal returns a signal that has been caught and that would have killed a program that had only
// just started.
func (r *relay) pendingFatal() (syscall.Signal, bool) {
	harmless := []syscall.Signal{unix.SIGCONT, unix.SIGWINCH, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU}
	for len(r.caught) > 0 {
		number := (<-r.caught).(syscall.Signal)
		if !slices.Contains(harmless, number) && !slices.Contains(r.ignored, number) {
			return number, true
		}
	}
	return 0, false
}

// run passes on signals until exited is closed. The rank gets each once, whether it was sent to the
// wrapper or to a group that holds both.
func (r *relay) run(rank *gather.Child, probe *groupSignalProbe, exited <-chan struct{}) {
	// Real-time signals are rarely used, and catching so many takes time. A very short rank is spared that.
	catchRealTime := time.After(relayDelay)
	for {
		select {
		case <-exited:
			return
		case <-catchRealTime:
			for number := syscall.Signal(firstRealTime); number < disposition.LastSignal; number++ {
				signal.Notify(r.caught, number)
			}
		case caught := <-r.caught:
			number := caught.(syscall.Signal)
			time.Sleep(relayDelay)
			group, _ := unix.Getpgid(rank.Process().PID)
			rankHasIt := probe.received(number) && group == unix.Getpgrp()
			if !rankHasIt {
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
		stat, err = proc.Stat()
		if stat.State == "T" && len(r.caught) == 0 {
			_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
			return
		}
		time.Sleep(relayDelay)
	}
}

// dieBy ends the wrapper by the signal, with no core dump of its own. It returns only where signals
// cannot kill, as in the first process of a container.
func dieBy(number syscall.Signal) {
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	disposition.SetDefault(number)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), number)
}

package gather

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather/internal/launch"
	"github.com/acctd/acctd/record"
)

// retryGrace replaces the gatherer's grace for a step that had its own under an earlier process.
const retryGrace = 50 * time.Millisecond

// leftovers is the processes that are still in a step when it ends.
type leftovers struct{ step *Step }

// handle flags the tasks that have leftovers and, in a launched step, kills them. It returns by a
// deadline, whether the step is empty or not.
func (l leftovers) handle(ctx context.Context) {
	s := l.step
	if s.way == wayWatch { // its owner has dealt with them, and flags them in each Exit
		return
	}
	if l.gone() {
		l.awaitReports(ctx)
		return
	}
	for _, task := range s.Tasks() {
		// While a task's exit has not been reported, what is left may be the main process itself.
		if task.occupied() && task.state.currentStage() != taskRunning {
			task.state.flag(record.Leftovers)
		}
	}
	if s.way != wayLaunch {
		return
	}
	if l.terminate(ctx) {
		l.awaitReports(ctx)
		return
	}
	for _, task := range s.Tasks() {
		if !task.empty() {
			task.state.flag(record.Unkillable)
		}
	}
}

// terminate sends SIGTERM, and after the grace SIGKILL. It reports whether all processes went.
func (l leftovers) terminate(ctx context.Context) bool {
	grace := cmp.Or(l.step.spec.Grace, l.step.g.options.Grace)
	dying := 2 * l.step.g.options.Grace // a process takes no longer to die for having had a long warning
	if l.step.history == takenOverStored {
		grace, dying = retryGrace, 2*retryGrace
	}
	l.signal(unix.SIGTERM)
	l.signal(unix.SIGCONT)
	if within(ctx, grace, l.gone) {
		return true
	}
	return within(ctx, dying, func() bool {
		l.kill()
		return l.gone()
	})
}

// awaitReports gives the parents of processes that have only just died a moment to say how.
func (l leftovers) awaitReports(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	l.step.tasks.await(ctx, taskCounts.noneRunning)
}

func (l leftovers) gone() bool {
	if c := &l.step.cgroups; c.kind != noCgroup && !c.dirs.Empty() {
		return false
	}
	for _, task := range l.step.Tasks() {
		if !task.hasCgroup() && !task.empty() {
			return false
		}
	}
	return true
}

// signal and kill ignore errors, because a process that they miss shows as a step that is not empty.
func (l leftovers) signal(signal unix.Signal) {
	if c := &l.step.cgroups; c.kind != noCgroup {
		_ = c.dirs.Signal(signal)
	}
	l.signalOutsideCgroups(signal)
}

func (l leftovers) kill() {
	if c := &l.step.cgroups; c.kind != noCgroup {
		_ = c.dirs.Kill()
	}
	l.signalOutsideCgroups(unix.SIGKILL)
}

func (l leftovers) signalOutsideCgroups(signal unix.Signal) {
	for _, task := range l.step.Tasks() {
		if task.hasCgroup() {
			continue
		}
		pids, _ := task.meter.processes()
		for _, pid := range pids {
			launch.SignalAs(l.step.spec.UID, pid, signal)
		}
	}
}

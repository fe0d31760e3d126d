package gather

// This file is how an attempt passes signals on to its processes, and how it ends them early.

import (
	"context"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/acctd/acctd/gather/internal/launch"
	"github.com/acctd/acctd/record"
)

// forward gives a signal to each child that has not had it.
func (a *attempt) forward(signal RelayedSignal) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.starting > 0 {
		a.missed = append(a.missed, signal)
	}
	for child := range a.children {
		if !signal.reached(child) {
			child.Signal(signal.Number)
		}
	}
}

// signalAll gives signals that end the job to each child, and also to the processes that it started, unless
// they have had them. A solver below a script is to be killed too, and so must get the warning.
func (a *attempt) signalAll(signals ...RelayedSignal) {
	a.mu.Lock()
	children := slices.Collect(maps.Keys(a.children))
	for _, signal := range signals {
		if a.starting > 0 && signal.Number == syscall.SIGKILL { // start sends the warning by itself
			a.missed = append(a.missed, signal)
		}
	}
	a.mu.Unlock()
	families := launch.Families(children)
	for _, signal := range signals {
		for _, family := range families {
			if !signal.reached(family.Head) {
				family.Signal(signal.Number)
			}
		}
	}
}

// stop ends the attempt early. Tasks that exit from now on take the given state.
func (a *attempt) stop(ctx context.Context, state record.State, signal RelayedSignal) {
	a.markStopped(state, signal.Number)
	a.signalAll(signal, ownSignal(syscall.SIGCONT))
	_ = a.ledger.Impose(ctx, state)
}

func (a *attempt) markStopped(state record.State, signal syscall.Signal) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped == "" {
		close(a.stopping)
	}
	a.stopped, a.stopSignal = a.stopped.Over(state), signal
}

// cancelSignal returns the signal that has cancelled the attempt, or 0.
func (a *attempt) cancelSignal() syscall.Signal {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped != record.Cancelled {
		return 0
	}
	return a.stopSignal
}

// leaveToTasks reports whether a signal is a Ctrl-C or Ctrl-\ that does not cancel the job by itself, and
// notes it if so. An interpreter or a debugger takes these keys and goes on, and must not be killed for that.
func (a *attempt) leaveToTasks(signal RelayedSignal) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	isKey := signal.FromTerminal && (signal.Number == syscall.SIGINT || signal.Number == syscall.SIGQUIT)
	if !isKey || a.stopped != "" || a.unstarted > a.starting || len(a.children)+a.starting == 0 {
		return false
	}
	a.interrupt = signal
	return true
}

// noticeCancel is called when a child has exited, and makes sure that a cancel which ended it is
// known. A signal for our whole process group can end a child before we have seen it.
func (a *attempt) noticeCancel(ctx context.Context, exit Exit) {
	a.plan.Relay.Flush()
	if a.plan.Signals != nil && a.plan.cancels(syscall.Signal(exit.Signal.Or(0))) {
		select {
		case <-a.stopping:
		case <-time.After(50 * time.Millisecond):
		}
	}
	a.mu.Lock()
	key := a.interrupt
	endedByKey := a.stopped == "" && key.Number != 0 && time.Since(key.At) < max(a.plan.grace(), defaultGrace)
	a.mu.Unlock()
	if endedByKey {
		a.markStopped(record.Cancelled, key.Number)
		_ = a.ledger.Impose(ctx, record.Cancelled)
	}
}

// Package relay makes a wrapper, acctd run or acctd exec, stand in for the processes that it starts.
//
// They share the wrapper's process group, so the terminal and a signal for that group reach them without
// help. The relay catches the wrapper's signals and says which of them were for the wrapper alone, and so
// must be passed on. It also stops the wrapper when they stop, since that is what a shell waits for.
package relay

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/disposition"
)

const (
	// relayDelay is how long a signal is held before it is passed on. A scheduler that signals every
	// process of a job in turn reaches the probe within that time.
	relayDelay = 10 * time.Millisecond
	// flushLimit bounds the wait for signals to be passed on, in case nobody takes them.
	flushLimit = 2 * time.Second
	// firstRealTime is the first signal of which the kernel queues every instance.
	firstRealTime = 32
)

// relayed returns all signals but those that cannot be caught, CHLD, which is about the wrapper's own
// children, and URG and 33, which the Go runtime needs.
func relayed() []syscall.Signal {
	kept := []syscall.Signal{unix.SIGKILL, unix.SIGSTOP, unix.SIGCHLD, unix.SIGURG, 33}
	var numbers []syscall.Signal
	for number := syscall.Signal(1); number <= disposition.LastSignal; number++ {
		if !slices.Contains(kept, number) {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// Relay implements [gather.Relay]. A process can have one at a time.
type Relay struct {
	ignored []syscall.Signal
	caught  chan gather.RelayedSignal
	out     chan gather.RelayedSignal
	stops   *stopFollower
	// waiting counts the signals that have been caught and are not done yet.
	waiting atomic.Int64
	probe   atomic.Pointer[groupSignalProbe] // nil while no job runs

	// passedStop is set from passing on a stop until the next SIGCONT. It belongs to [Relay.run].
	passedStop bool

	stopCatching func()
	cancel       context.CancelFunc
	workers      sync.WaitGroup
}

// New begins to catch signals. They are kept until somebody receives them from [Relay.Signals].
func New(ctx context.Context) *Relay {
	// The job must run even if the list is incomplete, as it is where /proc/self/mem cannot be read.
	ignored, _ := disposition.IgnoredAtStart()
	r := &Relay{ignored: ignored, caught: make(chan gather.RelayedSignal, 256), out: make(chan gather.RelayedSignal)}
	r.stops = newStopFollower(r)
	ctx, r.cancel = context.WithCancel(context.WithoutCancel(ctx))
	r.workers.Go(func() { r.run(ctx) })
	r.workers.Go(func() { r.stops.run(ctx) })
	r.stopCatching = disposition.Catch(relayed(), r.catch)
	return r
}

// Close gives the signals their earlier handlers back.
func (r *Relay) Close() {
	r.stopCatching()
	r.cancel()
	r.workers.Wait()
}

// Ignored implements [gather.Relay].
func (r *Relay) Ignored() []syscall.Signal { return r.ignored }

func (r *Relay) ignores(number syscall.Signal) bool { return slices.Contains(r.ignored, number) }

// Signals implements [gather.Relay].
func (r *Relay) Signals() <-chan gather.RelayedSignal { return r.out }

// Start implements [gather.Relay]. It starts the probe, which cannot be done earlier: on cgroup v2 the
// wrapper may first have to move, and can do that only while it is alone in its cgroup.
func (r *Relay) Start() (stop func()) {
	probe, _ := startGroupSignalProbe() // Without a probe, the job gets a signal for its whole group twice.
	r.probe.Store(probe)
	return func() { r.probe.Swap(nil).stop() }
}

// Flush implements [gather.Relay].
func (r *Relay) Flush() {
	// In this order no signal slips through, since it is counted before it is taken from the probe.
	for end := time.Now().Add(flushLimit); time.Now().Before(end); time.Sleep(relayDelay) {
		if !r.probe.Load().holdsCancel() && r.waiting.Load() == 0 {
			return
		}
	}
}

func (r *Relay) catch(signal disposition.Caught) {
	// A closed pipe and the limits on file size and CPU time concern the wrapper. The job has its own.
	if signal.FromSelf || (signal.FromKernel && signal.Number == unix.SIGXCPU) {
		return
	}
	r.waiting.Add(1)
	select {
	case r.caught <- gather.RelayedSignal{Number: signal.Number, At: time.Now(), FromTerminal: signal.FromKernel}:
	default:
		r.waiting.Add(-1)
	}
	r.stops.notice(signal.Number)
}

// run hands out the signals that are caught, one at a time, until ctx ends.
func (r *Relay) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-r.caught:
			time.Sleep(time.Until(first.At.Add(relayDelay)))
			batch := []gather.RelayedSignal{first}
			for len(r.caught) > 0 {
				batch = append(batch, <-r.caught)
			}
			r.handOut(ctx, merged(batch))
			r.waiting.Add(-int64(len(batch)))
		}
	}
}

// merged keeps the last of equal signals, as the kernel keeps one of those that are pending together.
// The probe has only one of them too, and a program such as timeout signals its child and then its group.
func merged(batch []gather.RelayedSignal) []gather.RelayedSignal {
	var kept []gather.RelayedSignal
	for _, signal := range batch {
		if signal.Number < firstRealTime {
			kept = slices.DeleteFunc(kept, func(s gather.RelayedSignal) bool { return s.Number == signal.Number })
		}
		kept = append(kept, signal)
	}
	return kept
}

func (r *Relay) handOut(ctx context.Context, signals []gather.RelayedSignal) {
	for i, signal := range signals {
		signal.ToGroup = r.probe.Load().received(signal.Number) || isKeyPress(signal)
		undoes := func(later gather.RelayedSignal) bool { return areOpposites(signal.Number, later.Number) }
		if slices.ContainsFunc(signals[i+1:], undoes) {
			continue
		}
		// A SIGCONT for the group may have come before the stop that we passed on, and would not undo it.
		if signal.Number == unix.SIGCONT && r.passedStop {
			signal.ToGroup, r.passedStop = false, false
		}
		r.passedStop = r.passedStop || (isStop(signal.Number) && !signal.ToGroup)
		done := make(chan struct{})
		signal.Done = done
		select {
		case r.out <- signal:
			<-done
		case <-ctx.Done():
			return
		}
	}
}

// isKeyPress reports whether the terminal sent a signal for a key, which always goes to the whole group. The probe
// alone would not do: it holds only one of two presses that come before it is asked.
func isKeyPress(signal gather.RelayedSignal) bool {
	return signal.FromTerminal && slices.Contains([]syscall.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGTSTP}, signal.Number)
}

func isStop(number syscall.Signal) bool {
	return number == unix.SIGTSTP || number == unix.SIGTTIN || number == unix.SIGTTOU
}

// areOpposites reports whether one signal stops a process and the other continues it. The kernel discards
// either when the other comes, also in the probe.
func areOpposites(a, b syscall.Signal) bool {
	return (isStop(a) && b == unix.SIGCONT) || (a == unix.SIGCONT && isStop(b))
}

// Become prepares the wrapper to execute the job's program in its own place. If a signal has come that
// would have killed a program that had only just started, it returns that signal instead.
func (r *Relay) Become() (fatal syscall.Signal) {
	for r.waiting.Load() > 0 {
		select {
		case signal := <-r.out:
			close(signal.Done)
			harmless := isStop(signal.Number) || signal.Number == unix.SIGCONT || signal.Number == unix.SIGWINCH
			if !harmless && !r.ignores(signal.Number) {
				return signal.Number
			}
		case <-time.After(time.Millisecond):
		}
	}
	for _, number := range r.ignored {
		disposition.SetIgnored(number)
	}
	return 0
}

// DieBy ends the wrapper by the signal, with no core dump of its own. It returns only where signals
// cannot kill, as in the first process of a container.
func DieBy(number syscall.Signal) {
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	disposition.RaiseWithDefault(number)
}

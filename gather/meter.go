package gather

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// meter is the part of [sampler.Meter] in use. Tests put a read that blocks behind it.
type meter interface {
	Follow(pid int)
	Claim(pid int)
	Disown(pid int)
	MarkLauncher()
	Poll(now time.Time) record.Sample
	PollPeak() bool
	StartSampling(now time.Time, interval time.Duration)
	Idle() bool
	CheckOOM(now time.Time)
	Exited(sampler.Exit)
	Reaped(sampler.Exit)
	Processes() []int
	Final(now time.Time) record.Sample
	Usage() (record.Usage, record.Flags)
	Close()
}

// readTimeout is how long a read of a cgroup or of /proc may block before we go on without it.
const readTimeout = 5 * time.Second

// reading is the latest that a meter gave.
type reading struct {
	sample  record.Sample
	usage   record.Usage
	flags   record.Flags
	lastOOM oomKill
}

// guardedMeter lets several goroutines share a meter. A read can block for good, as on a process that
// hangs in a dead mount. So nobody waits for the meter without a limit, and the latest reading is kept
// under a lock of its own, which is never held during a read.
type guardedMeter struct {
	busy  chan struct{} // holds a token while the meter is in use
	meter meter         // nil once closed; only the holder of the token touches it
	main  Process       // never changes once the meter is shared
	// closeWanted is set if the last use did not return in time. Whoever frees the token then closes the meter.
	closeWanted atomic.Bool

	mu       sync.Mutex
	latest   reading
	changed  bool               // the usage has changed since the last call of takeChanged
	children journal.ChildUsage // what a launcher's readings are reduced by
	pending  []func(meter)      // calls that must be made before the meter's next use
}

func newGuardedMeter(m meter) *guardedMeter {
	return &guardedMeter{meter: m, busy: make(chan struct{}, 1)}
}

// follow names the task's main process. It must be called before the meter is shared.
func (g *guardedMeter) follow(pid int) {
	g.main = ProcessNow(pid)
	g.meter.Follow(pid)
}

func (g *guardedMeter) latestReading() reading {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.latest
}

func (g *guardedMeter) latestSample() record.Sample {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.latest.sample
}

// takeChanged reports whether the usage may have changed since the last call.
func (g *guardedMeter) takeChanged() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	changed := g.changed
	g.changed = false
	return changed
}

// restore starts from what an earlier process knew of the task.
func (g *guardedMeter) restore(prior record.Usage, children journal.ChildUsage) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.latest.usage = prior
	g.children = children
}

func (g *guardedMeter) childUsage() journal.ChildUsage {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.children
}

// updateChildUsage takes effect from the next reading on.
func (g *guardedMeter) updateChildUsage(change func(*journal.ChildUsage)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(&g.children)
}

// poll takes a periodic sample, unless the meter is busy: readers must not pile up behind a blocked one.
func (g *guardedMeter) poll(now time.Time) {
	g.ifFree(func() {
		sample := g.meter.Poll(now)
		if !g.meter.Idle() || !g.repeatsLatest(sample) {
			g.store(sample, now)
		}
	})
}

func (g *guardedMeter) ifFree(use func()) {
	select {
	case g.busy <- struct{}{}:
	default:
		return
	}
	defer g.free()
	if g.meter == nil {
		return
	}
	g.runPending()
	use()
}

// repeatsLatest reports whether a sample has the same figures as the latest, and then only updates the
// latest's time. Even a task that uses no CPU changes, as when the kernel reclaims its memory.
func (g *guardedMeter) repeatsLatest(sample record.Sample) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.children.Ranks > 0 {
		subtractChildUsage(&g.children, &sample, &record.Usage{})
	}
	g.latest.sample.At = sample.At
	return g.latest.sample == sample
}

// store makes a sample, with the meter's totals, the latest reading. The caller holds the token.
func (g *guardedMeter) store(sample record.Sample, now time.Time) {
	usage, flags := g.meter.Usage()
	before := g.latestReading()
	lastOOM := before.lastOOM
	if usage.OOMKills.Or(0) > before.usage.OOMKills.Or(0) {
		lastOOM = oomKill{at: now, mainKilled: g.main.killed()}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	subtractChildUsage(&g.children, &sample, &usage)
	g.latest = reading{sample: sample, usage: usage, flags: flags, lastOOM: lastOOM}
	g.changed = true
}

// use runs work on the meter, unless that is closed, and reports whether it returned within limit.
// Work that did not is left to its goroutine, which nothing can interrupt.
func (g *guardedMeter) use(limit time.Duration, work func(meter)) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case g.busy <- struct{}{}:
	case <-timer.C:
		return false
	}
	done := make(chan struct{})
	go func() {
		g.runPending()
		if g.meter != nil {
			work(g.meter)
		}
		g.free()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-timer.C:
		return false
	}
}

// free gives the token back, and closes the meter if somebody gave up waiting to do that.
func (g *guardedMeter) free() {
	<-g.busy
	if g.closeWanted.Load() {
		g.closeUnlessBusy()
	}
}

// closeUnlessBusy leaves a busy meter to the holder of the token, who closes it in [guardedMeter.free].
func (g *guardedMeter) closeUnlessBusy() {
	select {
	case g.busy <- struct{}{}:
		g.closeMeter()
		<-g.busy
	default:
	}
}

// closeMeter is called by the holder of the token.
func (g *guardedMeter) closeMeter() {
	if g.meter != nil {
		g.meter.Close()
		g.meter = nil
	}
}

// useLast is like use, and then closes the meter. If a blocked read is in the way, the meter is closed when
// that returns, so that its descriptors do not leak.
func (g *guardedMeter) useLast(limit time.Duration, work func(meter)) bool {
	inTime := g.use(limit, func(m meter) {
		work(m)
		g.closeMeter()
	})
	if !inTime {
		g.closeWanted.Store(true)
		go g.closeUnlessBusy() // the read may have returned just now, and closing can block too
	}
	return inTime
}

// enqueue is like use, for a call that must not be lost. If the meter is busy for longer than limit,
// the call is made before its next use.
func (g *guardedMeter) enqueue(limit time.Duration, call func(meter)) {
	g.mu.Lock()
	g.pending = append(g.pending, call)
	g.mu.Unlock()
	g.use(limit, func(meter) {})
}

// runPending makes the calls that were enqueued. The caller holds the token.
func (g *guardedMeter) runPending() {
	g.mu.Lock()
	calls := g.pending
	g.pending = nil
	g.mu.Unlock()
	if g.meter == nil {
		return
	}
	for _, call := range calls {
		call(g.meter)
	}
}

// pollWithin takes a sample outside the poller's rounds.
func (g *guardedMeter) pollWithin(now time.Time, limit time.Duration) {
	g.use(limit, func(m meter) { g.store(m.Poll(now), now) })
}

// pollPeakWithin brings the peak up to date. It takes a whole sample only if the peak is not tracked.
func (g *guardedMeter) pollPeakWithin(now time.Time, limit time.Duration) {
	g.use(limit, func(m meter) {
		if m.PollPeak() {
			g.store(g.latestSample(), now)
		} else {
			g.store(m.Poll(now), now)
		}
	})
}

// checkOOM looks for OOM kills, and dates any new ones at now.
func (g *guardedMeter) checkOOM(now time.Time, limit time.Duration) {
	g.use(limit, func(m meter) {
		m.CheckOOM(now)
		g.store(g.latestSample(), now)
	})
}

// processes returns the task's live processes, and whether they could be listed.
func (g *guardedMeter) processes() ([]int, bool) {
	var found []int
	if !g.use(readTimeout, func(m meter) { found = append(found, m.Processes()...) }) {
		return nil, false
	}
	return found, true
}

// final takes the final poll and closes the meter, and reports whether it did so in time. Used is what
// the parent of the main process saw, if anything.
func (g *guardedMeter) final(now time.Time, used sampler.Exit) bool {
	isLauncher := g.childUsage().Ranks > 0
	if isLauncher {
		used.MaxRSSBytes = record.Int{} // wait4 gives a launcher the peak of its largest rank
	}
	return g.useLast(readTimeout, func(m meter) {
		if isLauncher {
			m.MarkLauncher()
		}
		if used != (sampler.Exit{}) {
			m.Exited(used)
		}
		g.store(m.Final(now), now)
	})
}

// close closes the meter without a final poll.
func (g *guardedMeter) close() { g.useLast(readTimeout, func(meter) {}) }

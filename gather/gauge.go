package gather

import (
	"sync"
	"time"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// meter is the part of [sampler.Meter] in use. Tests put a read that blocks behind it.
type meter interface {
	Follow(pid int)
	Claim(pid int)
	Disown(pid int)
	Poll(now time.Time) record.Sample
	PollPeak() bool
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
	fresh   bool      // the usage has changed since the poller last reported it
	lastOOM time.Time // when the count of OOM kills last rose
}

// gauge guards a meter. A read can block for good, as on a process that hangs in a dead mount, so
// nobody waits for the meter without a limit and the latest reading is kept apart.
type gauge struct {
	meter meter // nil once closed
	turn  chan struct{}

	mu       sync.Mutex
	latest   reading
	absorbed absorbed
	news     []func(meter) // what the meter must be told before its next use
}

func newGauge(m meter) *gauge { return &gauge{meter: m, turn: make(chan struct{}, 1)} }

func (g *gauge) read() reading {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.latest
}

// poll takes a sample, unless the meter is busy: readers must not pile up behind a blocked one.
func (g *gauge) poll(now time.Time) {
	select {
	case g.turn <- struct{}{}:
	default:
		return
	}
	defer func() { <-g.turn }()
	if g.meter == nil {
		return
	}
	g.catchUp()
	sample := g.meter.Poll(now)
	if g.meter.Idle() {
		g.mu.Lock()
		changed := g.latest.sample.RSSBytes != sample.RSSBytes
		g.latest.sample = sample
		g.absorbed.takeFrom(&g.latest.sample, &record.Usage{})
		g.mu.Unlock()
		if !changed {
			return
		}
	}
	g.keep(sample, now)
}

// keep stores a sample with the meter's totals. The caller has the turn.
func (g *gauge) keep(sample record.Sample, now time.Time) {
	usage, flags := g.meter.Usage()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.absorbed.takeFrom(&sample, &usage)
	if usage.OOMKills.Or(0) > g.latest.usage.OOMKills.Or(0) {
		g.latest.lastOOM = now
	}
	g.latest.sample, g.latest.usage, g.latest.flags, g.latest.fresh = sample, usage, flags, true
}

// use runs work on the meter, and reports whether it returned in time. Work that did not is left
// to its goroutine, which nothing can interrupt.
func (g *gauge) use(limit time.Duration, work func(meter)) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case g.turn <- struct{}{}:
	case <-timer.C:
		return false
	}
	done := make(chan struct{})
	go func() {
		if g.catchUp(); g.meter != nil {
			work(g.meter)
		}
		<-g.turn
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-timer.C:
		return false
	}
}

// tell is use for what must not be lost. A meter that is busy for longer hears it before its next use.
func (g *gauge) tell(limit time.Duration, news func(meter)) {
	g.mu.Lock()
	g.news = append(g.news, news)
	g.mu.Unlock()
	g.use(limit, func(meter) {})
}

// catchUp passes on the news. The caller has the turn.
func (g *gauge) catchUp() {
	g.mu.Lock()
	all := g.news
	g.news = nil
	g.mu.Unlock()
	for _, news := range all {
		if g.meter != nil {
			news(g.meter)
		}
	}
}

// final takes the final poll and closes the meter.
func (g *gauge) final(now time.Time, before func(meter)) bool {
	return g.use(readTimeout, func(m meter) {
		before(m)
		g.keep(m.Final(now), now)
		m.Close()
		g.meter = nil
	})
}

// close closes the meter without a final poll.
func (g *gauge) close() {
	g.use(readTimeout, func(m meter) {
		m.Close()
		g.meter = nil
	})
}

// processes returns the task's live processes, and whether they could be listed.
func (g *gauge) processes() ([]int, bool) {
	var found []int
	if !g.use(readTimeout, func(m meter) { found = append(found, m.Processes()...) }) {
		return nil, false
	}
	return found, true
}

package sampler

// Most of a poll's cost is the kernel's formatting of memory.stat and of the list of processes. The tracker knows
// whether either has changed much, and so most polls of a task in its steady state read neither.

import (
	"time"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler/internal/peak"
)

const (
	// quickFrom is the age from which a task's polls may be quick.
	quickFrom = 4 * time.Second
	// quietIOInterval is how late the first I/O after a pause may show.
	quietIOInterval = 4500 * time.Millisecond
)

// quickPolls is what the tracker said at the last full poll.
type quickPolls struct {
	last     peak.Snapshot
	nextFull time.Time // for a young task; every detailed poll is full too
}

// mayBeQuick reports whether the poll can do without those files, and then writes what the tracker knows.
func (m *Meter) mayBeQuick(p *poll) bool {
	age, q := p.now.Sub(m.firstPolled), &m.quick
	if p.final || age < quickFrom || m.memory == nil || m.usage.MaxRSSSource != record.Exact {
		return false
	}
	tracked, ok := m.memory.readTracker(false)
	// A task whose threads the tracker does not follow has no count of changes. A group's processes are not listed.
	sameThreads := m.group || tracked.ThreadChanges != 0 && tracked.ThreadChanges == q.last.ThreadChanges
	if !ok || p.detailed || !p.now.Before(q.nextFull) || !sameThreads || tracked.Swapped != q.last.Swapped ||
		differs(tracked.Peak, q.last.Peak) || differs(tracked.Needed, q.last.Needed) {
		q.last, q.nextFull = tracked, p.now.Add(3*age)
		return false
	}
	if differs(tracked.Total, q.last.Total) || differs(tracked.Shared, q.last.Shared) {
		q.last.Total, q.last.Shared = tracked.Total, tracked.Shared
		p.sample.RSSBytes = record.Known(max(tracked.Total, 0)).Min(m.usage.MaxRSSBytes)
		p.sample.SharedBytes = record.Known(max(tracked.Shared, 0)).Min(p.sample.RSSBytes)
	}
	return true
}

func differs(bytes, before int64) bool { return abs(bytes-before) > before/200+1<<19 }

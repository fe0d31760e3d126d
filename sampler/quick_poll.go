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

	charge     int64 // of the cgroup, when that last moved
	chargeFile file
	nextCharge time.Time
}

// mayBeQuick reports whether the poll can do without those files, and then writes what the tracker knows.
func (m *Meter) mayBeQuick(p *poll) bool {
	age, q := p.now.Sub(m.firstPolled), &m.quick
	if p.final || age < quickFrom || m.memory == nil || m.usage.MaxRSSSource != record.Exact {
		return false
	}
	tracked, ok := m.memory.readTracker(false)
	// A task whose threads the tracker does not follow has no count of changes. A group's processes are not listed.
	unchanged := m.group || tracked.Changes != 0 && tracked.Changes == q.last.Changes
	if m.chargeHasMoved(p) || !ok || p.detailed || !p.now.Before(q.nextFull) || !unchanged || tracked.Swapped != q.last.Swapped ||
		differs(tracked.Peak, q.last.Peak) || differs(tracked.Needed, q.last.Needed) {
		q.last, q.nextFull = tracked, p.now.Add(3*age)
		return false
	}
	if differs(tracked.Total, p.sample.RSSBytes.Or(0)) || differs(tracked.Shared, p.sample.SharedBytes.Or(0)) {
		p.sample.RSSBytes = record.Known(max(tracked.Total, 0)).Min(m.usage.MaxRSSBytes)
		p.sample.SharedBytes = record.Known(max(tracked.Shared, 0)).Min(p.sample.RSSBytes)
	}
	return true
}

// chargeHasMoved looks now and then for what the tracker cannot see, such as huge pages, pipes and the cache.
func (m *Meter) chargeHasMoved(p *poll) bool {
	q := &m.quick
	if p.now.Before(q.nextCharge) {
		return false
	}
	q.nextCharge = p.now.Add(maxSurveyInterval - time.Second/2) // a poll may come a moment early
	text, _ := m.dirs.memory.readCounter(&q.chargeFile, currentFileName(m.dirs.memoryIsV1()), p.buffer)
	charge, known := number(text).Get()
	if known && !differs(charge, q.charge) {
		return false
	}
	q.charge = charge
	return true
}

func differs(bytes, before int64) bool { return abs(bytes-before) > before/200+1<<19 }

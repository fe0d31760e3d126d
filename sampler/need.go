package sampler

import (
	"sync"
	"time"
)

// holding is what one task holds besides its resident memory, and a limit must cover.
type holding struct {
	files []mappedPart
	other int64 // kernel memory, huge pages, and files that are locked and not mapped
	// largest is the most in files and page tables that one process has. The tracker's peak has that much already,
	// and so has a process's own.
	largest int64
}

// reading is what is known of a task or group at a poll, in bytes. A peak that is not known is 0.
type reading struct {
	resident, residentPeak int64
	trackedPeak            int64 // of resident memory plus the largest process's files and page tables
	processPeak            int64 // of one process's resident memory and files
}

// need works out the peak of all that a task or a group holds. docs/internals/measuring.md explains the rules.
// It is safe for concurrent use.
type need struct {
	mu      sync.Mutex
	files   fileUnion
	other   int64
	largest map[*holding]int64

	observedAt       time.Time
	last             reading
	held, beyond     int64 // at the last poll: all but resident memory, and that less the largest process's part
	changed          bool  // since then
	peak, mappedPeak int64

	users int // of a group's; guarded by the lock of [groupNeeds]
}

// change adds a task's holding if sign is 1, and takes it out again if it is -1. The caller holds n.mu.
func (n *need) change(h *holding, sign int64) {
	n.files.change(h.files, sign)
	n.other += sign * h.other
	n.changed = true
	if sign < 0 {
		delete(n.largest, h)
		return
	}
	if n.largest == nil {
		n.largest = map[*holding]int64{}
	}
	n.largest[h] = h.largest
}

// replace puts a task's new holding in the place of its old one. Either may be nil.
func (n *need) replace(old, latest *holding) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if old != nil {
		n.change(old, -1)
	}
	if latest != nil {
		n.change(latest, 1)
	}
}

// raise takes in peaks that are known otherwise, and returns the highest so far.
func (n *need) raise(peak, mappedPeak int64) (_, _ int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.peak, n.mappedPeak = max(n.peak, peak), max(n.mappedPeak, mappedPeak)
	return n.peak, n.mappedPeak
}

// wouldRise reports whether so much resident memory would make a new peak, if nothing else has changed.
func (n *need) wouldRise(resident int64) bool {
	const margin = 2 << 20
	n.mu.Lock()
	defer n.mu.Unlock()
	return resident+n.held > n.peak+margin
}

// observe ends a window between two polls. A peak that rose in it came beside whatever else was held then.
func (n *need) observe(at time.Time, now reading) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if at.Equal(n.observedAt) && now == n.last && !n.changed { // another step of the job has just done this
		return
	}
	held, beyond := n.files.bytes+n.other, n.beyond
	if n.changed {
		beyond = held
		for _, largest := range n.largest {
			beyond = min(beyond, max(held-largest, 0))
		}
	}
	n.peak = max(n.peak, now.resident+held)
	if now.trackedPeak > n.last.trackedPeak {
		n.peak = max(n.peak, now.trackedPeak+max(beyond, n.beyond))
	}
	if now.processPeak > n.last.processPeak {
		n.peak = max(n.peak, now.processPeak+max(beyond, n.beyond))
	}
	if now.residentPeak > n.last.residentPeak {
		beside := max(held, n.held)
		if now.trackedPeak > 0 { // that has what came or went in the window
			beside = min(held, n.held)
		}
		n.peak = max(n.peak, now.residentPeak+beside)
	}
	n.mappedPeak = max(n.mappedPeak, n.files.bytes)
	if now.trackedPeak > 0 { // the resident peak is then exact, and the rest of a process's own was files
		n.mappedPeak = max(n.mappedPeak, now.processPeak-now.residentPeak)
	}
	n.observedAt, n.held, n.beyond, n.changed = at, held, beyond, false
	n.last = reading{
		now.resident, max(now.residentPeak, n.last.residentPeak),
		max(now.trackedPeak, n.last.trackedPeak), max(now.processPeak, n.last.processPeak),
	}
}

// groupNeeds has one need for each group's cgroup. Each step has a meter of its own for its job's cgroup, and
// all of those must know of the tasks of all.
type groupNeeds struct {
	mu      sync.Mutex
	byInode map[uint64]*need
}

func (g *groupNeeds) take(inode uint64) *need {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byInode == nil {
		g.byInode = map[uint64]*need{}
	}
	if g.byInode[inode] == nil {
		g.byInode[inode] = new(need)
	}
	g.byInode[inode].users++
	return g.byInode[inode]
}

func (g *groupNeeds) release(inode uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	n := g.byInode[inode]
	n.users--
	if n.users == 0 {
		delete(g.byInode, inode)
	}
}

package sampler

import (
	"sync"
	"time"

	"github.com/acctd/acctd/record"
)

// groupCPUCounter reads a group's CPU counter once for each poll, on behalf of all its members. While
// that stands still none of them has run, and their own counters need no reading. A nil counter is
// always unknown.
type groupCPUCounter struct {
	mutex   sync.Mutex
	dir     directory // not the group meter's own, since members read it from other goroutines
	counter cpuCounter
	readAt  time.Time
	totalUS record.Int
	closed  bool
}

// newGroupCPUCounter returns nil if the cgroup does not count CPU time.
func newGroupCPUCounter(cgroup Cgroup, budget *descriptorBudget) *groupCPUCounter {
	g := &groupCPUCounter{dir: directory{Dir: cgroup.Unified, budget: budget}}
	if !g.dir.present() {
		g.dir.Dir, g.counter.v1 = cgroup.CPUAcct, true
	}
	if !g.dir.present() {
		return nil
	}
	g.counter.dir = &g.dir
	return g
}

// at returns the counter as it was before any member was read in the poll at this time.
func (g *groupCPUCounter) at(now time.Time, into *buffer) record.Int {
	if g == nil || !g.mutex.TryLock() { // no member waits for another's read
		return record.Int{}
	}
	defer g.mutex.Unlock()
	if !g.closed && !g.readAt.Equal(now) {
		g.readAt, g.totalUS = now, record.Int{}
		if text, ok := g.counter.readText(into); ok {
			stat, _, _ := g.counter.parse(text)
			g.totalUS = stat.totalUS
		}
		g.dir.close()
	}
	return g.totalUS
}

func (g *groupCPUCounter) close() {
	if g == nil {
		return
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.closed, g.totalUS = true, record.Int{}
	g.counter.totalFile.release(g.dir.budget)
}

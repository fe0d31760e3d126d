package sampler

import (
	"sync"
	"time"

	"github.com/acctd/acctd/record"
)

// lull reads a group's CPU counter once for each poll, on behalf of all its members. While that stands
// still none of them has run, and their own counters need no reading. A nil lull knows nothing.
type lull struct {
	mutex   sync.Mutex
	dir     directory
	cpu     cpuReader
	at      time.Time
	counter record.Int
	closed  bool
}

func newLull(cgroup Cgroup, b *budget) *lull {
	l := &lull{dir: directory{Dir: cgroup.Unified, budget: b}}
	if !l.dir.present() {
		l.dir.Dir, l.cpu.v1 = cgroup.CPUAcct, true
	}
	if l.cpu.dir = &l.dir; !l.dir.present() {
		return nil
	}
	return l
}

// counterAt returns the counter as it was before any member was read in the poll at this time.
func (l *lull) counterAt(now time.Time, into *buffer) record.Int {
	if l == nil || !l.mutex.TryLock() { // no member waits for another's read
		return record.Int{}
	}
	defer l.mutex.Unlock()
	if !l.closed && !l.at.Equal(now) {
		l.at, l.counter = now, record.Int{}
		if text, ok := l.cpu.readText(into); ok {
			stat, _, _ := l.cpu.parse(text)
			l.counter = stat.totalUS
		}
		l.dir.close()
	}
	return l.counter
}

func (l *lull) close() {
	if l == nil {
		return
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.closed, l.counter = true, record.Int{}
	l.cpu.counter.release(l.dir.budget)
}

// stoodStill reports whether nothing has run since the last poll, and otherwise updates a task's CPU time.
func (m *Meter) stoodStill(p pass) bool {
	before := m.groupCPU
	if m.groupCPU = (record.Int{}); !p.final {
		m.groupCPU = m.lull.counterAt(p.now, p.into)
	}
	if before.Known() && before == m.groupCPU && (m.idle || m.group) {
		return true
	}
	return m.cpu.dir != nil && m.cpu.read(&m.usage, &m.family.exit, p.into)
}

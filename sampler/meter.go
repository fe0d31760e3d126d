package sampler

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/record"
)

// Meter measures one task, step or job. Its methods must not be called concurrently, but different
// meters are independent. A read that fails leaves the last good figures in place.
type Meter struct {
	sampler *Sampler
	parent  *Meter
	group   bool
	closed  bool

	unified, memoryV1, cpuacct directory

	cpu      cpuReader    // its dir is nil if CPU time comes from /proc
	memory   memoryReader // its dir is nil if memory comes from /proc
	roll     roll         // its dir is nil if processes are found through /proc
	lull     *lull        // a group's own, or that of a task's group
	groupCPU record.Int   // what it gave at the last poll
	estimate estimator
	tracking tracking
	resident resident
	family   family

	usage    record.Usage
	sample   record.Sample
	prior    record.Peak
	idle     bool
	partial  bool      // some I/O was missed
	thorough time.Time // when everything is next read, even if the task is idle
	settles  time.Time // when the last reading of memory is to be repeated; zero if it has been

	storage      atomic.Int64 // file data moved; members add to their group's
	storageKnown atomic.Bool
}

// Meter returns a meter for target. Call it before any process joins the cgroup. It opens nothing.
func (s *Sampler) Meter(target Target) *Meter {
	cgroup := target.Cgroup
	m := &Meter{sampler: s, parent: target.Parent, group: target.Group, usage: target.Prior, prior: target.Prior.Peak}
	m.unified = directory{Dir: cgroup.Unified, budget: &s.budget}
	m.memoryV1 = directory{Dir: cgroup.Memory, budget: &s.budget}
	m.cpuacct = directory{Dir: cgroup.CPUAcct, budget: &s.budget}

	m.memory = memoryReader{foreign: target.Foreign, charged: target.Prior.MaxChargedBytes}
	switch {
	case !cgroup.Memory.present():
	case cgroup.Memory == cgroup.Unified:
		m.memory.dir = &m.unified
	default:
		m.memory.dir, m.memory.v1 = &m.memoryV1, true
	}
	if !m.group {
		m.chooseTaskSources()
	}
	switch {
	case target.Foreign: // its owner's helpers run in it
	case m.group:
		m.lull = newLull(cgroup, &s.budget)
	case m.parent != nil && m.cpu.dir != nil:
		m.lull = m.parent.lull
	}
	m.track(target)
	return m
}

func (m *Meter) chooseTaskSources() {
	m.cpu.counter = file{reserved: true, eager: true}
	m.sampler.budget.claimed.Add(1)
	switch {
	case m.unified.present():
		m.cpu.dir, m.roll.dir = &m.unified, &m.unified
	case m.cpuacct.present():
		m.cpu.dir, m.cpu.v1, m.roll.dir, m.roll.v1 = &m.cpuacct, true, &m.cpuacct, true
	case m.memoryV1.present():
		m.roll.dir, m.roll.v1 = &m.memoryV1, true
	}
	if m.memory.dir == nil || m.sampler.host.alwaysHuge() {
		m.resident.hugeFaults = m.sampler.host.hugeFaultCount(5 * time.Millisecond)
	}
}

// Follow names the task's main process, which must be alive or a zombie.
func (m *Meter) Follow(pid int) {
	m.usage.MaxProcesses = m.usage.MaxProcesses.Max(record.Known(1))
	if m.family.main = pid; m.family.find(pid) >= 0 {
		return
	}
	main := process{pid: pid}
	if m.roll.dir == nil {
		// No cgroup will vouch for this pid later, so learn its start time now.
		_, _ = main.readStat(m.sampler.host)
	}
	m.family.members = append([]process{main}, m.family.members...)
}

// Claim adds an orphan to a task that has no cgroup.
func (m *Meter) Claim(pid int) { m.family.admit([]int{pid}, m.sampler.host) }

// Disown leaves a descendant, and all that it starts, out of a task that has no cgroup. Its counters
// still come back once its parent reaps it.
func (m *Meter) Disown(pid int) {
	f := &m.family
	if f.disowned == nil {
		f.disowned = map[int]bool{}
	}
	f.disowned[pid] = true
	if i := f.find(pid); i >= 0 && pid != f.main {
		f.members[i].io.release(&m.sampler.budget)
		f.members = slices.Delete(f.members, i, i+1)
	}
}

// Exited takes in what the parent saw when it reaped the main process.
func (m *Meter) Exited(exit Exit) {
	m.family.mainExited(exit, &m.sampler.budget)
	m.reaped(exit)
}

// Reaped takes in an orphan of this task that the caller has reaped as a subreaper.
func (m *Meter) Reaped(exit Exit) {
	m.family.orphanReaped(exit)
	m.reaped(exit)
}

func (m *Meter) reaped(exit Exit) {
	if m.memory.dir == nil {
		m.resident.exited(exit, m.sampler.host)
	} else {
		m.estimate.exited(exit)
	}
	m.thorough = time.Time{}
}

// Idle reports whether the last Poll found no CPU use since the one before.
func (m *Meter) Idle() bool { return m.idle }

// Usage returns the figures so far, without reading anything.
func (m *Meter) Usage() (record.Usage, record.Flags) {
	var flags record.Flags
	if m.lost() {
		flags = append(flags, record.CgroupLost)
	}
	if m.partial {
		flags = append(flags, record.IOPartial)
	}
	if m.memory.swapped || m.resident.swapped {
		flags = append(flags, record.Swapped)
	}
	usage := m.usage
	if m.lost() {
		usage.MaxRSSHighBytes = record.Int{} // what happened since is unknown
		if usage.MaxRSSSource == record.Exact {
			usage.MaxRSSSource = record.Estimate
		}
	}
	return usage, flags
}

func (m *Meter) lost() bool { return m.unified.lost || m.memoryV1.lost || m.cpuacct.lost }

// Close releases the meter's descriptors. Its figures stay, and later polls read nothing.
func (m *Meter) Close() {
	if m.closed {
		return
	}
	m.closed = true
	m.shed()
	if m.group {
		m.lull.close()
	} else {
		m.cpu.counter.release(&m.sampler.budget)
		m.sampler.budget.claimed.Add(-1)
	}
}

// shed releases all descriptors but the CPU counter's.
func (m *Meter) shed() {
	m.cpu.ticks.release(&m.sampler.budget)
	m.roll.file.release(&m.sampler.budget)
	m.family.release(&m.sampler.budget)
	if m.memory.dir != nil {
		m.memory.release()
	}
}

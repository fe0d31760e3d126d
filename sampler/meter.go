package sampler

import (
	"slices"
	"time"

	"github.com/acctd/acctd/internal/base/devices"
	"github.com/acctd/acctd/record"
)

// Meter measures one task, step or job. Its methods must not be called concurrently, but different
// meters are independent. A read that fails leaves the last good figures in place.
type Meter struct {
	sampler *Sampler
	parent  *Meter
	group   bool
	isRank  bool // inside a task, whose own meter looks at its processes
	closed  bool

	dirs    cgroupDirs
	cpu     cpuTime
	sources []scheduledSource

	// These sources also serve the meter's other methods, or other sources.
	processes processSource
	oomKills  *oomKills     // nil for a group, and without a memory cgroup
	memory    *cgroupMemory // nil without a memory cgroup
	needed    neededMemory
	activity  *activity     // nil for a group, and for a rank inside a task
	gpus      *devices.Task // likewise, and on a node without any
	gpuStep   devices.Step  // of a group

	quick       quickPolls
	waiting     waitTimer
	waitChanged bool // at the last poll

	usage     record.Usage
	sample    record.Sample
	priorPeak record.Peak // what an earlier collector measured

	firstPolled  time.Time
	nextDetailed time.Time // when a poll next looks at what seldom changes
	rereadAt     time.Time // when a task that has fallen idle is read once more; zero once it has been
	nextCharge   time.Time // when an idle task's charged memory is next compared with idleCharge
	idleCharge   record.Int
}

// Meter returns a meter for target. Call it before any process joins the cgroup. It opens nothing.
func (s *Sampler) Meter(target Target) *Meter { return s.newMeter(target, false) }

func (s *Sampler) newMeter(target Target, isRank bool) *Meter {
	m := &Meter{
		sampler: s, isRank: isRank, parent: target.Parent, group: target.Group,
		usage: target.Prior, priorPeak: target.Prior.Peak,
		sources: make([]scheduledSource, 0, len(s.sourceTypes)),
	}
	m.waiting.resume(&target.Prior)
	m.dirs.init(target.Cgroup, &s.budget)
	m.cpu.init(&m.dirs, target, &s.budget)
	for _, sourceType := range s.sourceTypes {
		if opened := sourceType.open(m, target); opened != nil {
			m.sources = append(m.sources, scheduledSource{source: opened, whileIdle: sourceType.whileIdle, onlyFull: sourceType.onlyFull})
		}
	}
	return m
}

// Follow names the task's main process, which must be alive or a zombie.
func (m *Meter) Follow(pid int) {
	m.usage.MaxProcesses = m.usage.MaxProcesses.Max(record.Known(1))
	for i := range m.sources {
		if source, ok := m.sources[i].source.(follower); ok {
			source.follow(pid)
		}
	}
}

// Claim adds an orphan to a task that has no cgroup.
func (m *Meter) Claim(pid int) { m.processes.task.add([]int{pid}, m.sampler.host) }

// Disown leaves a descendant, and all that it starts, out of a task that has no cgroup. Its counters
// still come back once its parent reaps it.
func (m *Meter) Disown(pid int) { m.processes.task.disown(pid, &m.sampler.budget) }

// MarkLauncher notes that descendants of the main process have been moved to tasks of their own, so
// that its parent will report more CPU time than its cgroup.
func (m *Meter) MarkLauncher() { m.processes.launcher = true }

// Exited takes in what the parent saw when it reaped the main process.
func (m *Meter) Exited(exit Exit) { m.observeExit(exit, true) }

// Reaped takes in an orphan of this task that the caller has reaped as a subreaper.
func (m *Meter) Reaped(exit Exit) { m.observeExit(exit, false) }

func (m *Meter) observeExit(exit Exit, main bool) {
	for i := range m.sources {
		if source, ok := m.sources[i].source.(exitObserver); ok {
			source.exited(exit, main)
		}
	}
	m.nextDetailed = time.Time{}
}

// Processes returns the task's live processes. Without a cgroup, these are the descendants of the main
// process and of all that were seen or claimed before.
func (m *Meter) Processes() []int {
	if m.closed {
		return nil
	}
	into := m.beginReading()
	defer m.endReading(into)
	return m.processes.list(into)
}

// CheckOOM reads the count of OOM kills now, so that the first one gets its true time.
func (m *Meter) CheckOOM(now time.Time) {
	if m.closed || m.oomKills == nil {
		return
	}
	p := poll{now: now, detailed: true, buffer: m.beginReading(), usage: &m.usage, sample: &m.sample}
	defer m.endReading(p.buffer)
	before, sampleBefore := m.usage, m.sample
	m.oomKills.read(p)
	m.keepFromFalling(&before, &sampleBefore)
}

// PollPeak brings the peak up to date from the tracker alone, which opens no file. It reports false
// if only a [Meter.Poll] can.
func (m *Meter) PollPeak() bool {
	if m.closed || m.memory == nil {
		return false
	}
	peak, ok := m.memory.peakFromTrackerAlone(&m.usage)
	m.setPeak(peak)
	if ok {
		m.needed.takeTracked(&m.usage)
	}
	return ok
}

// Idle reports whether the last Poll found no CPU use since the one before. The poll at which a task's wait
// comes to count as [record.Waiting] is not idle.
func (m *Meter) Idle() bool { return m.cpu.idle && !m.waitChanged }

// Usage returns the figures so far, without reading anything.
func (m *Meter) Usage() (record.Usage, record.Flags) {
	var flags record.Flags
	usage := m.usage
	if m.dirs.lost() {
		flags = append(flags, record.CgroupLost)
		usage.MaxRSSHighBytes = record.Int{} // what happened since is unknown
		if usage.MaxRSSSource == record.Exact {
			usage.MaxRSSSource = record.Estimate
		}
	}
	for i := range m.sources {
		if source, ok := m.sources[i].source.(flagger); ok {
			flags = source.appendFlags(flags)
		}
	}
	slices.Sort(flags)
	return usage, flags
}

// Close releases the meter's descriptors. Its figures stay, and later polls read nothing.
func (m *Meter) Close() {
	if m.closed {
		return
	}
	m.closed = true
	m.releaseFiles()
	m.cpu.close(&m.sampler.budget)
	m.needed.close()
	if m.gpus != nil {
		m.gpus.Close()
	}
	if m.activity != nil {
		m.activity.close()
	}
}

// releaseFiles closes all descriptors but the CPU counter's.
func (m *Meter) releaseFiles() {
	m.cpu.splitFile.release(&m.sampler.budget)
	m.quick.chargeFile.release(&m.sampler.budget)
	for i := range m.sources {
		if source, ok := m.sources[i].source.(fileHolder); ok {
			source.releaseFiles()
		}
	}
}

package sampler

import "github.com/acctd/acctd/record"

// cgroupMemory is the source of the memory figures of a task or group that has a memory cgroup. Its
// peak comes from the tracker where that can be trusted, and from the estimator otherwise.
type cgroupMemory struct {
	everyPoll
	host      *host
	group     bool
	parent    *cgroupMemory // that of the nearest group above that has a memory cgroup
	processes *processSource

	files      memoryFiles
	estimator  estimator
	tracking   tracking
	hugeFaults hugeFaults
	lazyFree   bool // a poll saw much memory that was freed lazily
	// unreclaimable is the least that the last window's mark had of other things than cache. It is known only on v2.
	unreclaimable int64
	sharedLeft    bool // a group still held shared memory at its final poll
}

func openCgroupMemory(m *Meter, target Target) source {
	if m.dirs.memory == nil {
		return nil
	}
	s := &cgroupMemory{host: m.sampler.host, group: target.Group, processes: &m.processes}
	s.files = memoryFiles{
		dir: m.dirs.memory, v1: m.dirs.memoryIsV1(), foreign: target.Foreign, charged: target.Prior.MaxChargedBytes,
	}
	for group := m.parent; group != nil && s.parent == nil; group = group.parent {
		s.parent = group.memory
	}
	if !target.Group && s.host.alwaysHuge() {
		s.hugeFaults = startHugeFaults(s.host)
	}
	if tracker := m.sampler.tracker; tracker != nil {
		into := m.beginReading()
		defer m.endReading(into)
		s.track(tracker.kernel, target, into)
	}
	m.memory = s
	return s
}

func (s *cgroupMemory) read(p poll) bool {
	files := &s.files
	window := s.readMarks(&p)
	p.usage.MaxChargedBytes = files.charged
	if !files.readStat(p.buffer) {
		setMemoryGauges(p.sample, &memoryStat{})
		p.usage.MaxRSSHighBytes = record.Int{}
		s.takeUncheckedPeak(p.usage)
		return false
	}
	if p.detailed {
		files.readSwap(s.host, p.buffer)
	}
	setMemoryGauges(p.sample, &files.stat)
	if !s.group {
		p.usage.MajorFaults = files.stat.majorFaults
	}
	window.storage = s.processes.storageBytes()
	s.lazyFree = s.lazyFree || files.stat.lazilyFreed() > max(8<<20, p.usage.MaxRSSBytes.Or(0)/10)
	if !files.v1 && !s.group {
		s.unreclaimable = s.estimator.leastUnreclaimable(window, &files.stat, s.host)
	}
	s.estimator.add(window, &files.stat, s.host)
	if p.final && (files.v1 && s.estimator.windows == 1 || !files.charged.Known()) {
		s.estimator.addHugePages(files.charged, s.processes.task.exit, s.hugeFaults, s.host)
	}
	p.usage.Peak = s.bestPeak(s.estimator.peak(files.charged, s.host), &p)
	// One task's shared memory is often still in use by the others, so only a group's counts as left.
	s.sharedLeft = p.final && s.group && files.stat.shmem.Or(0) > max(s.host.lagBytes(), 1<<20)
	return true
}

func setMemoryGauges(sample *record.Sample, stat *memoryStat) {
	sample.RSSBytes = stat.resident()
	sample.SharedBytes = stat.shmem
	sample.CacheBytes = stat.cache()
}

// readMarks reads the kernel's high-water marks. A tracked cgroup is spared the second mark, which
// only an estimate needs.
func (s *cgroupMemory) readMarks(p *poll) window {
	if s.tracking.kernel == nil || p.usage.MaxRSSSource == record.Estimate {
		return s.files.readWindow(!p.final, s.host, p.buffer)
	}
	ok, rose := s.files.readCharged(p.buffer)
	if rose {
		return window{bounded: ok, charged: s.files.charged}
	}
	return window{bounded: ok}
}

func (s *cgroupMemory) exited(exit Exit, _ bool) { s.estimator.exited(exit) }
func (s *cgroupMemory) releaseFiles()            { s.files.release() }

func (s *cgroupMemory) appendFlags(flags record.Flags) record.Flags {
	if s.sharedLeft {
		flags = append(flags, record.SharedLeft)
	}
	if s.lazyFree {
		flags = append(flags, record.LazyFree)
	}
	if s.files.swapped {
		flags = append(flags, record.Swapped)
	}
	return flags
}

package sampler

import (
	"slices"
	"time"

	"github.com/acctd/acctd/record"
)

const (
	// detailInterval is how often a poll of an active task also looks at what seldom changes.
	detailInterval = 30 * time.Second
	// chargeInterval is how often an idle task's charged memory is read. The kernel may reclaim it, and
	// another process may delete the task's files in tmpfs.
	chargeInterval = 20 * time.Second
	// idleInterval is how often an idle task is read in full even if that has not changed.
	idleInterval = 5 * time.Minute
	// memoryStatLag is how long memory.stat may lag. The kernel adds in small changes every 2 s, by a
	// timer that can be late.
	memoryStatLag = 5 * time.Second
)

// Poll takes a periodic sample. A task that has used no CPU since the last one costs a single read,
// and so does a whole group of them that is polled with one time.
func (m *Meter) Poll(now time.Time) record.Sample {
	return m.takeSample(poll{now: now, detailed: !now.Before(m.nextDetailed)})
}

// Final takes the last sample, which reads the high-water marks. The cgroup must still exist.
func (m *Meter) Final(now time.Time) record.Sample {
	return m.takeSample(poll{now: now, detailed: true, final: true})
}

func (m *Meter) takeSample(p poll) record.Sample {
	m.sample.At = record.At(p.now)
	if m.closed {
		return m.sample
	}
	if m.firstPolled.IsZero() {
		m.firstPolled = p.now
	}
	p.usage, p.sample = &m.usage, &m.sample
	p.buffer = m.beginReading()
	defer m.endReading(p.buffer)
	if m.activity != nil && !p.final {
		defer m.noteWaiting(p.now)
	}

	// The CPU counter is not among the sources, since it decides which of them need reading.
	m.cpu.update(&p, &m.processes.task.exit)
	skipIdle := m.maySkipIdle(&p)
	switch {
	case skipIdle:
		p.detailed = false
		if !m.cpu.wasIdle && !m.group {
			m.processes.checkMainInside(p.buffer)
		}
		if !m.anySourceDue(&p) {
			return m.sample
		}
	case p.detailed:
		m.nextDetailed = p.now.Add(detailInterval)
	}
	p.quick = !m.cpu.idle && m.mayBeQuick(&p)
	before, sampleBefore := m.usage, m.sample
	m.readSources(&p, skipIdle)
	m.keepFromFalling(&before, &sampleBefore)
	copyCumulative(&m.usage, &m.sample)
	return m.sample
}

// noteWaiting is not a source, since it reads next to nothing and must see every poll of an idle task.
func (m *Meter) noteWaiting(now time.Time) {
	m.waitChanged = m.waiting.observe(now, &m.usage, m.sampler.host, m.activity.pids)
}

// maySkipIdle reports whether the task is idle and its last sample still holds. A task that falls idle
// is read once more when memory.stat has caught up with its last work. From then on it is read when its
// charged memory changes, and every idleInterval.
func (m *Meter) maySkipIdle(p *poll) bool {
	switch {
	case p.final:
		return false
	case !m.cpu.idle:
		m.rereadAt = p.now.Add(memoryStatLag)
		return false
	case !m.rereadAt.IsZero() && !p.now.Before(m.rereadAt):
		m.rereadAt = time.Time{}
		m.readIdleCharge(p)
		return false
	case m.rereadAt.IsZero() && !p.now.Before(m.nextCharge):
		before := m.idleCharge
		m.readIdleCharge(p)
		if m.idleCharge != before {
			m.rereadAt = p.now.Add(memoryStatLag)
		}
		if m.idleCharge != before || !before.Known() {
			return false
		}
	}
	return p.now.Before(m.nextDetailed.Add(idleInterval - detailInterval))
}

// readIdleCharge reads the one number that tells whether an idle task's memory has changed. It costs a
// fraction of memory.stat. It is unknown without a memory cgroup.
func (m *Meter) readIdleCharge(p *poll) {
	m.nextCharge = p.now.Add(chargeInterval)
	if m.dirs.memory != nil {
		m.idleCharge = readCurrent(m.dirs.memory, m.dirs.memoryIsV1(), p.buffer)
	}
}

// anySourceDue reports whether some source must be read although the task is idle.
func (m *Meter) anySourceDue(p *poll) bool {
	for i := range m.sources {
		if m.sources[i].due(p, true) {
			return true
		}
	}
	return false
}

func (m *Meter) readSources(p *poll, skipIdle bool) {
	age := p.now.Sub(m.firstPolled)
	for i := range m.sources {
		s := &m.sources[i]
		if !s.due(p, skipIdle) {
			s.behind = s.behind || !m.cpu.idle
			continue
		}
		s.behind, s.settled, s.next = false, false, time.Time{}
		before := m.usage
		if !s.read(*p) {
			continue
		}
		if interval := s.interval(age); interval > 0 {
			s.next, s.settled = p.now.Add(interval), m.cpu.idle && m.usage == before
		}
	}
}

// keepFromFalling restores each counter and peak that the sources have lowered or made unknown.
func (m *Meter) keepFromFalling(before *record.Usage, sampleBefore *record.Sample) {
	peak := m.usage.Peak
	for i := range cumulative {
		figure := &cumulative[i]
		if value := figure.InUsage(&m.usage); value != nil {
			*value = value.Max(*figure.InUsage(before))
		} else if value := figure.InSample(&m.sample); value != nil {
			*value = value.Max(*figure.InSample(sampleBefore))
		}
	}
	// MaxRSS alone may fall, since a better measurement replaces an estimate that was too high.
	m.usage.Peak = before.Peak
	m.setPeak(peak)
	if m.usage.MaxRSSBytes.Known() {
		m.usage.MaxSharedBytes = m.usage.MaxSharedBytes.Max(m.sample.SharedBytes)
	}
}

// setPeak records a known peak, which never falls below that of an earlier collector.
func (m *Meter) setPeak(peak record.Peak) {
	if !peak.MaxRSSBytes.Known() {
		return
	}
	peak.MaxRSSBytes = peak.MaxRSSBytes.Max(m.priorPeak.MaxRSSBytes)
	peak.MaxRSSLowBytes = peak.MaxRSSLowBytes.Max(m.priorPeak.MaxRSSLowBytes)
	m.usage.Peak = peak.Ordered()
}

// cumulative lists the counters and the peaks.
var cumulative = slices.DeleteFunc(record.Figures(), func(f record.Figure) bool { return f.Kind == record.KindGauge })

func copyCumulative(usage *record.Usage, sample *record.Sample) {
	for i := range cumulative {
		figure := &cumulative[i]
		if from, to := figure.InUsage(usage), figure.InSample(sample); from != nil && to != nil {
			*to = *from
		}
	}
}

// beginReading returns a buffer, which the caller passes to endReading. The meter must not be closed.
func (m *Meter) beginReading() *buffer {
	if m.sampler.budget.overdrawn() {
		m.releaseFiles()
	}
	return m.sampler.buffers.Get().(*buffer)
}

func (m *Meter) endReading(used *buffer) {
	m.dirs.close()
	m.sampler.buffers.Put(used)
}

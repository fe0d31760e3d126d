package sampler

import (
	"time"

	"github.com/acctd/acctd/record"
)

// neededMemory is the source of what a memory limit must cover. A task's looks at its processes, and passes what
// they hold on to the groups above it.
type neededMemory struct {
	everyPoll
	sampler *Sampler
	memory  *cgroupMemory // nil without a memory cgroup
	parent  *neededMemory
	need    *need
	group   bool

	survey      memorySurvey
	held        *holding // as the needs have it
	processPeak int64
}

func openNeededMemory(m *Meter, target Target) source {
	m.needed = neededMemory{sampler: m.sampler, memory: m.memory, group: target.Group, need: new(need)}
	s := &m.needed
	if m.parent != nil {
		s.parent = &m.parent.needed
	}
	if target.Group && m.memory == nil {
		return nil
	}
	if target.Group {
		s.need = m.sampler.groupNeeds.take(m.dirs.memory.Inode)
	}
	s.survey = memorySurvey{host: m.sampler.host, processes: &m.processes, memory: m.memory}
	return s
}

func (s *neededMemory) read(p poll) bool {
	if !p.usage.MaxRSSBytes.Known() {
		return true
	}
	resident := p.sample.RSSBytes.Or(0)
	if !s.group && s.survey.due(&p, s.need.wouldRise(resident)) {
		latest, processPeak := s.survey.take(&p)
		s.hold(latest)
		s.processPeak = max(s.processPeak, processPeak)
	}
	now := reading{resident: resident, residentPeak: p.usage.MaxRSSBytes.Or(0), processPeak: s.processPeak}
	if s.memory != nil {
		now.trackedPeak = s.trackedPeak()
		s.need.raise(s.memory.unreclaimable, s.trackedFiles(&p))
	}
	s.need.observe(p.now, now)
	if s.group && s.parent != nil {
		s.parent.observeByTracker(p.now)
	}
	s.write(p.usage)
	return true
}

func (s *neededMemory) trackedPeak() int64 {
	if s.memory.tracking.wrong.Load() {
		return 0
	}
	return s.memory.tracking.needed
}

// trackedFiles returns the most that one process has mapped. It is asked for only when the peak has risen.
func (s *neededMemory) trackedFiles(p *poll) int64 {
	if s.group || s.trackedPeak() == 0 || (!p.final && s.trackedPeak() <= p.usage.MaxNeededBytes.Or(0)) {
		return 0
	}
	task, _ := s.memory.tracking.kernel.Task(s.memory.files.dir.Inode)
	return task.Mapped
}

// observeByTracker stands in for the polls of a job's cgroup, which is read only when a step ends.
func (s *neededMemory) observeByTracker(now time.Time) {
	if s.memory == nil || s.memory.tracking.wrong.Load() {
		return
	}
	if tracked, ok := s.memory.readTracker(false); ok {
		s.need.observe(now, reading{resident: tracked.Total, residentPeak: tracked.Peak, trackedPeak: tracked.Needed})
	}
}

// takeTracked brings the figures up to date after only the tracker has been read.
func (s *neededMemory) takeTracked(usage *record.Usage) {
	s.need.observe(time.Time{}, reading{residentPeak: usage.MaxRSSBytes.Or(0), trackedPeak: s.trackedPeak()})
	s.write(usage)
}

func (s *neededMemory) write(usage *record.Usage) {
	peak, mapped := s.need.raise(usage.MaxNeededBytes.Max(usage.MaxRSSBytes).Or(0), usage.MaxMappedBytes.Or(0))
	if usage.MaxNeededBytes == record.Known(peak) && usage.MaxMappedBytes == record.Known(mapped) {
		return
	}
	usage.MaxNeededBytes, usage.MaxMappedBytes = record.Known(peak), record.Known(mapped)
	for group := s.parent; group != nil; group = group.parent {
		group.need.raise(peak, mapped)
	}
}

func (s *neededMemory) hold(latest *holding) {
	if s.held == latest {
		return
	}
	for each := s; each != nil; each = each.parent {
		each.need.replace(s.held, latest)
	}
	s.held = latest
}

func (s *neededMemory) exited(exit Exit, _ bool) {
	if exit.ownsPeak() {
		s.processPeak = max(s.processPeak, exit.MaxRSSBytes.Or(0))
	}
}

func (s *neededMemory) close() {
	s.hold(nil)
	if s.group && s.memory != nil {
		s.sampler.groupNeeds.release(s.memory.files.dir.Inode)
	}
}

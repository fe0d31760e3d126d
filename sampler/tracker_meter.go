package sampler

import (
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler/internal/peak"
)

// tracking is a meter's tie to the tracker.
type tracking struct {
	kernel  *peak.Tracker // nil if the cgroup is not tracked
	low     int64         // the last lower bound, which outlasts the entry
	wrong   atomic.Bool   // the counters of this cgroup, or of a member, differed from the kernel's
	members atomic.Int64  // the meters below this one
}

// track registers the meter's cgroup. If that fails, as with a full map, only this meter estimates.
func (m *Meter) track(target Target) {
	if m.sampler.tracker == nil || m.memory.dir == nil {
		return
	}
	for group := m.parent; group != nil; group = group.parent {
		group.tracking.members.Add(1)
	}
	// Another collector may have used a group before us, so its emptiness is checked, not assumed.
	late := target.Late || (target.Group && !m.unused())
	kernel, id := m.sampler.tracker.kernel, m.memory.dir.Inode
	created, err := kernel.Register(id, late)
	if err != nil {
		return
	}
	if created && late {
		// We register our own cgroups while they are empty, so a late one has had a collector before.
		start, ok := m.readStart(target.Late && (!target.Foreign || target.Prior != record.Usage{}))
		if !ok || kernel.SetStart(id, start) != nil {
			kernel.Forget(id)
			return
		}
	}
	m.tracking.kernel = kernel
}

// unused does not go by the charged memory, which counts the kernel's structures for child cgroups.
func (m *Meter) unused() bool {
	into := m.begin()
	defer m.end(into)
	r := memoryReader{dir: m.memory.dir, v1: m.memory.v1}
	return r.readStat(into) && r.stat.faults == record.Known(0) && r.stat.resident() == record.Known(0)
}

// readStart bounds what the cgroup held before it was registered by the kernel's own high-water mark.
// Before Linux 5.19, v2 has none, and only a cgroup in which nothing has run yet has a known past.
func (m *Meter) readStart(resumed bool) (start peak.Start, ok bool) {
	into := m.begin()
	defer m.end(into)
	r := memoryReader{dir: m.memory.dir, v1: m.memory.v1} // the meter's own must see the mark rise from nothing
	if !r.readStat(into) {
		return start, false
	}
	current := readCurrent(r.dir, r.v1, into)
	if marked, _ := r.readCharged(into); !marked {
		ran := valueOf(r.dir.readOnce("cpu.stat", into), "usage_usec") != record.Known(0)
		r.charged, start.Gap = current, ran
	}
	start.Most, ok = r.charged.Get()
	start.Gap = start.Gap || (resumed && start.Most > 0)
	start.Total = min(r.stat.resident().Or(0), start.Most)
	start.Shared = min(r.stat.shmem.Or(0), start.Total)
	start.Error = min(m.sampler.host.lagBytes(), max(start.Total, current.Or(maxNumber)-start.Total))
	return start, ok
}

// readMarks spares a tracked cgroup the windows, which only an estimate needs.
func (m *Meter) readMarks(p pass) (w window) {
	r := &m.memory
	if m.tracking.kernel == nil || m.usage.MaxRSSSource == record.Estimate {
		return r.readWindow(!p.final, m.sampler.host, p.into)
	}
	var rose bool
	if w.bounded, rose = r.readCharged(p.into); rose {
		w.charged = r.charged
	}
	return w
}

// exactPeak returns the tracker's peak if it can be trusted, and else the estimate, improved by
// whatever the tracker does know. The meter has just read memory.stat.
func (m *Meter) exactPeak(estimate record.Peak, p pass) record.Peak {
	t := &m.tracking
	reading, ok := m.readTracker(p.final)
	// A hook that is silent agrees with the kernel's counters once the task has ended.
	if ok && !reading.Fed && m.memory.stat.faults.Or(0) > 0 && m.memory.charged.Or(maxNumber) > reading.Before {
		ok = false
	}
	if ok && p.final && !m.crossCheck(reading, p.into) {
		for meter := m; meter != nil; meter = meter.parent {
			meter.tracking.wrong.Store(true)
		}
	}
	switch {
	case t.wrong.Load() || (!ok && t.low == 0):
		return estimate
	case !ok:
		estimate.MaxRSSBytes = estimate.MaxRSSBytes.Max(record.Known(t.low))
		estimate.MaxRSSLowBytes = estimate.MaxRSSLowBytes.Max(record.Known(t.low))
		return estimate
	}
	exact := m.accept(reading)
	if startedTooLate(reading) {
		// The peak may lie before the start, where only the estimate can see.
		exact.MaxRSSSource = record.Estimate
		past := estimate.MaxRSSBytes
		if estimate.MaxRSSHighBytes.Known() {
			past = past.Min(record.Known(reading.Before))
			exact.MaxRSSHighBytes = exact.MaxRSSHighBytes.Min(estimate.MaxRSSHighBytes)
		} else {
			exact.MaxRSSHighBytes = record.Int{}
		}
		exact.MaxRSSLowBytes = exact.MaxRSSLowBytes.Max(estimate.MaxRSSLowBytes)
		exact.MaxRSSBytes = exact.MaxRSSBytes.Max(past).Max(exact.MaxRSSLowBytes).Min(exact.MaxRSSHighBytes)
	}
	return exact
}

func startedTooLate(r peak.Reading) bool {
	const negligible = 2 << 20
	return r.Gap || r.Unseen > max(negligible, r.Peak/50)
}

// PollPeak brings the peak up to date from the tracker alone, which opens no file. It reports false
// if only a [Meter.Poll] can.
func (m *Meter) PollPeak() bool {
	reading, ok := m.readTracker(true)
	if !ok || m.closed || !reading.Fed || m.tracking.wrong.Load() || startedTooLate(reading) {
		return false
	}
	m.setPeak(m.accept(reading))
	return true
}

// uncheckedPeak takes what the tracker has of a cgroup that can no longer be read, and so not checked.
func (m *Meter) uncheckedPeak() {
	if reading, ok := m.readTracker(true); ok && !m.tracking.wrong.Load() && reading.Fed {
		last := m.accept(reading)
		if m.usage.MaxRSSSource == record.Estimate {
			last.MaxRSSBytes = last.MaxRSSBytes.Max(m.usage.MaxRSSBytes)
			last.MaxRSSLowBytes = last.MaxRSSLowBytes.Max(m.usage.MaxRSSLowBytes)
		}
		last.MaxRSSHighBytes, last.MaxRSSSource = record.Int{}, record.Estimate
		m.setPeak(last)
	}
}

func (m *Meter) readTracker(final bool) (peak.Reading, bool) {
	switch kernel := m.tracking.kernel; {
	case kernel == nil:
		return peak.Reading{}, false
	case final:
		return kernel.ReadAll(m.memory.dir.Inode)
	default:
		return kernel.Read(m.memory.dir.Inode)
	}
}

func (m *Meter) accept(r peak.Reading) record.Peak {
	m.tracking.low, m.memory.swapped = r.Low, m.memory.swapped || r.Swapped
	m.usage.MaxSharedBytes = m.usage.MaxSharedBytes.Max(record.Known(r.SharedPeak))
	r.Peak = max(r.Peak, min(m.estimate.largest.Or(0), r.High)) // a sample can see what a CPU holds back
	return record.Peak{
		MaxRSSBytes: record.Known(r.Peak), MaxRSSLowBytes: record.Known(r.Low), MaxRSSHighBytes: record.Known(r.High),
		MaxRSSSource: record.Exact,
	}
}

// crossCheck reports whether the tracker agrees with the kernel's files. A change that the hook missed
// shows as a difference between the counters; a hook that fell silent on the way, as a peak below a sample.
func (m *Meter) crossCheck(reading peak.Reading, into *buffer) bool {
	stat := &m.memory.stat
	// Before Linux 5.13, each cgroup below this one has a lag of its own.
	lag := m.sampler.host.lagBytes() * (1 + m.tracking.members.Load())
	if reading.High < m.estimate.largest.Or(0)-lag {
		return false
	}
	// The file may be stale while another reader flushes it, and leftovers may still be at work.
	moving := true
	for pause := time.Millisecond; ; pause *= 2 {
		margin := reading.Error + lag
		if abs(reading.Total-stat.resident().Or(0)) <= margin && abs(reading.Shared-stat.shmem.Or(0)) <= margin {
			return true
		}
		if pause > 32*time.Millisecond {
			// Counters that never stand still cannot be compared.
			charged, ok := m.memory.chargedResident(into).Get()
			return moving || (ok && abs(reading.Total-charged) <= margin)
		}
		before := reading
		time.Sleep(pause)
		var ok bool
		if reading, ok = m.readTracker(true); !ok || !m.memory.readStat(into) {
			return false
		}
		moving = moving && reading.Total != before.Total
	}
}

package sampler

import (
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler/internal/peak"
)

// tracking is what a memory cgroup's source keeps about its entry in the tracker.
type tracking struct {
	kernel  *peak.Tracker // nil if the cgroup is not tracked
	low     int64         // the last lower bound, which still holds once the entry is gone
	needed  int64         // as the tracker last gave it
	wrong   atomic.Bool   // the counters of this cgroup, or of one below it, differed from the kernel's
	members atomic.Int64  // the meters below this one
}

// track registers the cgroup. If that fails, as with a full map, only this meter estimates.
func (s *cgroupMemory) track(kernel *peak.Tracker, target Target, into *buffer) {
	for group := s.parent; group != nil; group = group.parent {
		group.tracking.members.Add(1)
	}
	// Another collector may have used a group before us, so its emptiness is checked, not assumed.
	late := target.Late || (target.Group && !s.unused(into))
	id := s.files.dir.Inode
	created, err := kernel.Register(id, late)
	if err != nil {
		return
	}
	if created && late {
		// We register our own cgroups while they are empty, so a late one has had a collector before.
		resumed := target.Late && (!target.Foreign || target.Prior != record.Usage{})
		start, ok := s.readStart(resumed, into)
		if !ok || kernel.SetStart(id, start) != nil {
			kernel.Forget(id)
			return
		}
	}
	s.tracking.kernel = kernel
}

// unused reports whether nothing has run in the cgroup yet. The charged memory cannot tell, since it
// counts the kernel's structures for child cgroups.
func (s *cgroupMemory) unused(into *buffer) bool {
	files := memoryFiles{dir: s.files.dir, v1: s.files.v1}
	return files.readStat(into) && files.stat.faults == record.Known(0) && files.stat.resident() == record.Known(0)
}

// readStart bounds what the cgroup held before it was registered by the kernel's own high-water mark.
// Before Linux 5.19, v2 has no file for it. Unless nothing has run in the cgroup yet, the hook must then read it.
func (s *cgroupMemory) readStart(resumed bool, into *buffer) (start peak.Start, ok bool) {
	// The source's own files stay unread, since its first window must see the mark rise from nothing.
	files := memoryFiles{dir: s.files.dir, v1: s.files.v1}
	if !files.readStat(into) {
		return start, false
	}
	current := readCurrent(files.dir, files.v1, into)
	if marked, _ := files.readCharged(into); !marked {
		files.charged = current
		start.NoMark = valueOf(files.dir.readOnce("cpu.stat", into), "usage_usec") != record.Known(0)
	}
	start.Most, ok = files.charged.Get()
	start.Gap = resumed && (start.Most > 0 || start.NoMark)
	start.Total = min(files.stat.resident().Or(0), start.Most)
	start.Shared = min(files.stat.shmem.Or(0), start.Total)
	start.Error = min(s.host.lagBytes(), max(start.Total, current.Or(maxNumber)-start.Total))
	return start, ok
}

// bestPeak returns the tracker's peak if it can be trusted, and else the estimate, improved by
// whatever the tracker does know. The caller has just read memory.stat.
func (s *cgroupMemory) bestPeak(estimate record.Peak, p *poll) record.Peak {
	t := &s.tracking
	tracked, ok := s.readTracker(p.final)
	// A hook that never fires would pass the cross-check, since both sides read 0 once the task has ended.
	if ok && !tracked.Updated && s.files.stat.faults.Or(0) > 0 && s.files.charged.Or(maxNumber) > tracked.Before {
		ok = false
	}
	if ok && p.final && !s.crossCheck(tracked, p.buffer) {
		for memory := s; memory != nil; memory = memory.parent {
			memory.tracking.wrong.Store(true)
		}
	}
	switch {
	case t.wrong.Load() || (!ok && t.low == 0):
		return estimate
	case !ok:
		estimate.MaxRSSLowBytes = estimate.MaxRSSLowBytes.Max(record.Known(t.low))
		return estimate.Ordered()
	}
	exact := s.accept(tracked, p.usage)
	if startedTooLate(tracked, s.host) {
		return withEstimatedPast(exact, estimate, tracked.Before, tracked.MarkFromHook)
	}
	return exact
}

// withEstimatedPast allows for a peak before the tracking began, where only the estimate can see. Until
// then the cgroup had been charged at most mostBefore, if the kernel's mark was read from a file or by the hook.
func withEstimatedPast(tracked, estimate record.Peak, mostBefore int64, markFromHook bool) record.Peak {
	both := record.Peak{MaxRSSSource: record.Estimate}
	past := estimate.MaxRSSBytes
	if estimate.MaxRSSHighBytes.Known() || markFromHook {
		past = past.Min(record.Known(mostBefore))
		both.MaxRSSHighBytes = tracked.MaxRSSHighBytes.Min(estimate.MaxRSSHighBytes)
	}
	both.MaxRSSLowBytes = tracked.MaxRSSLowBytes.Max(estimate.MaxRSSLowBytes)
	both.MaxRSSBytes = tracked.MaxRSSBytes.Max(past).Min(both.MaxRSSHighBytes)
	return both.Ordered()
}

// startedTooLate reports whether the cgroup's past leaves its peak in doubt. The kernel charges a whole batch for
// a process's first page, which is 4 MiB where pages have 64 KiB. Two such batches are no reason for doubt.
func startedTooLate(tracked peak.Snapshot, h *host) bool {
	return tracked.Gap || tracked.Unseen > max(negligible(tracked.Peak), 2*h.chargeBatchBytes())
}

// peakFromTrackerAlone returns an exact peak without opening a file, if there is one.
func (s *cgroupMemory) peakFromTrackerAlone(usage *record.Usage) (record.Peak, bool) {
	tracked, ok := s.readTracker(true)
	if !ok || !tracked.Updated || s.tracking.wrong.Load() || startedTooLate(tracked, s.host) {
		return record.Peak{}, false
	}
	return s.accept(tracked, usage), true
}

// takeUncheckedPeak takes the tracker's peak for a cgroup whose files can no longer be read. Nothing
// can confirm that peak, so it counts as an estimate with no upper bound.
func (s *cgroupMemory) takeUncheckedPeak(usage *record.Usage) {
	tracked, ok := s.readTracker(true)
	if !ok || !tracked.Updated || s.tracking.wrong.Load() {
		return
	}
	last := s.accept(tracked, usage)
	if usage.MaxRSSSource == record.Estimate {
		last.MaxRSSBytes = last.MaxRSSBytes.Max(usage.MaxRSSBytes)
		last.MaxRSSLowBytes = last.MaxRSSLowBytes.Max(usage.MaxRSSLowBytes)
	}
	last.MaxRSSHighBytes, last.MaxRSSSource = record.Int{}, record.Estimate
	usage.Peak = last
}

// readTracker reads the cgroup's entry. With all, it adds what the CPUs have not published yet.
func (s *cgroupMemory) readTracker(all bool) (peak.Snapshot, bool) {
	switch kernel := s.tracking.kernel; {
	case kernel == nil:
		return peak.Snapshot{}, false
	case all:
		return kernel.ReadAll(s.files.dir.Inode)
	default:
		return kernel.Read(s.files.dir.Inode)
	}
}

// accept returns the tracker's peak as an exact one, and takes in its other figures.
func (s *cgroupMemory) accept(tracked peak.Snapshot, usage *record.Usage) record.Peak {
	s.tracking.low, s.tracking.needed = tracked.Low, tracked.Needed
	s.files.swapped = s.files.swapped || tracked.Swapped
	usage.MaxSharedBytes = usage.MaxSharedBytes.Max(record.Known(tracked.SharedPeak))
	// A sample of memory.stat can include pages that a CPU has not published to the tracker yet.
	sampled := min(s.estimator.largest.Or(0), tracked.High)
	return record.Peak{
		MaxRSSBytes:     record.Known(max(tracked.Peak, sampled)),
		MaxRSSLowBytes:  record.Known(tracked.Low),
		MaxRSSHighBytes: record.Known(tracked.High),
		MaxRSSSource:    record.Exact,
	}
}

// crossCheck reports whether the tracker agrees with the kernel's files. If the hook missed a change,
// the counters differ. If it stopped firing on the way, its peak is below a sample.
func (s *cgroupMemory) crossCheck(tracked peak.Snapshot, into *buffer) bool {
	stat := &s.files.stat
	// Before Linux 5.13, each cgroup below this one has a lag of its own.
	lag := s.host.lagBytes() * (1 + s.tracking.members.Load())
	if tracked.High < s.estimator.largest.Or(0)-lag {
		return false
	}
	// The file may be stale while another reader flushes it, and leftover processes may still be at work.
	moving := true
	for pause := time.Millisecond; ; pause *= 2 {
		margin := tracked.Error + lag
		if abs(tracked.Total-stat.resident().Or(0)) <= margin && abs(tracked.Shared-stat.shmem.Or(0)) <= margin {
			return true
		}
		if pause > 32*time.Millisecond {
			// Counters that never stand still cannot be compared.
			charged, ok := s.files.chargedResident(into).Get()
			return moving || (ok && abs(tracked.Total-charged) <= margin)
		}
		time.Sleep(pause)
		again, ok := s.readTracker(true)
		if !ok || !s.files.readStat(into) {
			return false
		}
		moving = moving && again.Total != tracked.Total
		tracked = again
	}
}

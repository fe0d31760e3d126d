package sampler

import (
	"time"

	"github.com/acctd/acctd/record"
)

// resident measures the memory of a task that has no memory cgroup, from its processes.
type resident struct {
	now, shared record.Int
	guess, low  record.Int
	alive       mapped // at the last poll that found a process
	files       int64  // the most file pages that one process was seen to map
	swapped     bool

	hugeFaults record.Int // the host's count when the task began

	// The last measure of what the processes share.
	shares    int64
	then      mapped
	nextShare time.Time
}

// size tells address spaces apart.
type size struct{ virtual, resident, peak uint64 }

// mapped is what a task's processes map of anonymous and shared memory.
type mapped struct {
	sum, shared, largest int64
	faults               int64
	processes            int
}

func (r *resident) read(members []process, now time.Time, h *host) {
	all := r.readStatus(members, h)
	if all.processes > 1 {
		all.sum = max(min(all.sum, r.countOnce(members, all, now, h)), all.largest)
	}
	r.now, r.shared = record.Known(all.sum), record.Known(min(all.shared, all.sum))
	if all.processes > 0 {
		r.guess, r.alive = r.guess.Max(r.now), all
	}
}

func (r *resident) readStatus(members []process, h *host) mapped {
	var sum, shared, largest, faults int64
	sizes := make(map[int]size, len(members))
	for i := range members {
		p := &members[i]
		proc, err := h.proc(p.pid)
		if err != nil || p.ended {
			continue
		}
		status, err := proc.NewStatus()
		if err != nil || status.VmRSS == 0 {
			continue
		}
		// Between vfork and exec, a child is in its parent's address space.
		if sizes[p.pid] = (size{status.VmSize, status.VmRSS, status.VmHWM}); sizes[p.pid] == sizes[p.parent] && p.faults < 16 {
			continue
		}
		faults += p.faults + p.childFaults
		own := int64(status.RssAnon + status.RssShmem)
		sum, shared, largest = sum+own, shared+int64(status.RssShmem), max(largest, own)
		r.files, r.swapped = max(r.files, int64(status.RssFile)), r.swapped || status.VmSwap > 0
		r.low = r.low.Max(record.Known(max(int64(status.RssAnon)-h.processLagBytes(), 0)))
		r.raise(int64(status.VmHWM), known(p.faults), h)
	}
	return mapped{sum, shared, largest, faults, len(sizes)}
}

// countOnce takes from the sum what processes share, as after a fork. Measuring that holds up their
// page faults, so it is done only for what could be a new peak, and for at most 1% of the time.
func (r *resident) countOnce(members []process, all mapped, now time.Time, h *host) int64 {
	if all.sum > r.guess.Or(0) && !now.Before(r.nextShare) {
		began, shares := time.Now(), int64(0)
		for i := range members {
			if !members[i].ended {
				shares += members[i].readShare(h).Or(0)
			}
		}
		// An exit meanwhile would have raised the shares of those that were read after it.
		if after := r.readStatus(members, h); after.processes == all.processes {
			r.shares, r.then, all = shares, after, after
		}
		r.nextShare = now.Add(100 * time.Since(began))
	}
	switch {
	case all.processes == r.then.processes:
		return r.shares + all.sum - r.then.sum
	case all.sum <= r.guess.Or(0):
		return all.sum
	}
	return r.shares // a new process may be all shared pages
}

// raise takes in a process's high-water mark, less the mapped files in it. Those that were never
// seen are told by their page faults: one maps many pages of a file, but one anonymous page.
func (r *resident) raise(mark int64, faults record.Int, h *host) {
	if guess := mark - r.files; guess > r.guess.Or(-1) {
		guess, _ = r.faulted(guess, faults, h)
		r.guess = r.guess.Max(record.Known(guess))
	}
}

// faulted returns the most anonymous memory, up to limit, that so many faults can have brought in.
// Only the host counts huge faults. If it had enough to reach the limit, the result is loose.
func (r *resident) faulted(limit int64, faults record.Int, h *host) (bytes int64, loose bool) {
	small := smallPages(faults.Or(maxNumber), h)
	if small >= limit {
		return limit, false
	}
	room, huge := (limit-small)/h.hugePageBytes, int64(0)
	if before, ok := r.hugeFaults.Get(); ok && room > 0 {
		huge = max(h.hugeFaultCount(0).Or(before)-before, 0)
	}
	return small + min(huge, room)*h.hugePageBytes, huge > room
}

func smallPages(faults int64, h *host) int64 { return min(faults, maxNumber/h.pageBytes) * h.pageBytes }

// exited takes in what wait4 reported.
func (r *resident) exited(exit Exit, h *host) {
	mark, faults := exit.MaxRSSBytes, exit.MinorFaults.Add(exit.MajorFaults)
	switch {
	case exit.ownsPeak():
		r.raise(mark.Or(0), faults, h)
	case mark.Known() && faults.Known():
		// The mark may be the launcher's, so it only limits what the faults since the last poll brought in.
		// A task that passes it has reused memory, and if it was seen alive, that is the better guess.
		since, room := max(faults.Or(0)-r.alive.faults, 0), max(mark.Or(0)-r.alive.sum, 0)
		added, loose := r.faulted(room, record.Known(since), h)
		if loose || !h.alwaysHuge() {
			added = min(smallPages(since, h), room)
		}
		if added < room || r.alive.processes == 0 {
			r.guess = r.guess.Max(record.Known(r.alive.sum + added))
		}
	}
}

// peak has no upper bound: a short-lived child, or a file in tmpfs, leaves no trace in /proc.
func (r *resident) peak() record.Peak {
	if !r.guess.Known() {
		return record.Peak{}
	}
	return record.Peak{MaxRSSBytes: r.guess, MaxRSSLowBytes: r.low, MaxRSSSource: record.Procfs}
}

// ownsPeak reports whether MaxRSSBytes is surely the task's, and not its launcher's.
func (e Exit) ownsPeak() bool { return e.MaxRSSBytes.Or(0) > e.InheritedRSSBytes.Or(maxNumber) }

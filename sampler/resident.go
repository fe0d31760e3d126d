package sampler

import (
	"time"

	"github.com/acctd/acctd/record"
)

// resident measures the memory of a task that has no memory cgroup, from its processes.
type resident struct {
	now, shared record.Int
	guess, low  record.Int
	mapped      int64 // the most file pages that one process was seen to map
	swapped     bool

	hugeFaults record.Int // the host's count when the task began
	twice      int64      // what the sum over processes counted more than once, when last measured
	nextShare  time.Time
}

func (r *resident) read(members []process, now time.Time, h *host) {
	var sum, shared, largest int64
	count := 0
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
		own := int64(status.RssAnon + status.RssShmem)
		count, sum, shared, largest = count+1, sum+own, shared+int64(status.RssShmem), max(largest, own)
		r.mapped, r.swapped = max(r.mapped, int64(status.RssFile)), r.swapped || status.VmSwap > 0
		r.low = r.low.Max(record.Known(max(int64(status.RssAnon)-h.processLagBytes(), 0)))
		r.raise(int64(status.VmHWM), known(p.faults), h)
	}
	if count > 1 {
		sum = max(sum-r.countedTwice(members, sum, now, h), largest)
	} else {
		r.twice = 0
	}
	r.now, r.shared = record.Known(sum), record.Known(min(shared, sum))
	if count > 0 {
		r.guess = r.guess.Max(r.now)
	}
}

// countedTwice returns the part of sum that processes share, as after a fork. Measuring it holds up
// their page faults, so it is done only for a new peak, and for at most 1% of the time.
func (r *resident) countedTwice(members []process, sum int64, now time.Time, h *host) int64 {
	if sum <= r.guess.Or(0) || now.Before(r.nextShare) {
		return r.twice
	}
	began, shares := time.Now(), record.Known(0)
	for i := range members {
		if !members[i].ended {
			shares = shares.Add(members[i].readShare(h))
		}
	}
	r.nextShare = now.Add(100 * time.Since(began))
	if shares.Known() {
		r.twice = max(sum-shares.Or(0), 0)
	}
	return r.twice
}

// raise takes in a process's high-water mark, less the mapped files in it. Those that were never
// seen are told by their page faults: one maps many pages of a file, but one anonymous page.
func (r *resident) raise(mark int64, faults record.Int, h *host) {
	guess := mark - r.mapped
	if guess <= r.guess.Or(-1) {
		return
	}
	if faulted := faults.Or(maxNumber/h.pageBytes) * h.pageBytes; faulted < guess {
		huge := (guess - faulted) / h.hugePageBytes
		if before, ok := r.hugeFaults.Get(); ok && huge > 0 {
			huge = min(huge, h.hugeFaultCount(0).Or(maxNumber)-before)
		}
		guess = faulted + huge*h.hugePageBytes
	}
	r.guess = r.guess.Max(record.Known(guess))
}

// exited takes in what wait4 reported.
func (r *resident) exited(exit Exit, h *host) {
	if exit.ownsPeak() {
		r.raise(exit.MaxRSSBytes.Or(0), exit.faults(), h)
	} else if !r.low.Known() { // it was never seen alive
		r.guess = r.guess.Max(exit.faultedPeak(h))
	}
}

// peak has no upper bound: a short-lived child, or a file in tmpfs, leaves no trace in /proc.
func (r *resident) peak() record.Peak {
	if !r.guess.Known() {
		return record.Peak{}
	}
	return record.Peak{MaxRSSBytes: r.guess, MaxRSSLowBytes: r.low, MaxRSSSource: record.Procfs}
}

func (e Exit) faults() record.Int { return e.MinorFaults.Add(e.MajorFaults) }

// ownsPeak reports whether MaxRSSBytes is surely the task's, and not its launcher's.
func (e Exit) ownsPeak() bool { return e.MaxRSSBytes.Or(0) > e.InheritedRSSBytes.Or(maxNumber) }

// faultedPeak returns the lesser of two things that a process's peak cannot pass without huge pages.
func (e Exit) faultedPeak(h *host) record.Int {
	if !e.MaxRSSBytes.Known() || !e.faults().Known() {
		return record.Int{}
	}
	return e.MaxRSSBytes.Min(record.Known(min(e.faults().Or(0), maxNumber/h.pageBytes) * h.pageBytes))
}

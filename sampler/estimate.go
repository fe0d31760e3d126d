package sampler

import "github.com/acctd/acctd/record"

// window is the time between two polls of a memory cgroup.
type window struct {
	charged record.Int // the most that was charged at once: resident memory, page cache and kernel memory
	kernel  record.Int // the most kernel memory
	storage record.Int // the file data that the task has read or dirtied since its start
	bounded bool       // the cgroup's own high-water mark is known to cover the window
}

// estimator works out peak resident memory from high-water marks that include other things.
// docs/internals/measuring.md explains the rules.
type estimator struct {
	before         memoryStat // at the start of the window
	storage        int64      // likewise
	kernel         int64      // kernel memory in the last window
	largest        record.Int // the most resident memory that was read
	guess          record.Int // the most that explained a window
	processPeak    int64      // the largest peak of a process that has been reaped
	maybeInherited int64      // the same, among those that may be the launcher's
	windows        int
	lastBounded    bool // the last window was bounded
}

func (e *estimator) add(w window, now *memoryStat, h *host) {
	e.windows++
	e.largest = e.largest.Max(now.resident())
	if w.charged.Known() && now.resident().Known() {
		e.guess = e.guess.Max(record.Known(max(e.explain(w, now, h), 0)))
	}
	e.before = *now
	e.storage = max(e.storage, w.storage.Or(0))
	e.lastBounded = w.bounded
}

// explain returns the resident memory that best explains the window's high-water mark.
func (e *estimator) explain(w window, now *memoryStat, h *host) int64 {
	before := &e.before
	cacheBefore, cacheNow := before.cache().Or(0), now.cache().Or(0)
	cache := max(cacheBefore, cacheNow)
	kernel := w.kernel.Or(max(before.kernel.Or(0), now.kernel.Or(0)))
	if !w.kernel.Known() && now.resident().Or(0) < w.charged.Or(0)/2 {
		kernel += max(w.charged.Or(0)-cache, 0) / (h.pageBytes / 8) // page tables that have gone since
	}
	e.kernel = kernel
	user := w.charged.Or(0) - kernel
	plain := user - cache // right if the cache was at its fullest at the peak, and no fuller than we saw it
	if !now.faults.Known() {
		return plain
	}
	// What there would be if every page that was faulted in had stayed.
	touched := before.resident().Or(0) + faultedBytes(now, h) - faultedBytes(before, h) +
		max(now.shmem.Or(0)-before.shmem.Or(0), 0)
	const slack = 2 << 20

	if cacheBefore > cacheNow+slack && touched < user-cacheNow {
		plain = max(plain, touched) // the mark may be that of the old cache, and hide a later peak
	}
	if hidden, ok := e.hiddenCache(w, now, slack); ok {
		if !w.kernel.Known() {
			hidden += hidden / 32 // the buffer heads and index nodes that went with it
		}
		return max(min(touched, plain), user-cache-hidden)
	}
	// If the faults alone account for the mark, the peak came before the cache did.
	early := user - cacheBefore
	if cacheNow > cacheBefore+slack && touched >= early-slack && touched <= early+kernel+slack {
		return touched
	}
	return plain
}

// hiddenCache reports whether page cache came and went within the window, and the most that it can
// have added to the mark. Freed shared memory looks the same in a cgroup's files, but only page
// cache shows in the task's traffic with storage.
func (e *estimator) hiddenCache(w window, now *memoryStat, slack int64) (int64, bool) {
	before := &e.before
	if storage, ok := w.storage.Get(); ok {
		hidden := storage - e.storage - max(now.cache().Or(0)-before.cache().Or(0), 0)
		return hidden, hidden > slack
	}
	const spareCharges = 128
	unfaulted := now.charges.Or(0) - before.charges.Or(0) - (now.faults.Or(0) - before.faults.Or(0))
	return maxNumber, now.charges.Known() && unfaulted > spareCharges
}

// leastUnreclaimable takes off the window's mark the most that can have been cached: all file data that was moved,
// and the kernel's structures for that. What is left shows a short use of kernel memory or of reserved huge pages.
// Call it before add.
func (e *estimator) leastUnreclaimable(w window, now *memoryStat, h *host) int64 {
	if !w.charged.Known() || !w.storage.Known() {
		return 0
	}
	cache := max(now.cache().Or(0), e.before.cache().Or(0)+w.storage.Or(0)-e.storage)
	return w.charged.Or(0) - cache - cache/16 - e.before.reclaimable.Max(now.reclaimable).Or(0) - h.lagBytes()
}

// faultedBytes is the most anonymous memory that a cgroup's page faults can have brought in. On v1,
// which does not count huge faults, it can be too low.
func faultedBytes(stat *memoryStat, h *host) int64 {
	return smallPageBytes(stat.faults.Or(0), h) + min(stat.hugeFaults.Or(0), maxNumber/h.hugePageBytes)*h.hugePageBytes
}

// exited takes in the peak of a single process, which finds what a later, larger page cache hides
// from the marks.
func (e *estimator) exited(exit Exit) {
	if exit.ownsPeak() {
		e.processPeak = max(e.processPeak, exit.MaxRSSBytes.Or(0))
	} else {
		e.maybeInherited = max(e.maybeInherited, exit.MaxRSSBytes.Or(0))
	}
}

// addHugePages is for a task whose mark is missing, or is mostly page cache. Its faults say little if
// they mapped huge pages: v1 does not count those, and Linux 5.10 only 32 at a time. The host does.
func (e *estimator) addHugePages(charged record.Int, exit Exit, huge hugeFaults, h *host) {
	limit := min(charged.Or(maxNumber)-e.kernel, exit.MaxRSSBytes.Or(0))
	if limit < e.guess.Or(0)+2*h.hugePageBytes {
		return
	}
	bytes, loose := huge.mostFaultedIn(limit, e.before.faults, h)
	if bytes > faultedBytes(&e.before, h) && (exit.ownsPeak() || !loose) {
		e.guess = e.guess.Max(record.Known(bytes))
	}
}

// peak returns the estimate and its bounds.
func (e *estimator) peak(charged record.Int, h *host) record.Peak {
	if !e.largest.Known() {
		return record.Peak{}
	}
	guess, processPeak := e.guess.Max(e.largest).Or(0), e.processPeak
	if !charged.Known() && e.windows == 1 {
		processPeak = max(processPeak, e.maybeInherited) // there is nothing else to go by
	}
	// A process's peak holds its mapped files too, which take few faults and may be charged elsewhere.
	processPeak = min(processPeak, faultedBytes(&e.before, h), charged.Or(maxNumber)-e.kernel)
	if processPeak > guess+guess/50+1<<20 {
		guess = processPeak
	}
	peak := record.Peak{MaxRSSSource: record.Estimate}
	peak.MaxRSSLowBytes = record.Known(max(e.largest.Or(0)-h.lagBytes(), 0))
	if e.lastBounded {
		// The kernel raises the mark without a lock, so CPUs that race can leave it a batch short each.
		peak.MaxRSSHighBytes = record.Known(max(charged.Or(0)+h.lagBytes()/2, e.largest.Or(0)))
	}
	peak.MaxRSSBytes = record.Known(guess).Min(peak.MaxRSSHighBytes)
	return peak
}

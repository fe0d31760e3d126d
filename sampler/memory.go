package sampler

import (
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/record"
)

// memoryReader reads a memory cgroup of either version.
//
// The cgroup's own high-water mark is never reset. It is the proof of the upper bound, and it is all
// that a later collector has after a crash. Windows between polls come from a second mark: on v1 that
// of memory plus swap, and on v2, from Linux 6.12, one that is private to a descriptor.
type memoryReader struct {
	dir      *directory
	v1       bool
	foreign  bool
	windowed bool // the second mark was reset at the last poll

	statFile, peakFile, windowFile, kernelFile, oomFile file

	stat    memoryStat // the last good reading
	charged record.Int // the cgroup's own high-water mark
	swapped bool
}

func (r *memoryReader) release() {
	for _, f := range [...]*file{&r.statFile, &r.peakFile, &r.windowFile, &r.kernelFile, &r.oomFile} {
		f.release(r.dir.budget)
	}
}

// readStat reports whether it got a good reading.
func (r *memoryReader) readStat(into *buffer) bool {
	text, ok := r.dir.read(&r.statFile, "memory.stat", into)
	if !ok {
		r.dir.lost = r.dir.lost || r.statFile.missing // the controller was taken away
		return false
	}
	var stat memoryStat
	if r.v1 {
		stat = parseMemoryStatV1(text)
	} else {
		stat = parseMemoryStatV2(text)
	}
	if stat == (memoryStat{}) || stat.faults.Or(maxNumber) < r.stat.faults.Or(0) {
		r.dir.lost = true
		return false
	}
	r.stat, r.swapped = stat, r.swapped || stat.swapped
	return true
}

// readCharged reads the cgroup's own high-water mark, and reports whether it could and whether it rose.
func (r *memoryReader) readCharged(into *buffer) (ok, rose bool) {
	name := "memory.peak"
	if r.v1 {
		name = "memory.max_usage_in_bytes"
	}
	text, _ := r.dir.read(&r.peakFile, name, into)
	peak := number(text)
	rose = peak.Or(-1) > r.charged.Or(-1)
	r.charged = r.charged.Max(peak)
	return peak.Known(), rose
}

func readCurrent(dir *directory, v1 bool, into *buffer) record.Int {
	if v1 {
		return number(dir.readOnce("memory.usage_in_bytes", into))
	}
	return number(dir.readOnce("memory.current", into))
}

// chargedResident works out resident memory from the charge, which is never stale. memory.stat can be,
// by any amount and for up to 2 s, if the kernel flushed an ancestor while the cgroup was changing.
func (r *memoryReader) chargedResident(into *buffer) record.Int {
	current, ok := readCurrent(r.dir, r.v1, into).Get()
	if !ok {
		return record.Int{}
	}
	kernel := r.stat.kernel
	if r.v1 {
		kernel = number(r.dir.readOnce("memory.kmem.usage_in_bytes", into))
	}
	return record.Known(max(current-kernel.Or(0)-r.stat.cache().Or(0), 0))
}

// readWindow returns the high-water marks since the last call, as far as they can be had. With more
// to come, it starts the next window.
func (r *memoryReader) readWindow(more bool, h *host, into *buffer) (w window) {
	reset := more && !r.foreign
	switch {
	case !more && !r.windowed:
	case r.v1 && !r.foreign:
		w.charged = r.readMemoryAndSwap(reset, h, into)
	case !r.v1:
		w.charged = r.readPrivatePeak(into)
	}
	if !more || w.charged.Or(maxNumber) > r.charged.Or(-1) {
		var rose bool
		if w.bounded, rose = r.readCharged(into); rose {
			w.charged = r.charged
		}
	} else {
		w.bounded = true
	}
	if r.v1 && (reset || w.charged.Known()) {
		w.kernel, _ = r.readMark(&r.kernelFile, "memory.kmem.max_usage_in_bytes", more && r.windowed, into)
	}
	return w
}

func (r *memoryReader) readMemoryAndSwap(reset bool, h *host, into *buffer) record.Int {
	peak, wasReset := r.readMark(&r.windowFile, "memory.memsw.max_usage_in_bytes", reset, into)
	valid := r.windowed
	r.windowed = wasReset
	if peak.Or(0) > r.charged.Or(0)+h.lagBytes() && h.hasSwap() {
		var own file
		text, _ := r.dir.read(&own, "memory.max_usage_in_bytes", into)
		r.swapped = r.swapped || peak.Or(0) > number(text).Or(maxNumber)+h.lagBytes()
	}
	if !valid || r.swapped {
		return record.Int{}
	}
	return peak
}

// readPrivatePeak needs a held descriptor, since that is where the kernel keeps the mark.
func (r *memoryReader) readPrivatePeak(into *buffer) record.Int {
	valid := r.windowed && r.windowFile.held
	r.windowFile.eager = true
	peak, wasReset := r.readMark(&r.windowFile, "memory.peak", true, into)
	r.windowed = wasReset && r.windowFile.held
	if !wasReset {
		r.windowFile.release(r.dir.budget)
		r.windowFile.missing = true
	}
	if !valid {
		return record.Int{}
	}
	return peak
}

// readMark reads a high-water mark that may be missing or read-only, and can then reset it.
func (r *memoryReader) readMark(f *file, name string, reset bool, into *buffer) (peak record.Int, wasReset bool) {
	flags := unix.O_RDONLY
	if reset {
		flags = unix.O_RDWR
	}
	fd, ok := r.dir.openFile(f, name, flags)
	if !ok {
		return peak, false
	}
	text, err := pread(fd, into[:])
	if peak = number(text); reset && peak.Known() {
		_, failed := unix.Pwrite(fd, []byte("0\n"), 0)
		wasReset = failed == nil
	}
	r.dir.done(f, fd, err)
	return peak, wasReset
}

// readSwap looks for signs of swapping that memory.stat does not give.
func (r *memoryReader) readSwap(h *host, into *buffer) {
	if r.swapped || !h.hasSwap() {
		return
	}
	if r.v1 {
		// In this order, growth between the two reads cannot pass for swap.
		both := number(r.dir.readOnce("memory.memsw.max_usage_in_bytes", into))
		own := number(r.dir.readOnce("memory.max_usage_in_bytes", into))
		r.swapped = both.Or(0) > own.Or(maxNumber)+h.lagBytes()
		return
	}
	swap := number(r.dir.readOnce("memory.swap.peak", into)) // from Linux 6.5
	if !swap.Known() {
		swap = number(r.dir.readOnce("memory.swap.current", into))
	}
	r.swapped = swap.Or(0) > 0
}

// readOOMKills returns how many processes the kernel has killed. On v1 a kill counts only in the
// victim's own cgroup, so a thorough reading adds those of nested ones.
func (r *memoryReader) readOOMKills(thorough bool, into *buffer) record.Int {
	if !r.v1 {
		text, _ := r.dir.read(&r.oomFile, "memory.events", into)
		return valueOf(text, "oom_kill")
	}
	text, _ := r.dir.read(&r.oomFile, "memory.oom_control", into)
	kills := valueOf(text, "oom_kill")
	if thorough || r.dir.nested {
		r.dir.walk(func(dir int) {
			kills = sumKnown(kills, valueOf(readAt(dir, "memory.oom_control", into), "oom_kill"))
		})
	}
	return kills
}

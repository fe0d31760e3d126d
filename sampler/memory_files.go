package sampler

import (
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/record"
)

// memoryFiles reads a memory cgroup of either version.
//
// The cgroup's own high-water mark is never reset. It is the proof of the upper bound, and it is all
// that a later collector has after a crash. Windows between polls come from a second mark: on v1 that
// of memory plus swap, and on v2, from Linux 6.12, one that is private to a descriptor.
type memoryFiles struct {
	dir      *directory
	v1       bool
	foreign  bool
	windowed bool // the second mark was reset at the last poll

	statFile, peakFile, windowFile, kernelFile file

	stat    memoryStat // as last read
	charged record.Int // the cgroup's own high-water mark
	swapped bool
}

func (m *memoryFiles) release() {
	for _, f := range [...]*file{&m.statFile, &m.peakFile, &m.windowFile, &m.kernelFile} {
		f.release(m.dir.budget)
	}
}

// readStat reports whether the file could be read and made sense.
func (m *memoryFiles) readStat(into *buffer) bool {
	text, ok := m.dir.read(&m.statFile, "memory.stat", into)
	if !ok {
		m.dir.lost = m.dir.lost || m.statFile.missing // the controller was taken away
		return false
	}
	var stat memoryStat
	if m.v1 {
		stat = parseMemoryStatV1(text)
	} else {
		stat = parseMemoryStatV2(text)
	}
	if stat == (memoryStat{}) || stat.faults.Or(maxNumber) < m.stat.faults.Or(0) {
		m.dir.lost = true
		return false
	}
	m.stat = stat
	m.swapped = m.swapped || stat.swapped
	return true
}

// readCharged reads the cgroup's own high-water mark, and reports whether it could and whether it rose.
func (m *memoryFiles) readCharged(into *buffer) (ok, rose bool) {
	name := "memory.peak"
	if m.v1 {
		name = "memory.max_usage_in_bytes"
	}
	text, _ := m.dir.read(&m.peakFile, name, into)
	peak := number(text)
	rose = peak.Or(-1) > m.charged.Or(-1)
	m.charged = m.charged.Max(peak)
	return peak.Known(), rose
}

func readCurrent(dir *directory, v1 bool, into *buffer) record.Int {
	return number(dir.readOnce(currentFileName(v1), into))
}

func currentFileName(v1 bool) string {
	if v1 {
		return "memory.usage_in_bytes"
	}
	return "memory.current"
}

// chargedResident works out resident memory from the charge, which is never stale. memory.stat can be,
// by any amount and for up to 2 s, if the kernel flushed an ancestor while the cgroup was changing.
func (m *memoryFiles) chargedResident(into *buffer) record.Int {
	current, ok := readCurrent(m.dir, m.v1, into).Get()
	if !ok {
		return record.Int{}
	}
	kernel := m.stat.kernel
	if m.v1 {
		kernel = number(m.dir.readOnce("memory.kmem.usage_in_bytes", into))
	}
	return record.Known(max(current-kernel.Or(0)-m.stat.cache().Or(0), 0))
}

// readWindow returns the high-water marks since the last call, as far as they can be had. If more
// polls are to come, it starts the next window.
func (m *memoryFiles) readWindow(more bool, h *host, into *buffer) (w window) {
	reset := more && !m.foreign
	switch {
	case !more && !m.windowed:
	case m.v1 && !m.foreign:
		w.charged = m.readMemoryAndSwap(reset, h, into)
	case !m.v1:
		w.charged = m.readPrivatePeak(into)
	}
	if !more || w.charged.Or(maxNumber) > m.charged.Or(-1) {
		var rose bool
		w.bounded, rose = m.readCharged(into)
		if rose {
			w.charged = m.charged
		}
	} else {
		w.bounded = true
	}
	if m.v1 && (reset || w.charged.Known()) {
		w.kernel, _ = m.readMark(&m.kernelFile, "memory.kmem.max_usage_in_bytes", more && m.windowed, into)
	}
	return w
}

// readMemoryAndSwap reads the second mark of v1. It is unknown for the first window, and once
// anything has gone to swap.
func (m *memoryFiles) readMemoryAndSwap(reset bool, h *host, into *buffer) record.Int {
	peak, wasReset := m.readMark(&m.windowFile, "memory.memsw.max_usage_in_bytes", reset, into)
	valid := m.windowed
	m.windowed = wasReset
	if peak.Or(0) > m.charged.Or(0)+h.lagBytes() && h.hasSwap() {
		var own file
		text, _ := m.dir.read(&own, "memory.max_usage_in_bytes", into)
		m.swapped = m.swapped || peak.Or(0) > number(text).Or(maxNumber)+h.lagBytes()
	}
	if !valid || m.swapped {
		return record.Int{}
	}
	return peak
}

// readPrivatePeak reads and resets the second mark of v2. That needs a held descriptor, since the
// kernel keeps the mark there.
func (m *memoryFiles) readPrivatePeak(into *buffer) record.Int {
	valid := m.windowed && m.windowFile.held
	m.windowFile.eager = true
	peak, wasReset := m.readMark(&m.windowFile, "memory.peak", true, into)
	m.windowed = wasReset && m.windowFile.held
	if !wasReset {
		m.windowFile.release(m.dir.budget)
		m.windowFile.missing = true
	}
	if !valid {
		return record.Int{}
	}
	return peak
}

// readMark reads a high-water mark that may be missing or read-only, and can then reset it.
func (m *memoryFiles) readMark(f *file, name string, reset bool, into *buffer) (peak record.Int, wasReset bool) {
	flags := unix.O_RDONLY
	if reset {
		flags = unix.O_RDWR
	}
	fd, ok := m.dir.openFile(f, name, flags)
	if !ok {
		return peak, false
	}
	text, err := pread(fd, into[:])
	peak = number(text)
	if reset && peak.Known() {
		_, failed := unix.Pwrite(fd, []byte("0\n"), 0)
		wasReset = failed == nil
	}
	m.dir.done(f, fd, err)
	return peak, wasReset
}

// readSwap looks for signs of swapping that memory.stat does not give.
func (m *memoryFiles) readSwap(h *host, into *buffer) {
	if m.swapped || !h.hasSwap() {
		return
	}
	if m.v1 {
		// In this order, growth between the two reads cannot pass for swap.
		both := number(m.dir.readOnce("memory.memsw.max_usage_in_bytes", into))
		own := number(m.dir.readOnce("memory.max_usage_in_bytes", into))
		m.swapped = both.Or(0) > own.Or(maxNumber)+h.lagBytes()
		return
	}
	swap := number(m.dir.readOnce("memory.swap.peak", into)) // from Linux 6.5
	if !swap.Known() {
		swap = number(m.dir.readOnce("memory.swap.current", into))
	}
	m.swapped = swap.Or(0) > 0
}

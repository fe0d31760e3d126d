package sampler

import (
	"bytes"

	"github.com/acctd/acctd/record"
)

// memoryStat is memory.stat of either cgroup version, with all descendants. Sizes are in bytes.
// See https://docs.kernel.org/admin-guide/cgroup-v2.html#memory-interface-files and
// https://docs.kernel.org/admin-guide/cgroup-v1/memory.html#stat-file.
type memoryStat struct {
	anon, shmem      record.Int
	file             record.Int // page cache, with shmem
	kernel           record.Int // v2
	faults           record.Int
	majorFaults      record.Int
	hugeFaults       record.Int // v2: faults that mapped a huge page
	charges          record.Int // v1: folios charged
	reclaimable      record.Int // v2: the part of kernel that caches names and files
	sockets, hugeTLB int64      // v2; hugeTLB from Linux 6.13
	// The kernel keeps the pages that it may swap on one list, those that it may drop on another, and the rest on a third.
	anonList, fileList, unevictable int64
	swapped                         bool // something is in swap, or has been
}

// resident returns anonymous plus shared memory.
func (s *memoryStat) resident() record.Int {
	if !s.anon.Known() {
		return record.Int{}
	}
	return s.anon.AddKnown(s.shmem)
}

// cache returns the page cache without shared memory.
func (s *memoryStat) cache() record.Int {
	if !s.file.Known() {
		return record.Int{}
	}
	return record.Known(max(s.file.Or(0)-s.shmem.Or(0), 0))
}

// lazilyFreed returns the anonymous memory that is on the list of files. Pages take a moment to reach their
// list, which would raise one of these two differences and lower the other.
func (s *memoryStat) lazilyFreed() int64 {
	return min(s.resident().Or(0)-s.anonList-s.unevictable, s.fileList-s.cache().Or(0))
}

// lockedFiles returns the page cache that cannot be dropped: locked files, and those in ramfs.
func (s *memoryStat) lockedFiles() int64 {
	return max(min(s.unevictable, s.cache().Or(0)-s.fileList), 0)
}

func (s *memoryStat) addToList(key, value []byte) {
	switch string(key) {
	case "active_anon", "inactive_anon":
		s.anonList += number(value).Or(0)
	case "active_file", "inactive_file":
		s.fileList += number(value).Or(0)
	case "unevictable":
		s.unevictable = number(value).Or(0)
	}
}

func parseMemoryStatV2(text []byte) (stat memoryStat) {
	var kernelParts record.Int // before Linux 5.18 there is no total
	for key, value := range rows(text, ' ') {
		switch string(key) {
		case "anon":
			stat.anon = number(value)
		case "shmem":
			stat.shmem = number(value)
		case "file":
			stat.file = number(value)
		case "kernel":
			stat.kernel = number(value)
		case "kernel_stack", "pagetables", "percpu", "slab":
			kernelParts = kernelParts.AddKnown(number(value)).Min(record.Known(maxNumber))
		case "slab_reclaimable":
			stat.reclaimable = number(value)
		case "sock":
			stat.sockets = number(value).Or(0)
		case "hugetlb":
			stat.hugeTLB = number(value).Or(0)
		case "pgfault":
			stat.faults = number(value)
		case "pgmajfault":
			stat.majorFaults = number(value)
		case "thp_fault_alloc":
			stat.hugeFaults = number(value)
		case "swapcached", "zswapped", "zswpout", "pswpout", "swpout_zero", "thp_swpout", "workingset_refault_anon":
			stat.swapped = stat.swapped || number(value).Or(0) > 0
		default:
			stat.addToList(key, value)
		}
	}
	if !stat.kernel.Known() {
		stat.kernel = kernelParts
	}
	return stat
}

func parseMemoryStatV1(text []byte) (stat memoryStat) {
	// The first half of the file leaves out descendants.
	text = text[max(bytes.Index(text, []byte("total_")), 0):]
	for key, value := range rows(text, ' ') {
		switch string(key) {
		case "total_rss":
			stat.anon = number(value)
		case "total_shmem":
			stat.shmem = number(value)
		case "total_cache":
			stat.file = number(value)
		case "total_pgfault":
			stat.faults = number(value)
		case "total_pgmajfault":
			stat.majorFaults = number(value)
		case "total_pgpgin":
			stat.charges = number(value)
		case "total_swap", "total_swapcached", "total_workingset_refault_anon":
			stat.swapped = stat.swapped || number(value).Or(0) > 0
		default:
			stat.addToList(bytes.TrimPrefix(key, []byte("total_")), value)
		}
	}
	return stat
}

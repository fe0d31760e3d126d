package sampler

import (
	"bytes"

	"github.com/acctd/acctd/record"
)

// memoryStat is memory.stat of either cgroup version, with all descendants. Sizes are in bytes.
// See https://docs.kernel.org/admin-guide/cgroup-v2.html#memory-interface-files and
// https://docs.kernel.org/admin-guide/cgroup-v1/memory.html#stat-file.
type memoryStat struct {
	anon, shmem record.Int
	file        record.Int // page cache, with shmem
	kernel      record.Int // v2
	faults      record.Int
	majorFaults record.Int
	hugeFaults  record.Int // v2: faults that mapped a huge page
	charges     record.Int // v1: folios charged
	swapped     bool       // something is in swap, or has been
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
		case "pgfault":
			stat.faults = number(value)
		case "pgmajfault":
			stat.majorFaults = number(value)
		case "thp_fault_alloc":
			stat.hugeFaults = number(value)
		case "swapcached", "zswapped", "zswpout", "pswpout", "swpout_zero", "thp_swpout", "workingset_refault_anon":
			stat.swapped = stat.swapped || number(value).Or(0) > 0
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
		}
	}
	return stat
}

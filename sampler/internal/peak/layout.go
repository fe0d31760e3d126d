// Package peak tracks, inside the kernel, the peak of anonymous plus shared memory of memory cgroups.
//
// An eBPF program sees every change to a cgroup's NR_ANON_MAPPED and NR_SHMEM. Each CPU collects the
// changes for the cgroup that it is working for in a slot of its own, and publishes them in batches
// to the entry of that cgroup and of each registered ancestor. An entry also counts how much the
// CPUs may be holding back, which is the error of its figures. All counts are in pages.
package peak

import (
	"fmt"
	"hash/fnv"
	"unsafe"
)

// version names the meaning of the structs below. Trackers are shared only if this and their
// instructions are the same, so raise it for a change that leaves the instructions as they were.
const version = 1

const (
	maxEntries = 32768

	// A path is followed from the root, so a task may nest cgroups as deep as it likes. A registered
	// cgroup beyond either limit is never updated, which its final poll notices.
	maxDepth  = 32
	maxLevels = 8 // registered cgroups on one path

	// A CPU may hold back fullBatch pages, as the kernel's own charging does. Once the CPUs of one task
	// together hold slackBudget pages plus 1/256 of its memory, further ones get smallBatch, so that
	// a small task that wanders over a large machine keeps a small error.
	fullBatch   = 64
	smallBatch  = 16
	slackBudget = 2 * fullBatch
	slackShift  = 8
)

// counter is a count and its maximum. Peak is never below the maximum, and Seen never above it; they
// differ only after CPUs have raced.
type counter struct{ Now, Peak, Seen int64 }

// entry is the state of one registered cgroup, descendants included. Its key is the cgroup's id.
type entry struct {
	Total      counter
	Shared     counter
	Slack      counter // the sum of the allowances of the slots that publish here
	Registered uint64  // the epoch of registration; slots claimed before it belong to an earlier entry
	Late       uint64  // nonzero if the cgroup may have held memory at registration
	Swapped    uint64  // nonzero once a page has entered the swap cache
}

// slack returns how far an entry's figures may be from the truth: an allowance for what each CPU holds
// back, and half of one for what it has published in advance.
func (e *entry) slack() int64 { return e.Slack.Peak * 3 / 2 }

// startKey marks the key of the entry that holds a late cgroup's Start. It is a second entry because
// writing to the first would lose the counts that arrive meanwhile.
const startKey = 1 << 63

type startEntry struct {
	Start
	_ [unsafe.Sizeof(entry{}) - unsafe.Sizeof(Start{})]byte
}

// header is the start of the slots map, the memory that the program and all collectors map.
// Page faults only read it.
type header struct {
	Epoch  uint64 // changes with the set of entries, which makes each CPU look its cgroup up again
	Tested uint64 // one plus the hook's index, once the tracker may be joined
	_      [14]uint64
}

// batch is what a CPU has not published yet.
type batch struct {
	Pending int64
	Highest int64 // the highest Pending since the last publication
}

// slot is one CPU's part of the slots map. A page fault touches only its first cache line.
type slot struct {
	Serial    uint64 // of the memory cgroup that has the slot; unlike its address, never reused
	Epoch     uint64
	Levels    uint64 // the number of IDs; 0 for a cgroup that is none of ours
	Allowance int64  // how many pages the CPU may hold back before it must publish
	Total     batch
	Shared    batch
	IDs       [maxLevels]uint64 // the registered cgroups on its path, from the top down
	// Advance is published on top of Total. A CPU that stops in the middle of a rise or a fall holds back
	// half an allowance on average, which on 128 CPUs would add up to 16 MiB. With that half published
	// in advance, their errors cancel out.
	Advance int64
	_       [15]uint64
}

const (
	headerSize = int(unsafe.Sizeof(header{}))
	slotSize   = int(unsafe.Sizeof(slot{}))
)

// layoutName returns the name under which a tracker is found. It fits the kernel's 15 characters.
func layoutName(o Options) (string, error) {
	sum := fnv.New64a()
	fmt.Fprintln(sum, version, o.Capacity, o.Hook, o.NoCompareSwap, o.Namespace)
	for _, h := range hooks() {
		for _, ins := range assemble(kernel{}, h, 1, true) {
			_, _ = sum.Write([]byte(ins.Reference()))
			if _, err := ins.Marshal(sum, nativeOrder()); err != nil {
				return "", err
			}
		}
	}
	return fmt.Sprintf("%s%09x", namePrefix, sum.Sum64()>>28), nil
}

const namePrefix = "acctd_"

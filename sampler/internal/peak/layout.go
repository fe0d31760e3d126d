// Package peak is the tracker: eBPF programs that follow memory and processes inside the kernel, and the means
// by which all collectors of a host share them. The programs are in the folder bpf.
//
// One program sees every change to a cgroup's anonymous and shared memory. Each CPU collects the changes in a
// slot of its own, and publishes them in batches to the entry of that cgroup and of each registered ancestor.
// An entry also counts how much the CPUs may be holding back, which is the error of its figures.
//
// In a watched cgroup, further programs follow each process, and count for its rank and its program too.
package peak

import (
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"unsafe"

	"github.com/acctd/acctd/internal/base/launchers"
)

// bpf/state.h explains these.
type (
	counter = bpfCounter
	entry   = bpfEntry
	batch   = bpfBatch
	slot    = bpfSlot
	header  = bpfHeader
)

const (
	maxEntries = 32768
	maxLevels  = uint32(bpfSizeMAX_LEVELS)
	fullBatch  = int64(bpfSizeFULL_BATCH)
)

// slack returns how far an entry's figures may be from the truth: an allowance for what each CPU holds
// back, and half of one for what it has published in advance.
func slack(e *entry) int64 { return e.Slack.Peak * 3 / 2 }

// startKey marks the key of the entry that holds a late cgroup's Start. It is a second entry because
// writing to the first would lose the counts that arrive meanwhile.
const startKey = 1 << 63

type startEntry struct {
	Start
	_ [unsafe.Sizeof(entry{}) - unsafe.Sizeof(Start{})]byte
}

// The maps that a collector uses, in the order of the header's list.
const (
	slotsMap = iota
	entriesMap
	tasksMap
	ranksMap
	programsMap
	namesMap
	mapCount
)

func mapNames() [mapCount]string {
	return [...]string{bpfMapSlots, bpfMapEntries, bpfMapTasks, bpfMapRanks, bpfMapPrograms, bpfMapNames}
}

// headerMap holds the programs' variables, of which the header is the only one.
const headerMap = ".bss"

// processPrograms returns the programs that find ranks, in the order of the header's list of links. Those that
// end a thread's entry are attached before those that make one. The iterator comes first.
func processPrograms() []string {
	return []string{bpfProgOnEachThread, bpfProgOnFree, bpfProgOnExit, bpfProgOnFork, bpfProgOnExec}
}

// layoutName returns the name under which a tracker is found. It fits the kernel's 15 characters. Only builds
// with the same programs and the same launchers share one.
func layoutName(o Options) string {
	sum := fnv.New64a()
	fmt.Fprintln(sum, o.Capacity, o.Hook, o.NoCompareSwap, o.NoProcesses, o.Namespace, launchers.NewTable())
	fmt.Fprintln(sum, crc32.ChecksumIEEE(_BpfBytes))
	return fmt.Sprintf("%s%09x", namePrefix, sum.Sum64()>>28)
}

const namePrefix = "acctd_"

package advice

import (
	"math/bits"
	"slices"

	"github.com/acctd/acctd/internal/analysis/diagnosis"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// Memory is the memory per node that covers the fullest node of every attempt.
type Memory struct {
	Bytes   int64       // in whole MiB
	Fullest *record.Job // the node and attempt with the highest peak
	Basis   Basis
	// With the basis WideEstimate, the peak may have been as high as HighBytes, and SafeBytes covers that.
	HighBytes, SafeBytes int64
	Caveat               Caveat
}

// Basis says how well the peak that was seen shows what the run needed.
type Basis int

// The bases.
const (
	KnownPeak    Basis = iota // the request covers the peak and its upper bound
	WideEstimate              // the peak is an estimate, and its upper bound is above the request
	NoUpperBound              // the peak is only a minimum
	Swapped                   // some memory was in swap, so the need is higher than the peak
	OOMKilled                 // the limit cut the peak short, so the need is higher
)

// Caveat says why another run may need more than this one did.
type Caveat int

// The caveats.
const (
	NoCaveat     Caveat = iota
	StillRunning        // the peak may be yet to come
	Incomplete          // the job ended early, for another reason than memory
	StillGrowing        // memory rose up to the end, so a longer run needs more
)

func memoryFor(job *jobview.Job, steps []diagnosis.Step) *Memory {
	var nodes []record.Job
	for i := range job.Earlier {
		nodes = append(nodes, job.Earlier[i].Nodes...)
	}
	nodes = append(nodes, job.Last.Nodes...)
	fullest := jobview.FullestNode(nodes)
	if fullest == nil {
		return nil
	}
	advice := &Memory{Bytes: withHeadroom(fullest.MaxRSSBytes.Or(0)), Fullest: fullest}
	for _, node := range nodes {
		// How much more such a node needed is unknown, so the next try is half as much again.
		if hadOOMKill(node) || swapped(node) {
			advice.Bytes = max(advice.Bytes, roundUp(node.MaxRSSBytes.Max(node.MemLimitBytes).Or(0)/2*3))
		}
	}
	high, bounded := upperBound(nodes).Get()
	switch {
	case slices.ContainsFunc(nodes, hadOOMKill):
		advice.Basis = OOMKilled
	case slices.ContainsFunc(nodes, swapped):
		advice.Basis = Swapped
	case !bounded:
		advice.Basis = NoUpperBound
	case high > advice.Bytes:
		advice.Basis = WideEstimate
		advice.HighBytes, advice.SafeBytes = high, withHeadroom(high)
	}
	growing := slices.ContainsFunc(steps, func(step diagnosis.Step) bool { return step.Growth != nil })
	switch state := job.Last.State; {
	case !state.Final():
		advice.Caveat = StillRunning
	case state != record.Completed && state != record.OutOfMemory:
		advice.Caveat = Incomplete
	case growing && advice.Basis != OOMKilled:
		advice.Caveat = StillGrowing
	}
	return advice
}

func hadOOMKill(node record.Job) bool {
	return node.OOMKills.Or(0) > 0 || node.State == record.OutOfMemory
}

func swapped(node record.Job) bool { return node.Flags.Has(record.Swapped) }

// upperBound returns the most that any node may have held. It is unknown if one node has no bound, or
// was not measured to the end.
func upperBound(nodes []record.Job) record.Int {
	highest := record.Known(0)
	for i := range nodes {
		high := nodes[i].MaxRSSHighBytes
		if !nodes[i].IsEstimate() {
			high = high.Max(nodes[i].MaxRSSBytes)
		}
		if !high.Known() || nodes[i].Flags.MissedEnd() {
			return record.Int{}
		}
		highest = highest.Max(high)
	}
	return highest
}

// withHeadroom returns the request that covers a peak. A limit also has to hold page tables, other
// kernel memory and some page cache, and no two runs are quite alike.
func withHeadroom(peak int64) int64 { return roundUp(peak + peak/10 + 14*units.MiB) }

// roundUp rounds up to whole MiB, and by at most a sixteenth to a number that is easy to type.
func roundUp(bytes int64) int64 {
	multiple := max(units.MiB, int64(1)<<bits.Len64(uint64(bytes))>>5)
	return (bytes + multiple - 1) / multiple * multiple
}

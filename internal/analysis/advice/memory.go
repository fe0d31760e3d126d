package advice

import (
	"math/bits"
	"slices"

	"github.com/acctd/acctd/internal/analysis/diagnosis"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// Memory is the memory per node that covers the neediest node of every attempt.
type Memory struct {
	Bytes   int64       // in whole MiB
	Fullest *record.Job // the node and attempt that needed the most
	Parts   Parts       // of that need
	Basis   Basis
	// With the basis WideEstimate, the peak may have been as high as HighBytes, and SafeBytes covers that.
	HighBytes, SafeBytes int64
	Caveat               Caveat

	// PlainBytes would do but for the runtime and the steps' own requests below.
	PlainBytes int64
	Runtime    *Runtime    // nil unless one has raised the advice
	Steps      []StepLimit // that have a limit of their own which matters
	// TogetherBytes covers the tasks or ranks of a node if their peaks all came at once. It is 0 if Bytes does.
	TogetherBytes int64
	OnlyMaxRSS    bool // the records do not say what else a limit had to cover
	LazyFree      bool
	// WrittenBytes is the most that a node wrote, of those whose writes would not fit in the headroom. Else it is 0.
	WrittenBytes int64
}

// Parts is what a need was made of. The first two are peaks of their own, which may have come at different times.
type Parts struct{ Resident, Mapped, Other int64 }

// Basis says how well the peak that was seen shows what the run needed.
type Basis int

// The bases.
const (
	KnownPeak    Basis = iota // the request covers the peak and its upper bound
	WideEstimate              // the peak is an estimate, and its upper bound is above the request
	NoUpperBound              // the peak is only a minimum
	Squeezed                  // mapped files did not fit in the limit, so the need is higher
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
	var nodes []*record.Job
	advice := &Memory{}
	for _, attempt := range job.Attempts() {
		for i := range attempt.Nodes {
			node := &attempt.Nodes[i]
			nodes = append(nodes, node)
			advice.add(attempt, node)
		}
	}
	if advice.Fullest == nil {
		return nil
	}
	advice.Parts = partsOf(&advice.Fullest.Usage)
	advice.PlainBytes = advice.Bytes
	advice.coverRuntimes(&job.Last)
	advice.coverSteps(&job.Last)
	if together := withHeadroom(peaksTogether(&job.Last)); together > advice.Bytes+advice.Bytes/4 {
		advice.TogetherBytes = together
	}
	for _, node := range nodes {
		if written := node.WriteBytes.Or(0); written > advice.Bytes-jobview.NeededBytes(&node.Usage).Or(0) {
			advice.WrittenBytes = max(advice.WrittenBytes, written)
		}
	}
	high, bounded := upperBound(nodes).Get()
	switch {
	case slices.ContainsFunc(nodes, hadOOMKill):
		advice.Basis = OOMKilled
	case slices.ContainsFunc(nodes, swapped):
		advice.Basis = Swapped
	case slices.ContainsFunc(nodes, squeezed):
		advice.Basis = Squeezed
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

// add raises the advice to cover one node of an attempt.
func (m *Memory) add(attempt *jobview.Attempt, node *record.Job) {
	needed, known := jobview.NeededBytes(&node.Usage).Get()
	if !known {
		return
	}
	if m.Fullest == nil || needed > jobview.NeededBytes(&m.Fullest.Usage).Or(0) {
		m.Fullest = node
	}
	m.Bytes = max(m.Bytes, nodeBytes(attempt, node))
	m.OnlyMaxRSS = m.OnlyMaxRSS || !node.MaxNeededBytes.Known()
	m.LazyFree = m.LazyFree || node.Flags.Has(record.LazyFree)
}

// nodeBytes returns the request that covers one node.
func nodeBytes(attempt *jobview.Attempt, node *record.Job) int64 {
	needed := jobview.NeededBytes(&node.Usage)
	if (hadOOMKill(node) && !onlyStepsRanOut(attempt, node)) || swapped(node) || squeezed(node) {
		return max(withHeadroom(needed.Or(0)), nextTry(node.MaxRSSBytes.Max(node.MemLimitBytes).Or(0)))
	}
	return withHeadroom(needed.Or(0))
}

// nextTry is for a limit that was too low. By how much is unknown, so it adds half.
func nextTry(limit int64) int64 { return roundUp(limit / 2 * 3) }

func partsOf(usage *record.Usage) Parts {
	needed := jobview.NeededBytes(usage).Or(0)
	parts := Parts{Resident: usage.MaxRSSBytes.Or(0), Mapped: min(usage.MaxMappedBytes.Or(0), needed)}
	parts.Other = max(needed-parts.Resident-parts.Mapped, 0)
	return parts
}

// peaksTogether returns the largest sum of the peaks of one step's or launch's ranks on one node.
func peaksTogether(attempt *jobview.Attempt) (most int64) {
	for _, step := range attempt.StepsAndLaunches() {
		if len(step.Ranks) < 2 {
			continue
		}
		byNode := map[string]int64{}
		var firstEnd record.Time
		for _, rank := range step.Ranks {
			firstEnd = firstEnd.Min(rank.End)
		}
		for _, rank := range step.Ranks {
			if rank.Start.Min(firstEnd) == rank.Start { // one that began later took another's place
				byNode[rank.Node] += rank.MaxRSSBytes.Or(0)
				most = max(most, byNode[rank.Node])
			}
		}
	}
	return most
}

// perCPU returns the memory for each CPU that covers every node and step, if tasks have so many CPUs.
func (m *Memory) perCPU(attempt *jobview.Attempt, perTask record.Int) int64 {
	share := func(bytes, tasks int64, had record.Int) int64 {
		cpus := had
		if perTask.Known() {
			cpus = record.Known(tasks * perTask.Or(0))
		}
		return divideUp(bytes, max(cpus.Or(1), 1))
	}
	var most int64
	for i := range attempt.Nodes {
		node := &attempt.Nodes[i]
		bytes := nodeBytes(attempt, node)
		if node.Node == m.Fullest.Node {
			bytes = m.Bytes
		}
		most = max(most, share(bytes, tasksOnNode(attempt, node.CPUs), node.CPUs))
	}
	// A step has the memory of its own CPUs alone.
	for i := range attempt.Rows {
		if row := &attempt.Rows[i]; !isScript(row.Step) && row.Step != record.ExternStep && !hasOwnLimit(attempt, row) {
			most = max(most, share(stepBytes(row), int64(row.Tasks), row.CPUs))
		}
	}
	return roundUp(most)
}

func hadOOMKill(node *record.Job) bool {
	return node.OOMKills.Or(0) > 0 || node.State == record.OutOfMemory
}

func swapped(node *record.Job) bool { return node.Flags.Has(record.Swapped) }

// squeezed reports whether the node's mapped files filled its limit, and were read again and again.
func squeezed(node *record.Job) bool {
	const readAheadBytes = 128 << 10
	limit, mapped := node.MemLimitBytes.Or(0), node.MaxMappedBytes.Or(0)
	return limit > 0 && node.MaxNeededBytes.Or(0) >= limit/4*3 && node.MajorFaults.Or(0) > 2*max(mapped, 16*units.MiB)/readAheadBytes
}

// upperBound returns the most that any node may have held. It is unknown if one node has no bound, or
// was not measured to the end.
func upperBound(nodes []*record.Job) record.Int {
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

// withHeadroom returns the request that covers a peak. A limit also has to hold the file data
// that is on its way to or from the disk, and no two runs are quite alike.
func withHeadroom(peak int64) int64 { return roundUp(peak + peak/10 + 14*units.MiB) }

// roundUp rounds up to whole MiB, and by at most a sixteenth to a number that is easy to type.
func roundUp(bytes int64) int64 {
	multiple := max(units.MiB, int64(1)<<bits.Len64(uint64(bytes))>>5)
	return (bytes + multiple - 1) / multiple * multiple
}

func roundUpToMiB(bytes int64) int64 { return divideUp(bytes, units.MiB) * units.MiB }

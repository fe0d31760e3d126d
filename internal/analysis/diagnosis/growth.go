package diagnosis

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// Growth is memory that rose steadily up to the last sample. Where it did so on several nodes, this is
// the one that would reach its limit first.
type Growth struct {
	Node       string
	Ranks      []int64 // the numbers of those that grew
	BytesPerMS float64 // of these ranks together
	LimitBytes int64   // 0 if the node has no limit
	// UntilLimitMS is how long the node takes from its last sample to its limit. Without one it is infinite.
	UntilLimitMS float64
	// PastTimeLimit says that the step would reach its time limit before its memory limit.
	PastTimeLimit bool
	// OnNodeWithKill says that memory has run out on the node already, so that a forecast has no use.
	OnNodeWithKill bool

	lastBytes int64 // what all ranks on the node held at the end
}

// growthFinder takes the memory of one rank after another, and then finds the node that is most at risk.
type growthFinder struct {
	step    *jobview.Step
	live    bool
	lastEnd map[string]record.Time // by node
	nodes   map[string]*Growth
}

func newGrowthFinder(step *jobview.Step) *growthFinder {
	f := &growthFinder{step: step, live: step.Live(), lastEnd: map[string]record.Time{}, nodes: map[string]*Growth{}}
	for _, rank := range step.Ranks {
		f.lastEnd[rank.Node] = f.lastEnd[rank.Node].Max(rank.End)
	}
	return f
}

func (f *growthFinder) add(rank *outlier.Rank, memory []memoryAt) {
	if len(memory) == 0 || !f.lastsToTheEnd(rank) {
		return
	}
	growth := f.nodes[rank.Node]
	if growth == nil {
		growth = &Growth{Node: rank.Node}
		f.nodes[rank.Node] = growth
	}
	growth.lastBytes += memory[len(memory)-1].bytes
	if rate := steadyRate(memory); rate > 0 {
		growth.Ranks = append(growth.Ranks, rank.Number)
		growth.BytesPerMS += rate
	}
}

// lastsToTheEnd reports whether the rank's last sample counts towards what its node holds at the end.
// It does not if the rank was killed, or ended well before the others on its node.
func (f *growthFinder) lastsToTheEnd(rank *outlier.Rank) bool {
	if !rank.State.Final() {
		return true
	}
	end := millis(f.lastEnd[rank.Node])
	early := end-millis(rank.End) > (end-millis(f.step.Start))/4
	return !f.live && !early && rank.State != record.OutOfMemory
}

func (f *growthFinder) result(job *jobview.Job) *Growth {
	for i := range f.step.Rows {
		if growth := f.nodes[f.step.Rows[i].Node]; growth != nil {
			growth.LimitBytes = f.step.Rows[i].MemLimitBytes.Or(0)
		}
	}
	var growing []*Growth
	for _, node := range slices.Sorted(maps.Keys(f.nodes)) {
		growth := f.nodes[node]
		if growth.BytesPerMS == 0 {
			continue
		}
		growth.UntilLimitMS = math.Inf(1)
		if growth.LimitBytes != 0 {
			growth.UntilLimitMS = max(float64(growth.LimitBytes-growth.lastBytes), 0) / growth.BytesPerMS
		}
		growing = append(growing, growth)
	}
	if len(growing) == 0 {
		return nil
	}
	worst := slices.MinFunc(growing, func(a, b *Growth) int {
		return cmp.Or(cmp.Compare(a.UntilLimitMS, b.UntilLimitMS), cmp.Compare(b.BytesPerMS, a.BytesPerMS))
	})
	fullAtMS := float64(job.ElapsedMS(f.step.Outcome).Or(0)) + worst.UntilLimitMS
	timeLimitMS := f.step.Rows[0].TimeLimitMS.Or(0)
	worst.PastTimeLimit = timeLimitMS > 0 && fullAtMS > float64(timeLimitMS)
	return worst
}

// steadyRate returns the bytes per ms by which memory rose throughout the last half or quarter of
// the history, or 0. It follows the lowest value in each of four periods, so neither one jump nor
// memory that comes and goes is growth.
func steadyRate(memory []memoryAt) float64 {
	const periods, leastSamples = 4, 6
	last := memory[len(memory)-1]
	for _, part := range []int64{2, 4} {
		from := last.ms - (last.ms-memory[0].ms)/part
		recent := memory[sort.Search(len(memory), func(i int) bool { return memory[i].ms >= from }):]
		if len(recent) < leastSamples {
			break
		}
		var lows [periods]memoryAt
		for p := range lows {
			period := recent[p*len(recent)/periods : (p+1)*len(recent)/periods]
			lows[p] = slices.MinFunc(period, func(a, b memoryAt) int { return cmp.Compare(a.bytes, b.bytes) })
		}
		total := lows[periods-1].bytes - lows[0].bytes
		span := lows[periods-1].ms - lows[0].ms
		steady := span > 0 && total >= max(4*units.MiB, last.bytes/100)
		for p := 1; p < periods; p++ {
			steady = steady && 8*(lows[p].bytes-lows[p-1].bytes) >= total
		}
		if steady {
			return float64(total) / float64(span)
		}
	}
	return 0
}

package diagnosis

import (
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/record"
)

// MemoryUse is the most that a job held on one node at one instant, and the most that one rank held.
type MemoryUse struct {
	Fullest *record.Job   // the node with the highest peak; nil if no peak is known
	Percent record.Int    // of that node's limit that it needed; unknown if it has none
	Largest *jobview.Rank // nil if no rank's peak is known
}

func memoryUse(job *jobview.Job) MemoryUse {
	use := MemoryUse{Fullest: jobview.FullestNode(job.Last.Nodes)}
	if node := use.Fullest; node != nil && node.MemLimitBytes.Or(0) > 0 {
		use.Percent = Percent(float64(jobview.NeededBytes(&node.Usage).Or(0)), float64(node.MemLimitBytes.Or(0)))
	}
	for _, step := range job.Last.StepsAndLaunches() {
		if step.HoldsRanks {
			continue
		}
		for _, rank := range step.Ranks {
			peak, known := rank.MaxRSSBytes.Get()
			if known && (use.Largest == nil || peak > use.Largest.MaxRSSBytes.Or(0)) {
				use.Largest = &jobview.Rank{Rank: rank, Step: step}
			}
		}
	}
	return use
}

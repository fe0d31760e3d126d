package sums

import (
	"slices"

	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/record"
)

const (
	// foldAt is how many final records are held before they are added up into one.
	foldAt = 256
	// maxRankRanges bounds what is kept of ranks that are scattered.
	maxRankRanges = 1024
)

// Finished is what a step keeps of the tasks that have their final record. A launcher can live for
// weeks and start millions, so once there are too many to return they are folded into their sum. It has
// no lock. Its JSON keys are part of the format of journals.
type Finished struct {
	Keep          int           `json:"-"`       // the most records that are wanted one by one
	Records       []record.Task `json:"records"` // the first may be the sum of many
	Count         int           `json:"count"`
	Counters      record.Sample `json:"counters"`                 // the sums of their counters
	OutsideCgroup bool          `json:"outside_cgroup,omitempty"` // some used memory that the step's cgroup did not see
	Ranks         runs.Ranks    `json:"ranks"`
}

// Add takes in a task's final record, and whether the task had a cgroup of its own.
func (f *Finished) Add(final record.Task, hadCgroup bool) {
	if f.Count >= f.Keep && len(f.Records) >= foldAt {
		f.Fold()
	}
	f.Records = append(f.Records, final)
	f.Count++
	addCounters(&f.Counters, &final.Usage)
	f.OutsideCgroup = f.OutsideCgroup || (!hadCgroup && final.MaxRSSBytes.Known())
	f.Ranks.Add(final.Rank)
	f.Ranks.Coarsen(maxRankRanges)
}

// Fold replaces the records by their sum.
func (f *Finished) Fold() {
	if len(f.Records) > 1 {
		sum := Tasks(f.Records)
		f.Records = []record.Task{{StepKey: sum.StepKey, Request: sum.Request, Outcome: sum.Outcome, Usage: sum.Usage}}
	}
}

// Sorted returns all the records in the order of listings, or nil if some were folded or there are too many.
func (f *Finished) Sorted() []record.Task {
	if f.Count > f.Keep || f.Count > len(f.Records) {
		return nil
	}
	slices.SortFunc(f.Records, func(a, b record.Task) int { return a.Compare(&b) })
	return f.Records
}

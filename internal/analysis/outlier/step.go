// Package outlier finds the ranks of a step that differ from the rest, and says since when:
// records in, findings out.
package outlier

import (
	"context"
	"iter"

	"github.com/acctd/acctd/record"
)

// Histories is the part of a store that holds samples.
type Histories interface {
	History(context.Context, record.Query) iter.Seq2[record.History, error]
}

// Key names one step on all its nodes.
type Key struct {
	record.JobKey
	Step string `json:"step"`
}

// Rank is what the statistics keep of a task.
type Rank struct {
	ID     string
	Number int64
	Node   string
	record.Outcome
	record.Usage
}

// Killed reports whether the kernel killed a process of this rank for want of memory.
func (r *Rank) Killed() bool {
	return r.OOMKills.Or(0) > 0 || r.FirstOOMAt.Known() || r.State == record.OutOfMemory
}

// Step is the ranks of one step on all its nodes. A launcher such as mpirun is not among them.
type Step struct {
	Key
	Name  string
	Start record.Time
	Ranks []*Rank // in the order of their numbers

	nodes map[string][]int // indexes into Ranks
	// readings holds the figures of each metric by index into Ranks, once they are settled.
	readings [metricCount][]reading
	// screened is set if the readings are rows of different ages, and the history has the last word.
	screened bool
}

// Steps groups tasks, which must be in the order of [record.Task.Compare], by step.
func Steps(tasks iter.Seq2[record.Task, error]) iter.Seq2[*Step, error] {
	return func(yield func(*Step, error) bool) {
		var step *Step
		for task, err := range tasks {
			if err != nil {
				yield(nil, err)
				return
			}
			if key := (Key{task.JobKey, task.Step}); step == nil || step.Key != key {
				if step != nil && !yield(step, nil) {
					return
				}
				step = &Step{Key: key}
			}
			step.Add(&task)
		}
		if step != nil {
			yield(step, nil)
		}
	}
}

// Add takes in the next task of the step.
func (s *Step) Add(task *record.Task) {
	s.Start = s.Start.Min(task.Start)
	number, isRank := task.Rank.Get()
	if s.Name == "" || (isRank && len(s.Ranks) == 0) {
		s.Name = task.Name
	}
	if !isRank {
		return
	}
	if s.nodes == nil {
		s.nodes = map[string][]int{}
	}
	s.nodes[task.Node] = append(s.nodes[task.Node], len(s.Ranks))
	s.Ranks = append(s.Ranks, &Rank{task.ID, number, task.Node, task.Outcome, task.Usage})
}

// Nodes returns the number of nodes that the ranks are on.
func (s *Step) Nodes() int { return len(s.nodes) }

// Live reports whether any rank is still running.
func (s *Step) Live() bool {
	for _, rank := range s.Ranks {
		if !rank.State.Final() {
			return true
		}
	}
	return false
}

// EachHistory calls visit with the index and the samples of each rank that has any.
func (s *Step) EachHistory(ctx context.Context, from Histories, visit func(index int, samples []record.Sample)) error {
	indexes := make(map[string]int, len(s.Ranks))
	for i, rank := range s.Ranks {
		indexes[rank.ID] = i
	}
	return s.historiesOf(ctx, from, indexes, visit)
}

// maxNamedRanks is the most ranks that a query names; for more it reads them all.
const maxNamedRanks = 500

// historiesOf is EachHistory for the ranks whose indexes are given by id.
func (s *Step) historiesOf(ctx context.Context, from Histories, indexes map[string]int, visit func(int, []record.Sample)) error {
	// The step may belong to an older run of its job id; the ids tell the runs apart.
	query := record.Query{Jobs: []record.Selector{record.Selector(s.Job + "." + s.Step)}, Duplicates: true, UIDs: []uint32{s.UID}, Since: s.Start}
	if len(indexes) <= maxNamedRanks {
		for _, i := range indexes {
			query.Ranks = append(query.Ranks, s.Ranks[i].Number)
		}
	}
	for history, err := range from.History(ctx, query) {
		if err != nil {
			return err
		}
		if i, ours := indexes[history.ID]; ours && len(history.Samples) > 0 {
			visit(i, withoutExit(history.Samples, s.Ranks[i].End))
		}
	}
	return nil
}

// withoutExit makes the memory unknown in the samples that caught a task as it exited or after.
// That it then held next to nothing is no change in its behaviour.
func withoutExit(samples []record.Sample, end record.Time) []record.Sample {
	const exitMS = 1000
	var before int64
	for i := max(len(samples)-3, 0); end.Known() && i < len(samples); i++ {
		held := samples[i].RSSBytes.Or(0)
		if millis(samples[i].At) > millis(end)-exitMS && (held == 0 || held < before/4*3) {
			samples[i].RSSBytes = record.Int{}
		}
		before = max(before, held)
	}
	return samples
}

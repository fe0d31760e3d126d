// Package outlier finds the ranks of a step that differ from the rest, and the time since which they do.
//
// [Step.Find] reads each metric of metrics.go from the records (reading.go), brings running ranks to
// one age (live.go), compares the ranks (compare.go, fence.go), and then confirms and dates the
// findings by the history (since.go).
package outlier

import (
	"iter"

	"github.com/acctd/acctd/record"
)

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

// Killed reports whether the kernel killed a process of this rank for lack of memory.
func (r *Rank) Killed() bool {
	return r.OOMKills.Or(0) > 0 || r.FirstOOMAt.Known() || r.State == record.OutOfMemory
}

// Step is the ranks of one step on all its nodes. A launcher such as mpirun is not among them.
type Step struct {
	Key
	Name  string
	Start record.Time
	Ranks []*Rank // in the order of their numbers

	nodes   map[string][]int // indexes into Ranks
	columns []column         // the readings that Find compared
	// unaligned is set if the readings come from rows of different ages. A finding then counts only
	// if the history confirms it.
	unaligned bool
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

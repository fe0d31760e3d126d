// Package outlier finds the ranks of a step that differ from the rest, and the time since which they do.
//
// [Step.Find] reads each metric of metrics.go from the records (reading.go), brings running ranks to
// one age (live.go), compares the ranks (compare.go, fence.go, gross.go), and confirms and dates the
// findings by the history (since.go). It then looks at each rank by itself (trouble.go, hang.go), which also
// gives the findings their causes (cause.go).
package outlier

import (
	"iter"

	"github.com/acctd/acctd/record"
)

// Key names one step on all its nodes, or one launch of ranks that were found inside tasks.
type Key struct {
	record.JobKey
	Step   string `json:"step"`             // for a launch, the step of its lowest rank
	Launch string `json:"launch,omitempty"` // empty if the ranks are tasks
}

// Rank is what the statistics keep of a task or found rank.
type Rank struct {
	ID     string
	Number int64
	Step   string
	Node   string
	Within string // the id of the task that holds it, if it is none itself
	record.Outcome
	record.Usage
}

// Killed reports whether the kernel killed a process of this rank for lack of memory.
func (r *Rank) Killed() bool {
	return r.OOMKills.Or(0) > 0 || r.FirstOOMAt.Known() || r.State == record.OutOfMemory
}

// Step is the ranks of one step or launch on all its nodes. A launcher such as mpirun is not among them.
type Step struct {
	Key
	Name  string
	Start record.Time
	Ranks []*Rank // in the order of their numbers

	nodes   map[string][]int // indexes into Ranks
	columns []column         // the readings that Find compared
	spent   []spent          // by index into Ranks; Find fills it in
	// unaligned is set if the readings come from rows of different ages. A finding then counts only
	// if the history confirms it.
	unaligned bool
}

// Steps groups ranks by launch or step. They must be in the order that store.JoinRanks gives.
func Steps(ranks iter.Seq2[record.Rank, error]) iter.Seq2[*Step, error] {
	return func(yield func(*Step, error) bool) {
		var step *Step
		for rank, err := range ranks {
			if err != nil {
				yield(nil, err)
				return
			}
			key := Key{JobKey: rank.JobKey, Step: rank.Step}
			if rank.Within != "" {
				key.Launch = rank.Launch
			}
			if step == nil || !step.includes(key) {
				if step != nil && !yield(step, nil) {
					return
				}
				step = &Step{Key: key}
			}
			step.add(&rank.Task, string(rank.Within))
		}
		if step != nil {
			yield(step, nil)
		}
	}
}

// includes reports whether a rank with the other key belongs here. A launch may span steps.
func (k Key) includes(other Key) bool {
	return k.JobKey == other.JobKey && k.Launch == other.Launch && (k.Launch != "" || k.Step == other.Step)
}

// Add takes in the next task of the step.
func (s *Step) Add(task *record.Task) { s.add(task, "") }

func (s *Step) add(task *record.Task, within string) {
	s.Start = s.Start.Min(task.Start)
	number, isRank := task.Rank.Get()
	if s.Name == "" || (isRank && len(s.Ranks) == 0) {
		s.Name = task.Name
	}
	if isRank {
		s.addRank(&Rank{task.ID, number, task.Step, task.Node, within, task.Outcome, task.Usage})
	}
}

func (s *Step) addRank(rank *Rank) {
	if s.nodes == nil {
		s.nodes = map[string][]int{}
	}
	s.nodes[rank.Node] = append(s.nodes[rank.Node], len(s.Ranks))
	s.Ranks = append(s.Ranks, rank)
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

// Without returns the step less the ranks that have the given ids. It is the step itself if there are none.
func (s *Step) Without(ids map[string]bool) *Step {
	rest := &Step{Key: s.Key, Name: s.Name, Start: s.Start}
	for _, rank := range s.Ranks {
		if !ids[rank.ID] {
			rest.addRank(rank)
		}
	}
	if len(rest.Ranks) == len(s.Ranks) {
		return s
	}
	return rest
}

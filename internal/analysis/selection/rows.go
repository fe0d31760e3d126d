package selection

// A listing selects each row by its own state, node and times.

import (
	"context"
	"iter"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

func only[T any](rows iter.Seq2[T, error], wanted func(*T) bool) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var current T // wanted makes its argument escape to the heap, so all rows share this one
		for row, err := range rows {
			current = row
			if (err != nil || wanted(&current)) && !yield(row, err) {
				return
			}
		}
	}
}

// Tasks streams the selected tasks.
func Tasks(ctx context.Context, r store.Reader, s *Selection) iter.Seq2[record.Task, error] {
	return only(r.Tasks(ctx, s.Query), s.hasTask)
}

// Ranks streams the selected ranks.
func Ranks(ctx context.Context, r store.Reader, s *Selection) iter.Seq2[record.Rank, error] {
	return only(store.Ranks(ctx, r, s.Query), func(rank *record.Rank) bool { return s.hasTask(&rank.Task) })
}

// Steps streams the selected steps.
func Steps(ctx context.Context, r store.Reader, s *Selection) iter.Seq2[record.Step, error] {
	return only(r.Steps(ctx, s.Query), func(step *record.Step) bool {
		return s.HasRequest(step.UID, &step.Request) && s.HasNode(step.Node) && s.HasState(step.State, "")
	})
}

// Jobs streams the selected jobs, node by node.
func Jobs(ctx context.Context, r store.Reader, s *Selection) iter.Seq2[record.Job, error] {
	return only(store.Jobs(ctx, r, s.Query), func(job *record.Job) bool {
		return s.HasRequest(job.UID, &job.Request) && s.HasNode(job.Node) && s.HasState(job.State, job.JobState)
	})
}

// ofSelected passes on the rows that belong to a selected task or rank. Such rows have no account and no state.
func ofSelected[T any](
	s *Selection, owners iter.Seq2[record.Rank, error], rows iter.Seq2[T, error], owner func(*T) string,
) iter.Seq2[T, error] {
	if !s.beyondQuery() {
		return rows
	}
	return func(yield func(T, error) bool) {
		ids := map[string]bool{}
		for rank, err := range owners {
			if err != nil {
				yield(*new(T), err)
				return
			}
			if s.hasTask(&rank.Task) {
				ids[rank.ID] = true
			}
		}
		only(rows, func(row *T) bool { return ids[owner(row)] })(yield)
	}
}

func tasksAsRanks(ctx context.Context, r store.Reader, q record.Query) iter.Seq2[record.Rank, error] {
	return store.JoinRanks(func(func(record.Rank, error) bool) {}, r.Tasks(ctx, q))
}

// Programs streams the programs of the selected tasks.
func Programs(ctx context.Context, r store.Reader, s *Selection) iter.Seq2[record.Program, error] {
	return ofSelected(s, tasksAsRanks(ctx, r, s.Query), store.Programs(ctx, r, s.Query),
		func(p *record.Program) string { return string(p.Within) })
}

// Sample is one sample with whose it is. Its JSON keys are a stable interface.
type Sample struct {
	ID string `json:"id"` // of the task or rank
	record.StepKey
	Launch record.Reference `json:"launch"` // of a rank that was found inside a task
	Rank   record.Int       `json:"rank"`
	record.Sample
}

// Samples streams the samples of the selected tasks, or if the query says so, of the ranks inside them.
func Samples(ctx context.Context, r store.Reader, s *Selection) iter.Seq2[Sample, error] {
	owners := tasksAsRanks(ctx, r, s.Query)
	if s.FoundRanks {
		owners = store.FoundRanks(ctx, r, s.Query)
	}
	return func(yield func(Sample, error) bool) {
		for h, err := range ofSelected(s, owners, r.History(ctx, s.Query), func(h *record.History) string { return h.ID }) {
			if err != nil {
				yield(Sample{}, err)
				return
			}
			for _, sample := range h.Samples {
				at := record.Outcome{State: record.Completed, Start: sample.At, End: sample.At}
				if s.overlaps(at) && !yield(Sample{h.ID, h.StepKey, record.Reference(h.Launch), h.Rank, sample}, nil) {
					return
				}
			}
		}
	}
}

// ComparedSteps streams the steps and launches of which some rank is selected. Each has all its ranks, since they
// are compared with each other.
func ComparedSteps(ctx context.Context, r store.Reader, s *Selection) iter.Seq2[*outlier.Step, error] {
	return func(yield func(*outlier.Step, error) bool) {
		query, err := s.WholeQuery(ctx, r)
		if err != nil {
			yield(nil, err)
			return
		}
		selected := map[string]bool{}
		ranks := only(store.JoinRanks(store.FoundRanks(ctx, r, query), r.Tasks(ctx, query)), func(rank *record.Rank) bool {
			if rank.Rank.Known() && s.hasTask(&rank.Task) && s.overlaps(rank.Outcome) {
				selected[rank.ID] = true
			}
			return true
		})
		only(outlier.Steps(ranks), func(step **outlier.Step) bool {
			wanted := !s.beyondQuery() && !s.Since.Known() && !s.Until.Known()
			for _, rank := range (*step).Ranks {
				wanted = wanted || selected[rank.ID]
				delete(selected, rank.ID)
			}
			return wanted
		})(yield)
	}
}

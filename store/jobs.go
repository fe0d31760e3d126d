package store

import (
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// Jobs streams one row for each attempt of a job on each node, summed from the selected steps. It
// holds the steps of one attempt at a time.
func Jobs(ctx context.Context, r Reader, q record.Query) iter.Seq2[record.Job, error] {
	return func(yield func(record.Job, error) bool) {
		// A job is selected whole, also if only one of its steps is running or in the time range.
		whole := q
		whole.Since, whole.Until = record.Time{}, record.Time{}
		whole.Running = false
		attempt := stepsByNode{}
		var key record.JobKey
		for step, err := range r.Steps(ctx, whole) {
			if err != nil {
				yield(record.Job{}, err)
				return
			}
			if step.JobKey != key && !attempt.flush(q, yield) {
				return
			}
			key = step.JobKey
			attempt[step.Node] = append(attempt[step.Node], step)
		}
		attempt.flush(q, yield)
	}
}

// stepsByNode holds the steps of one attempt.
type stepsByNode map[string][]record.Step

func (a stepsByNode) flush(q record.Query, yield func(record.Job, error) bool) bool {
	uses := schema.Uses{}
	for _, steps := range a {
		for i := range steps {
			uses.Add(&steps[i])
		}
	}
	for _, node := range slices.Sorted(maps.Keys(a)) {
		byUse := map[record.JobKey][]record.Step{}
		for _, step := range a[node] {
			use := uses.Key(step.JobKey, step.Start)
			byUse[use] = append(byUse[use], step)
		}
		for _, use := range slices.SortedFunc(maps.Keys(byUse), record.JobKey.Compare) {
			if job := record.SumSteps(byUse[use]); matches(&job.Outcome, q) && !yield(job, nil) {
				return false
			}
		}
	}
	clear(a)
	return true
}

func matches(o *record.Outcome, q record.Query) bool {
	if !o.State.Final() {
		return o.Start.Min(q.Until) == o.Start
	}
	last := o.End.Max(o.Start)
	return !q.Running && last.Max(q.Since) == last && o.Start.Min(q.Until) == o.Start
}

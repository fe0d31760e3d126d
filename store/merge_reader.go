package store

import (
	"context"
	"iter"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// readerPart lets any Reader take part in a merge. A Reader cannot be given a plan, so it is asked for
// every run of the selected jobs, and those that the plan does not select are dropped here.
type readerPart struct{ Reader }

func (f readerPart) findRuns(ctx context.Context, q record.Query, runs schema.Runs) error {
	all := record.Query{Jobs: schema.Candidates(q.Jobs), Duplicates: true, UIDs: q.UIDs}
	if len(all.Jobs) == 0 {
		return nil
	}
	for step, err := range f.Steps(ctx, all) {
		if err != nil {
			return err
		}
		runs.Add(step.JobKey, step.Start, step.JobRaw)
	}
	for task, err := range f.Tasks(ctx, all) {
		if err != nil {
			return err
		}
		runs.Add(task.JobKey, task.Start, task.JobRaw)
	}
	return nil
}

func (f readerPart) tasks(ctx context.Context, plan schema.Plan) iter.Seq2[record.Task, error] {
	return planned(ctx, f.Tasks, plan, func(t *record.Task) *record.StepKey { return &t.StepKey })
}

func (f readerPart) steps(ctx context.Context, plan schema.Plan) iter.Seq2[record.Step, error] {
	return planned(ctx, f.Steps, plan, func(s *record.Step) *record.StepKey { return &s.StepKey })
}

func (f readerPart) history(ctx context.Context, plan schema.Plan) iter.Seq2[record.History, error] {
	return planned(ctx, f.History, plan, func(h *record.History) *record.StepKey { return &h.StepKey })
}

func planned[T any](ctx context.Context, stream func(context.Context, record.Query) iter.Seq2[T, error],
	plan schema.Plan, key func(*T) *record.StepKey) iter.Seq2[T, error] {
	q := plan.Query
	q.Duplicates = true
	return func(yield func(T, error) bool) {
		for row, err := range stream(ctx, q) {
			if (err != nil || plan.Selects(key(&row))) && !yield(row, err) {
				return
			}
		}
	}
}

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
	if q.Part != nil {
		runs.AddPart(q)
		return nil
	}
	all := record.Query{Jobs: schema.Candidates(q.Jobs), Duplicates: true, UIDs: q.UIDs}
	if len(all.Jobs) == 0 {
		return nil
	}
	hasSteps := false
	for step, err := range f.Steps(ctx, all) {
		if err != nil {
			return err
		}
		hasSteps = true
		runs.AddStep(&step)
	}
	if hasSteps && len(all.Jobs) == 1 { // a reader that keeps steps has one for each of its tasks, which may be very many
		return nil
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
	return selected(f.Tasks(ctx, allRuns(plan)), func(t *record.Task) bool {
		return plan.Selects(&t.StepKey) && plan.IsOfNewestUse(&t.StepKey, t.Start)
	})
}

func (f readerPart) steps(ctx context.Context, plan schema.Plan) iter.Seq2[record.Step, error] {
	return selected(f.Steps(ctx, allRuns(plan)), func(s *record.Step) bool {
		return plan.Selects(&s.StepKey) && plan.IsOfNewestUse(&s.StepKey, s.Start)
	})
}

func (f readerPart) ranks(ctx context.Context, plan schema.Plan) iter.Seq2[record.Rank, error] {
	return selected(FoundRanks(ctx, f.Reader, allRuns(plan)), func(r *record.Rank) bool {
		return plan.SelectsLaunch(&r.StepKey, r.Launch) && plan.IsOfNewestUse(&r.StepKey, r.Start)
	})
}

func (f readerPart) programs(ctx context.Context, plan schema.Plan) iter.Seq2[record.Program, error] {
	return selected(Programs(ctx, f.Reader, allRuns(plan)), func(p *record.Program) bool {
		return plan.Selects(&p.StepKey) && plan.IsOfNewestUse(&p.StepKey, p.Start)
	})
}

func (f readerPart) history(ctx context.Context, plan schema.Plan) iter.Seq2[record.History, error] {
	return selected(f.History(ctx, allRuns(plan)), func(h *record.History) bool {
		return plan.SelectsLaunch(&h.StepKey, h.Launch)
	})
}

func allRuns(plan schema.Plan) record.Query {
	q := plan.Query
	q.Duplicates = true
	return q
}

// selected passes on the wanted rows of a stream, and its error.
func selected[T any](rows iter.Seq2[T, error], wanted func(*T) bool) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for row, err := range rows {
			if (err != nil || wanted(&row)) && !yield(row, err) {
				return
			}
		}
	}
}

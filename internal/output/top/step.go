// Package top draws the table of running steps and ranks, once or again and again on a terminal.
package top

import (
	"context"
	"slices"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// Step is a running step with its latest sample and its running tasks.
type Step struct {
	Step  record.Step
	Now   record.Sample
	Tasks []Task
}

// Task is a running task, or in its place a rank that runs inside it, with its latest sample.
type Task struct {
	Task record.Task
	Now  record.Sample
}

// Source returns the steps that are running now.
type Source func(context.Context) ([]Step, error)

// Select keeps the steps that a listing would show for the query.
func Select(steps []Step, query record.Query) []Step {
	runs := schema.Runs{}
	for i := range steps {
		runs.Add(steps[i].Step.JobKey, steps[i].Step.Start, steps[i].Step.JobRaw)
	}
	plan := schema.NewPlan(query, runs)
	return slices.DeleteFunc(steps, func(step Step) bool { return !plan.Selects(&step.Step.StepKey) })
}

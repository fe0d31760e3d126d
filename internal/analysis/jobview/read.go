package jobview

import (
	"context"
	"maps"
	"slices"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// Read returns the jobs that the query selects. Now is the present time.
func Read(ctx context.Context, reader store.Reader, query record.Query, now record.Time) ([]*Job, error) {
	attempts, err := readAttempts(ctx, reader, query)
	if err != nil {
		return nil, err
	}
	jobs := groupAttempts(attempts, now)
	steps := map[outlier.Key]*Step{}
	for _, job := range jobs {
		for _, step := range job.Last.Steps {
			steps[step.Key] = step
		}
	}
	for ranks, err := range outlier.Steps(reader.Tasks(ctx, query)) {
		if err != nil {
			return nil, err
		}
		step := steps[ranks.Key]
		if step == nil {
			continue
		}
		step.Step = ranks
		step.Findings, err = ranks.Find(ctx, reader, now)
		if err != nil {
			return nil, err
		}
		if err := step.findLateWork(ctx, reader); err != nil {
			return nil, err
		}
	}
	return jobs, nil
}

func readAttempts(ctx context.Context, reader store.Reader, query record.Query) ([]Attempt, error) {
	var attempts []Attempt
	for row, err := range reader.Steps(ctx, query) {
		if err != nil {
			return nil, err
		}
		if len(attempts) == 0 || attempts[len(attempts)-1].JobKey != row.JobKey {
			attempts = append(attempts, Attempt{JobKey: row.JobKey})
		}
		last := &attempts[len(attempts)-1]
		last.Rows = append(last.Rows, row)
	}
	for i := range attempts {
		attempts[i].sum()
	}
	return attempts, nil
}

// sum works out the attempt's nodes, steps and outcome from its rows, which are in order of step.
func (a *Attempt) sum() {
	byNode := map[string][]record.Step{}
	var step *Step
	for _, row := range a.Rows {
		byNode[row.Node] = append(byNode[row.Node], row)
		key := outlier.Key{JobKey: row.JobKey, Step: row.Step}
		if step == nil || step.Key != key {
			step = &Step{Step: &outlier.Step{Key: key, Name: row.Name}}
			a.Steps = append(a.Steps, step)
		}
		step.Rows = append(step.Rows, row)
	}
	for _, node := range slices.Sorted(maps.Keys(byNode)) {
		a.Nodes = append(a.Nodes, record.SumSteps(byNode[node]))
	}
	for _, step := range a.Steps {
		step.Outcome = step.Rows.outcome()
		step.Start = step.Outcome.Start
	}
	a.Outcome = a.Rows.outcome()
}

// groupAttempts makes one job of the attempts of each run, which follow each other.
func groupAttempts(attempts []Attempt, now record.Time) []*Job {
	var jobs []*Job
	var job *Job
	for _, attempt := range attempts {
		if job != nil && sameRun(job.JobKey, attempt.JobKey) {
			job.Earlier = append(job.Earlier, job.Last)
		} else {
			job = &Job{Now: now}
			jobs = append(jobs, job)
		}
		job.JobKey, job.Last = attempt.JobKey, attempt
	}
	return jobs
}

func sameRun(a, b record.JobKey) bool {
	a.Attempt = b.Attempt
	return a == b
}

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
	last := lastAttempts{reader: reader, now: now, byKey: map[record.JobKey]*Attempt{}, steps: map[outlier.Key]*Step{}}
	for _, job := range jobs {
		job.findSuspensions()
		last.byKey[job.JobKey] = &job.Last
		for _, step := range job.Last.Steps {
			last.steps[step.Key] = step
		}
	}
	holders, err := last.readLaunches(ctx, query)
	if err != nil {
		return nil, err
	}
	if err := last.readTasks(ctx, query, holders); err != nil {
		return nil, err
	}
	return jobs, last.readPeakPrograms(ctx, query)
}

// lastAttempts fills in the last attempt of each job that is being read.
type lastAttempts struct {
	reader store.Reader
	now    record.Time
	byKey  map[record.JobKey]*Attempt
	steps  map[outlier.Key]*Step
}

func (l lastAttempts) step(key record.JobKey, name string) *Step {
	return l.steps[outlier.Key{JobKey: key, Step: name}]
}

// readTasks gives each step its tasks and findings. Holders has the ids of the tasks that hold ranks.
func (l lastAttempts) readTasks(ctx context.Context, query record.Query, holders map[string]bool) error {
	for tasks, err := range outlier.Steps(store.JoinRanks(noRanks, l.reader.Tasks(ctx, query))) {
		if err != nil {
			return err
		}
		step := l.steps[tasks.Key]
		if step == nil {
			continue
		}
		step.Tasks, step.Step = tasks, tasks.Without(holders)
		if len(step.Ranks) == 0 && len(tasks.Ranks) > 0 {
			step.Step, step.HoldsRanks = tasks, true
		} else if step.Findings, err = step.Find(ctx, l.reader, l.now); err != nil {
			return err
		}
		if err := step.findLateWork(ctx, l.reader); err != nil {
			return err
		}
	}
	return nil
}

func noRanks(func(record.Rank, error) bool) {}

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
	var verdict record.Verdict
	for _, row := range a.Rows {
		verdict.Add(row.Step, row.Outcome, row.Allocation)
		byNode[row.Node] = append(byNode[row.Node], row)
		key := outlier.Key{JobKey: row.JobKey, Step: row.Step}
		if step == nil || step.Key != key {
			step = &Step{Step: &outlier.Step{Key: key, Name: row.Name}}
			step.Tasks = step.Step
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
	a.Outcome, a.Allocation = a.Rows.outcome(), verdict.Allocation
	if a.Origin == record.OriginSlurm {
		a.Outcome = verdict.Decide(a.Outcome)
		for _, step := range a.Steps {
			step.Outcome.State = verdict.OfStep(step.Outcome)
		}
	}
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

package jobview

import (
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// Read returns the jobs that the query selects. Now is the present time.
func Read(ctx context.Context, reader store.Reader, query record.Query, now record.Time) ([]*Job, error) {
	var jobs []*Job
	for job, err := range Each(reader.Steps(ctx, query), now) {
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, job)
	}
	return jobs, AddRanks(ctx, reader, query, jobs)
}

// Each is the first half of [Read]. It holds one job at a time, which has its steps and totals, but no ranks
// and no programs.
func Each(steps iter.Seq2[record.Step, error], now record.Time) iter.Seq2[*Job, error] {
	return func(yield func(*Job, error) bool) {
		var rows Rows
		for row, err := range steps {
			if err != nil {
				yield(nil, err)
				return
			}
			if len(rows) > 0 && !sameRun(rows[0].JobKey, row.JobKey) {
				if !yield(Of(rows, now), nil) {
					return
				}
				rows = nil
			}
			rows = append(rows, row)
		}
		if len(rows) > 0 {
			yield(Of(rows, now), nil)
		}
	}
}

// Of makes a job of all the rows of one run, which are in order.
func Of(rows Rows, now record.Time) *Job {
	job := &Job{Now: now}
	for len(rows) > 0 {
		count := 1
		for count < len(rows) && rows[count].JobKey == rows[0].JobKey {
			count++
		}
		if job.Last.Rows != nil {
			job.Earlier = append(job.Earlier, job.Last)
		}
		job.JobKey, job.Last = rows[0].JobKey, Attempt{JobKey: rows[0].JobKey, Rows: rows[:count:count]}
		job.Last.sum()
		rows = rows[count:]
	}
	job.findSuspensions()
	return job
}

// AddRanks is the second half of [Read], for some of the jobs that the query selects.
func AddRanks(ctx context.Context, reader store.Reader, query record.Query, jobs []*Job) error {
	if len(jobs) == 0 {
		return nil
	}
	last := lastAttemptsOf(reader, jobs)
	holders, err := last.readLaunches(ctx, query)
	if err != nil {
		return err
	}
	if err := last.readTasks(ctx, query, holders); err != nil {
		return err
	}
	return last.readPeakPrograms(ctx, query)
}

// AddTasks takes the place of [AddRanks] for many jobs. It gives them only what advice needs: their tasks and programs.
func AddTasks(ctx context.Context, reader store.Reader, query record.Query, jobs []*Job) error {
	if len(jobs) == 0 {
		return nil
	}
	last := lastAttemptsOf(reader, jobs)
	if !last.takeLoneTasks() {
		for task, err := range reader.Tasks(ctx, query) {
			if err != nil {
				return err
			}
			if step := last.step(task.JobKey, task.Step); step != nil && !step.isSummedUp() {
				step.Add(&task)
			}
		}
	}
	return last.readPeakPrograms(ctx, query)
}

// isSummedUp reports whether the step's one row says all that is known of its tasks.
func (s *Step) isSummedUp() bool {
	return len(s.Rows) == 1 && (s.Rows[0].Tasks == 1 || s.Rows[0].Flags.Has(record.FromSacct))
}

// averageTask stands for each task of such a step.
func averageTask(row *record.Step) *record.Task {
	task := &record.Task{StepKey: row.StepKey, Rank: record.Known(0), Outcome: row.Outcome, Usage: row.Usage}
	if used, known := row.CPUUS().Get(); known {
		task.CPUUserUS, task.CPUSystemUS = record.Known(used/int64(max(row.Tasks, 1))), record.Known(0)
	}
	return task
}

// takeLoneTasks gives each step that is summed up its task, and reports whether all are.
func (l lastAttempts) takeLoneTasks() (all bool) {
	all = true
	for _, step := range l.steps {
		if !step.isSummedUp() {
			all = false
			continue
		}
		step.Add(averageTask(&step.Rows[0]))
	}
	return all
}

func lastAttemptsOf(reader store.Reader, jobs []*Job) lastAttempts {
	last := lastAttempts{reader: reader, now: jobs[0].Now, byKey: map[record.JobKey]*Attempt{}, steps: map[outlier.Key]*Step{}}
	for _, job := range jobs {
		last.byKey[job.JobKey] = &job.Last
		for _, step := range job.Last.Steps {
			last.steps[step.Key] = step
		}
	}
	return last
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
		if len(tasks.Ranks) == 0 && step.Outcome.Flags.Has(record.FromSacct) {
			step.Tasks = &outlier.Step{Key: tasks.Key}
			step.Tasks.Add(averageTask(&step.Rows[0]))
			continue
		}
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
	if a.Origin == record.OriginSlurm || a.Flags.Has(record.FromSacct) {
		a.EndInSlurm = verdict.End()
		a.Outcome = verdict.Decide(a.Outcome)
		for _, step := range a.Steps {
			step.Outcome.State = verdict.OfStep(step.Outcome)
		}
	}
}

func sameRun(a, b record.JobKey) bool {
	a.Attempt = b.Attempt
	return a == b
}

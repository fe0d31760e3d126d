// Package report tells a job's owner how the job went and what to request next time, as text or as
// one HTML page.
package report

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// maxSteps is how many steps of a job are shown. All of them count in its totals and advice.
const maxSteps = 6

// Job is one run of a job. Records of another origin, such as the ranks that `acctd exec` measured
// inside a Slurm job, describe the same processes and make a Job of their own.
type Job struct {
	attempt           // the last
	earlier []attempt // those that were requeued
	shown   []*step   // in order of start
	now     record.Time
}

// attempt is one attempt of a job on all its nodes.
type attempt struct {
	record.JobKey
	record.Outcome
	rows  []record.Step
	nodes []record.Job
	steps []*step
}

// step is one step on all its nodes.
type step struct {
	*outlier.Step
	rows     []record.Step
	outcome  record.Outcome
	findings []outlier.Finding
	course   course
}

// Read returns the jobs that the query selects. Now is the present time.
func Read(ctx context.Context, reader store.Reader, query record.Query, now record.Time) ([]*Job, error) {
	attempts, err := readAttempts(ctx, reader, query)
	if err != nil {
		return nil, err
	}
	var jobs []*Job
	for _, a := range attempts {
		if n := len(jobs); n > 0 && sameRun(jobs[n-1].JobKey, a.JobKey) {
			job := jobs[n-1]
			job.earlier, job.attempt = append(job.earlier, job.attempt), a
		} else {
			jobs = append(jobs, &Job{attempt: a, now: now})
		}
	}
	steps := map[outlier.Key]*step{}
	for _, job := range jobs {
		for _, s := range job.steps {
			steps[s.Key] = s
		}
	}
	for ranks, err := range outlier.Steps(reader.Tasks(ctx, query)) {
		if err != nil {
			return nil, err
		}
		if s := steps[ranks.Key]; s != nil {
			s.Step = ranks
			if s.findings, err = ranks.Find(ctx, reader, now); err != nil {
				return nil, err
			}
		}
	}
	for _, job := range jobs {
		job.shown = notable(job.steps)
		for _, s := range job.shown {
			if s.course, err = readCourse(ctx, reader, s); err != nil {
				return nil, err
			}
		}
	}
	return jobs, nil
}

func sameRun(a, b record.JobKey) bool {
	a.Attempt = b.Attempt
	return a == b
}

func readAttempts(ctx context.Context, reader store.Reader, query record.Query) ([]attempt, error) {
	var attempts []attempt
	for row, err := range reader.Steps(ctx, query) {
		if err != nil {
			return nil, err
		}
		if len(attempts) == 0 || attempts[len(attempts)-1].JobKey != row.JobKey {
			attempts = append(attempts, attempt{JobKey: row.JobKey})
		}
		a := &attempts[len(attempts)-1]
		a.rows = append(a.rows, row)
	}
	for i := range attempts {
		attempts[i].sum()
	}
	return attempts, nil
}

// sum works out the attempt's nodes and steps from its rows, which are in order of step.
func (a *attempt) sum() {
	byNode := map[string][]record.Step{}
	for _, row := range a.rows {
		byNode[row.Node] = append(byNode[row.Node], row)
		if len(a.steps) == 0 || a.steps[len(a.steps)-1].Key.Step != row.Step {
			a.steps = append(a.steps, &step{Step: &outlier.Step{Key: outlier.Key{JobKey: row.JobKey, Step: row.Step}, Name: row.Name}})
		}
		s := a.steps[len(a.steps)-1]
		s.rows = append(s.rows, row)
	}
	for _, node := range slices.Sorted(maps.Keys(byNode)) {
		a.nodes = append(a.nodes, record.SumSteps(byNode[node]))
	}
	for _, s := range a.steps {
		s.outcome = outcomeOf(s.rows)
		s.Start = s.outcome.Start
	}
	a.Outcome = outcomeOf(a.rows)
}

// outcomeOf returns the whole span and the prevailing state of the rows.
func outcomeOf(rows []record.Step) record.Outcome {
	var all record.Outcome
	for i := range rows {
		row := &rows[i]
		all.State, all.Flags = all.State.Over(row.State), all.Flags.With(row.Flags...)
		all.Start, all.End = all.Start.Min(row.Start), all.End.Max(row.End)
	}
	if !all.State.Final() {
		all.End = record.Time{}
	}
	return all
}

// notable returns the steps that a reader most wants to see: those with kills, those with other
// findings, the running ones, and then those that used the most CPU time.
func notable(steps []*step) []*step {
	interest := func(s *step) int {
		return slices.Index([]bool{killed(s.rows), len(s.findings) > 0, !s.outcome.State.Final(), true}, true)
	}
	shown := slices.Clone(steps)
	slices.SortStableFunc(shown, func(a, b *step) int {
		return cmp.Or(cmp.Compare(interest(a), interest(b)), cmp.Compare(cpuOf(b.rows).Or(0), cpuOf(a.rows).Or(0)))
	})
	shown = shown[:min(len(shown), maxSteps)]
	slices.SortStableFunc(shown, func(a, b *step) int { return cmp.Compare(millis(a.Start), millis(b.Start)) })
	return shown
}

func killed(rows []record.Step) bool {
	return slices.ContainsFunc(rows, func(row record.Step) bool { return row.OOMKills.Or(0) > 0 || row.State == record.OutOfMemory })
}

func cpuOf(rows []record.Step) record.Int {
	total := record.Known(0)
	for i := range rows {
		total = total.Add(rows[i].CPUUS())
	}
	return total
}

func millis(t record.Time) int64 { return t.UnixMilli().Or(0) }

// elapsedMS returns how long something ran, or has run so far.
func (j *Job) elapsedMS(o record.Outcome) record.Int {
	if !o.State.Final() {
		o.End = j.now
	}
	return o.ElapsedMS()
}

// Package report puts the outliers, diagnoses and advice of internal/analysis into words, as text or
// as one HTML page. It chooses what to show and how to say it, and draws no conclusions of its own.
package report

import (
	"cmp"
	"context"
	"slices"

	"github.com/acctd/acctd/internal/analysis/advice"
	"github.com/acctd/acctd/internal/analysis/diagnosis"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// maxSteps is how many steps and launches of a job are shown. All of them count in its totals and advice.
const maxSteps = 6

// Job is one run of a job with all that its report says.
type Job struct {
	view      *jobview.Job
	diagnosis diagnosis.Job
	advice    advice.Advice
	shown     []*step // in order of start
}

// step is a step that the report shows.
type step struct {
	*jobview.Step
	diagnosis diagnosis.Step
}

// Read returns the jobs that the query selects. Now is the present time.
func Read(ctx context.Context, reader store.Reader, query record.Query, now record.Time) ([]*Job, error) {
	views, err := jobview.Read(ctx, reader, query, now)
	if err != nil {
		return nil, err
	}
	jobs := make([]*Job, len(views))
	for i, view := range views {
		jobs[i], err = analyse(ctx, reader, view)
		if err != nil {
			return nil, err
		}
	}
	return jobs, nil
}

// analyse diagnoses only the steps that are shown, since that reads the history of all their ranks.
func analyse(ctx context.Context, histories outlier.Histories, view *jobview.Job) (*Job, error) {
	job := &Job{view: view, diagnosis: diagnosis.OfJob(view)}
	var diagnoses []diagnosis.Step
	for _, shown := range stepsToShow(view.Last.StepsAndLaunches()) {
		found, err := diagnosis.OfStep(ctx, histories, view, shown)
		if err != nil {
			return nil, err
		}
		diagnoses = append(diagnoses, found)
		job.shown = append(job.shown, &step{shown, found})
	}
	for _, s := range job.shown {
		// A task grows with the ranks inside it, and they tell more.
		if slices.ContainsFunc(job.shown, func(launch *step) bool {
			return launch.diagnosis.Growth != nil && slices.Contains(s.Inside, launch.Step)
		}) {
			s.diagnosis.Growth = nil
		}
	}
	job.advice = advice.For(view, diagnoses)
	return job, nil
}

// stepsToShow returns the steps that a reader most wants to see, in order of start. Among steps of
// equal priority it prefers those that used the most CPU time.
func stepsToShow(steps []*jobview.Step) []*jobview.Step {
	shown := slices.Clone(steps)
	slices.SortStableFunc(shown, func(a, b *jobview.Step) int {
		return cmp.Or(cmp.Compare(priority(a), priority(b)), cmp.Compare(b.Rows.CPUUS().Or(0), a.Rows.CPUUS().Or(0)))
	})
	shown = shown[:min(len(shown), maxSteps)]
	slices.SortStableFunc(shown, func(a, b *jobview.Step) int { return cmp.Compare(millis(a.Start), millis(b.Start)) })
	return shown
}

// priority is lowest for the steps that matter most.
func priority(s *jobview.Step) int {
	switch {
	case s.Rows.HadOOMKill():
		return 0
	case len(s.Findings) > 0:
		return 1
	case !s.Outcome.State.Final():
		return 2
	default:
		return 3
	}
}

func millis(t record.Time) int64 { return t.UnixMilli().Or(0) }

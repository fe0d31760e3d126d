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
	"github.com/acctd/acctd/internal/analysis/nodes"
	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/analysis/sweep"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// maxSteps is how many steps and launches of a job are shown. All of them count in its totals and advice.
const maxSteps = 6

// Job is one run of a job with all that its report says.
type Job struct {
	wholeness
	view      *jobview.Job
	diagnosis diagnosis.Job
	advice    advice.Advice
	partial   bool    // only some of its steps were selected
	shown     []*step // in order of start
}

// step is a step that the report shows.
type step struct {
	*jobview.Step
	diagnosis diagnosis.Step
}

// Report is that of one [Job], or of a sweep of them.
type Report interface {
	writeText(screen)
	line() reportLine
	views() []*jobview.Job
	setMissing(nodes.Missing)
	page(context.Context, outlier.Histories, rankColumns) (articlePage, error)
}

// Read returns the reports of what is selected. Now is the present time. The members of an array make one sweep,
// and so do the jobs of one name if they were selected by that. With neither jobs nor names, it takes the last job.
func Read(ctx context.Context, reader store.Reader, selected *selection.Selection, now record.Time) ([]Report, error) {
	views, query, err := selection.WholeJobs(ctx, reader, selected, now)
	if err != nil {
		return nil, err
	}
	groups := sweep.Group(views, selected.NameFor)
	var single, swept []*jobview.Job
	for _, group := range groups {
		if len(group) == 1 {
			single = append(single, group...)
		} else {
			swept = append(swept, group...)
		}
	}
	singleQuery := query
	if len(query.Jobs) == 0 {
		singleQuery = selection.QueryFor(single)
	}
	if err := cmp.Or(jobview.AddRanks(ctx, reader, singleQuery, single), jobview.AddTasks(ctx, reader, query, swept)); err != nil {
		return nil, err
	}
	reports := make([]Report, len(groups))
	for i, group := range groups {
		if len(group) > 1 {
			reports[i] = newSweepReport(sweep.Of(group), selected.NameFor(group[0].Name()))
			continue
		}
		job, err := analyse(ctx, reader, group[0])
		if err != nil {
			return nil, err
		}
		job.partial = !selected.NamesWhole(group[0])
		reports[i] = job
	}
	return reports, nil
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

package selection

// A report selects whole jobs. Advice from only the steps or nodes that match would be too low.

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// WholeQuery widens the period, so that it has all steps of the jobs that ran in it.
func (s *Selection) WholeQuery(ctx context.Context, r store.Reader) (record.Query, error) {
	whole := s.Query
	whole.Until = record.Time{}
	if len(s.Jobs) > 0 || !s.Since.Known() {
		whole.Since = record.Time{}
		return whole, nil
	}
	for step, err := range r.Steps(ctx, s.Query) {
		if err != nil {
			return whole, err
		}
		whole.Since = whole.Since.Min(step.Start).Min(step.Submit)
	}
	return whole, nil
}

func (s *Selection) hasJob(job *jobview.Job) bool {
	last := &job.Last
	onNode := slices.ContainsFunc(last.Nodes, func(node record.Job) bool { return s.HasNode(node.Node) })
	return onNode && s.HasRequest(job.UID, &last.Nodes[0].Request) && s.HasState(last.State, last.JobState) && s.overlaps(last.Outcome)
}

// WholeJobs returns the selected jobs as [jobview.Each] gives them, and a query that covers them. If the selection has
// neither jobs nor names, that is the job which began last, with the other members of its array.
func WholeJobs(ctx context.Context, r store.Reader, s *Selection, now record.Time) ([]*jobview.Job, record.Query, error) {
	if len(s.Jobs) == 0 && len(s.Names) == 0 {
		last, err := s.lastJob(ctx, r, now)
		if last == nil {
			return nil, record.Query{}, err
		}
		narrower := *s
		narrower.Jobs, narrower.UIDs = []record.Selector{record.Selector(last.Job)}, []uint32{last.UID}
		if array := jobview.ArrayOf(last.Job); array != "" {
			narrower.Jobs[0] = record.Selector(array)
		}
		s = &narrower
	}
	query, err := s.WholeQuery(ctx, r)
	if err != nil {
		return nil, query, err
	}
	var jobs []*jobview.Job
	var first record.Time
	for job, err := range jobview.Each(r.Steps(ctx, query), now) {
		if err != nil {
			return nil, query, err
		}
		if s.hasJob(job) {
			jobs, first = append(jobs, job), first.Min(job.Last.Start)
		}
	}
	if len(query.Jobs) == 0 {
		query.Since = first
	}
	return jobs, query, nil
}

// lastJob looks ever further back, so that it reads little more than the job that it finds.
func (s *Selection) lastJob(ctx context.Context, r store.Reader, now record.Time) (*jobview.Job, error) {
	const longest = 20 * 365 * 24 * time.Hour
	for span := time.Minute; ; span *= 6 {
		query := s.Query
		if span < longest {
			query.Since = record.At(now.Min(s.Until).Time().Add(-span)).Max(s.Since)
		}
		var last *jobview.Job
		for job, err := range jobview.Each(r.Steps(ctx, query), now) {
			if err != nil {
				return nil, err
			}
			if s.hasJob(job) && (last == nil || !job.Last.Start.Time().Before(last.Last.Start.Time())) {
				last = job
			}
		}
		// A job that began before the window may be older than one that has ended before it.
		if query.Since == s.Since || last != nil && last.Last.Start.Max(query.Since) == last.Last.Start {
			return last, nil
		}
	}
}

// QueryFor returns a query that covers the jobs.
func QueryFor(jobs []*jobview.Job) record.Query {
	query := record.Query{Duplicates: true}
	for _, job := range jobs {
		query.Jobs = append(query.Jobs, record.Selector(job.Job))
	}
	return query
}

// NamesWhole reports whether the selection has a job with all its steps.
func (s *Selection) NamesWhole(job *jobview.Job) bool {
	names := []string{job.Job, job.Last.Nodes[0].JobRaw, job.Job[:max(strings.LastIndexAny(job.Job, "_+"), 0)]}
	return len(s.Jobs) == 0 || slices.ContainsFunc(s.Jobs, func(selector record.Selector) bool {
		return slices.Contains(names, string(selector))
	})
}

package report

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/acctd/acctd/internal/analysis/advice"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// Brief writes a few lines of each report: its efficiency, its first findings and the next request.
func Brief(w io.Writer, reports []Report) error {
	out := newScreen(w)
	for _, report := range reports {
		job, isJob := report.(*Job)
		if !isJob { // a sweep is short as it is
			report.writeText(out)
			continue
		}
		job.writeBrief(out)
	}
	return out.Flush()
}

func (j *Job) writeBrief(s screen) {
	const most = 3
	sum, next := j.summarise(), j.adviceHeadline()
	s.heading(sum.Title, sum.Name, sum.State, j.elapsedFact(j.view.Last.Outcome))
	for _, note := range j.notes() {
		s.wrapped("  ", note)
	}
	next.Notes = next.caveats
	for _, h := range append([]headline{sum.CPU, sum.Memory}, sum.Devices...) {
		h.Notes = slices.DeleteFunc(h.Notes, func(note string) bool { return note[0] != '!' })
		s.headline(h)
	}
	s.headline(next.headline)
	var findings []string
	for _, step := range sum.Steps {
		findings = append(findings, step.Findings...)
	}
	s.findings("  ", findings[:min(len(findings), most)])
	fmt.Fprintf(s, "  More: acctd report -j %s\n", j.view.Job)
}

// RequestFor returns the flags that one of the jobs of a query should have asked with, or nothing if it has no records.
func RequestFor(ctx context.Context, reader store.Reader, query record.Query, key record.JobKey) (string, error) {
	for job, err := range jobview.Each(reader.Steps(ctx, query), query.Until) {
		if err != nil {
			return "", err
		}
		if key.Attempt = job.Attempt; key == job.JobKey {
			err := jobview.AddTasks(ctx, reader, query, []*jobview.Job{job})
			return requestText(advice.Cover(advice.Advised{Job: job, Advice: advice.For(job, nil)})), err
		}
	}
	return "", nil
}

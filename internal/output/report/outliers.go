package report

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// eachStep judges the selected steps one at a time, and returns how many there were.
func eachStep(ctx context.Context, reader store.Reader, query record.Query, now record.Time, visit func(*outlier.Step, []outlier.Finding) error) (int, error) {
	count := 0
	for step, err := range outlier.Steps(reader.Tasks(ctx, query)) {
		if err != nil {
			return count, err
		}
		findings, err := step.Find(ctx, reader, now)
		if err == nil {
			err = visit(step, findings)
		}
		if err != nil {
			return count, err
		}
		count++
	}
	return count, nil
}

// OutliersJSON writes one line for each finding in the selected steps.
func OutliersJSON(ctx context.Context, w io.Writer, reader store.Reader, query record.Query, now record.Time) error {
	encoder := json.NewEncoder(w)
	_, err := eachStep(ctx, reader, query, now, func(_ *outlier.Step, findings []outlier.Finding) error {
		for i := range findings {
			if err := encoder.Encode(&findings[i]); err != nil {
				return err
			}
		}
		return nil
	})
	return err
}

// Outliers writes the findings in the selected steps as sentences, and returns the number of steps.
// A step without findings is shown only if the query names its job.
func Outliers(ctx context.Context, w io.Writer, reader store.Reader, query record.Query, now record.Time) (int, error) {
	out := newScreen(w)
	named, odd := len(query.Jobs) > 0, 0
	count, err := eachStep(ctx, reader, query, now, func(step *outlier.Step, findings []outlier.Finding) error {
		if len(findings) > 0 {
			odd++
		} else if !named {
			return nil
		}
		fmt.Fprintf(out, "%s: %s\n", out.paint(bold, stepTitle(step, query.Duplicates || !named)), extent(step))
		if len(step.Ranks) < outlier.MinRanks {
			out.spreads(spreadRows(step))
		}
		out.findings("  ", sentences(findings, math.MaxInt))
		if len(findings) == 0 {
			out.wrapped("  ", verdict(step))
		}
		return out.Flush()
	})
	if err != nil {
		return count, err
	}
	if !named && count > 0 {
		fmt.Fprintf(out, "Outliers in %d of %s.\n", odd, outlier.Count(count, "step"))
	}
	return count, out.Flush()
}

func stepTitle(step *outlier.Step, dated bool) string {
	title := fmt.Sprintf("Job %s step %s", step.Job, step.Step)
	if step.Name != "" {
		title += " (" + nameText(step.Name) + ")"
	}
	if step.Attempt > 1 {
		title += fmt.Sprintf(", attempt %d", step.Attempt)
	}
	if step.Origin == record.OriginExec || step.Origin == record.OriginSlurm {
		title += ", origin " + string(step.Origin)
	}
	if dated && step.Start.Known() {
		title += ", " + step.Start.Time().Format("2006-01-02 15:04 UTC")
	}
	if step.Live() {
		title += ", running"
	}
	return title
}

// AfterRun writes the findings among tasks that have just ended. It reads their history only if
// there are any, and does without it if it cannot be read.
func AfterRun(ctx context.Context, w io.Writer, histories outlier.Histories, tasks []record.Task) error {
	out := newScreen(w)
	tasks = slices.Clone(tasks)
	slices.SortFunc(tasks, func(a, b record.Task) int { return a.Compare(&b) })
	for step, err := range outlier.Steps(listing.Of(tasks)) {
		if err != nil {
			return err
		}
		findings, err := step.Find(ctx, histories, record.Time{})
		if err != nil {
			if findings, err = step.Find(ctx, store.Merge(), record.Time{}); err != nil {
				return err
			}
		}
		prefix := ""
		if tasks[0].Attempt != tasks[len(tasks)-1].Attempt {
			prefix = fmt.Sprintf("attempt %d: ", step.Attempt)
		}
		out.findings(prefix, sentences(findings, maxFindings))
	}
	return out.Flush()
}

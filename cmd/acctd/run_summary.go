package main

import (
	"context"
	"fmt"
	"io"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/internal/output/report"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

func showNotices(stderr io.Writer, step gather.StepInfo) {
	if step.Attempt == 1 {
		for _, notice := range step.Notices {
			warn(stderr, notice)
		}
	}
}

// summarize prints the ranks, each attempt's step, and the outliers of the last one.
func summarize(ctx context.Context, stderr io.Writer, records store.Reader, result gather.Result) {
	if len(result.Tasks) > 0 {
		_ = listing.Tasks(stderr, listing.Table, listing.Of(result.Tasks))
	}
	for i := range result.Steps {
		fmt.Fprintln(stderr, stepLine(&result.Steps[i]))
	}
	if len(result.Tasks) > 0 {
		_ = report.AfterRun(ctx, stderr, records, result.Tasks)
	}
}

func stepLine(step *record.Step) string {
	line := fmt.Sprintf("job %s step %s", step.Job, step.Step)
	if step.Attempt > 1 || step.State == record.Requeued {
		line += fmt.Sprintf(" attempt %d", step.Attempt)
	}
	line += ": " + string(step.State)
	if peak, known := step.MaxRSSBytes.Get(); known && step.Tasks > 1 {
		about := "about "
		if step.MaxRSSSource == record.Exact {
			about = ""
		}
		line += fmt.Sprintf("; its %d tasks held %s%s at once", step.Tasks, about, units.Size(peak))
	}
	return line
}

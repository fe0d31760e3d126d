package main

import (
	"context"
	"io"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/output/report"
	"github.com/acctd/acctd/store"
)

// showNotices prints the notices of a step once, and not again for each attempt.
func showNotices(stderr io.Writer, step gather.StepInfo) {
	if step.Attempt == 1 {
		for _, notice := range step.Notices {
			warn(stderr, notice)
		}
	}
}

// summarize prints the ranks, each attempt's step, and the outliers. A failure to print must not
// change the exit status of the run.
func summarize(ctx context.Context, stderr io.Writer, records store.Reader, result gather.Result) {
	_ = report.AfterRun(ctx, stderr, records, report.Run{Tasks: result.Tasks, Steps: result.Steps})
}

package report

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// Run is what one `acctd run` has recorded, over all its attempts.
type Run struct {
	Tasks []record.Task
	Steps []record.Step
}

// AfterRun writes the table of a run's tasks, a line for each attempt, and the findings. It reads the
// history only if there are findings, and does without it if it cannot be read.
func AfterRun(ctx context.Context, w io.Writer, histories outlier.Histories, run Run) error {
	tableErr := listing.Tasks(w, listing.Table, listing.Of(run.Tasks))
	for i := range run.Steps {
		fmt.Fprintln(w, attemptLine(&run.Steps[i]))
	}
	return errors.Join(tableErr, writeFindingsAmong(ctx, w, histories, run.Tasks))
}

func attemptLine(step *record.Step) string {
	line := fmt.Sprintf("job %s step %s", step.Job, step.Step)
	if step.Attempt > 1 || step.State == record.Requeued {
		line += fmt.Sprintf(" attempt %d", step.Attempt)
	}
	line += ": " + string(step.State)
	if peak, known := step.MaxRSSBytes.Get(); known && step.Tasks > 1 {
		held := units.Size(peak)
		if step.IsEstimate() {
			held = "about " + held
		}
		line += fmt.Sprintf("; its %d tasks held %s at once", step.Tasks, held)
	}
	return line
}

func writeFindingsAmong(ctx context.Context, w io.Writer, histories outlier.Histories, tasks []record.Task) error {
	out := newScreen(w)
	tasks = slices.Clone(tasks)
	slices.SortFunc(tasks, func(a, b record.Task) int { return a.Compare(&b) })
	for step, err := range outlier.Steps(listing.Of(tasks)) {
		if err != nil {
			return err
		}
		findings, err := step.Find(ctx, histories, record.Time{})
		if err != nil {
			noHistory := store.Merge()
			findings, err = step.Find(ctx, noHistory, record.Time{})
		}
		if err != nil {
			return err
		}
		prefix := ""
		if tasks[0].Attempt != tasks[len(tasks)-1].Attempt {
			prefix = fmt.Sprintf("attempt %d: ", step.Attempt)
		}
		out.findings(prefix, sentences(step, findings, maxFindings))
	}
	return out.Flush()
}

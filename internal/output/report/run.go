package report

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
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

// AfterRun writes the table of a run's ranks, a line for each attempt, and the findings. It does without what
// cannot be read of the found ranks and of the history.
func AfterRun(ctx context.Context, w io.Writer, records store.Reader, run Run) error {
	found, readErr := run.foundRanks(ctx, records)
	tasks := slices.Clone(run.Tasks)
	slices.SortFunc(tasks, func(a, b record.Task) int { return a.Compare(&b) })
	ranks := store.JoinRanks(listing.Of(found), listing.Of(tasks))
	var tableErr error
	if len(found) == 0 {
		tableErr = listing.Tasks(w, listing.Table, listing.Of(run.Tasks))
	} else {
		tableErr = listing.Ranks(w, listing.Table, ranks)
	}
	for i := range run.Steps {
		step := &run.Steps[i]
		holdsRanks := slices.ContainsFunc(found, func(rank record.Rank) bool { return rank.StepKey == step.StepKey })
		fmt.Fprintln(w, attemptLine(step, holdsRanks))
	}
	severalAttempts := len(tasks) > 0 && tasks[0].Attempt != tasks[len(tasks)-1].Attempt
	return errors.Join(readErr, tableErr, writeFindingsAmong(ctx, w, records, ranks, severalAttempts))
}

// foundRanks returns the ranks inside the run's tasks.
func (run *Run) foundRanks(ctx context.Context, records store.Reader) (found []record.Rank, _ error) {
	if len(run.Steps) == 0 {
		return nil, nil
	}
	ours := map[record.Reference]bool{}
	for i := range run.Tasks {
		ours[record.Reference(run.Tasks[i].ID)] = true
	}
	first := &run.Steps[0]
	query := record.Query{
		Jobs: []record.Selector{record.Selector(first.Job)}, Duplicates: true, UIDs: []uint32{first.UID}, Since: first.Start,
	}
	for rank, err := range store.FoundRanks(ctx, records, query) {
		if err != nil {
			return nil, err
		}
		if ours[rank.Within] && rank.Rank.Known() {
			found = append(found, rank)
		}
	}
	return found, nil
}

func attemptLine(step *record.Step, holdsRanks bool) string {
	line := fmt.Sprintf("job %s step %s", step.Job, step.Step)
	if step.Attempt > 1 || step.State == record.Requeued {
		line += fmt.Sprintf(" attempt %d", step.Attempt)
	}
	line += ": " + string(step.State)
	if peak, known := step.MaxRSSBytes.Get(); known && (step.Tasks > 1 || holdsRanks) {
		held := units.Size(peak)
		if step.IsEstimate() {
			held = "about " + held
		}
		who := fmt.Sprintf("its %d tasks", step.Tasks)
		if holdsRanks {
			who = "all its processes"
		}
		line += fmt.Sprintf("; %s held %s at once", who, held)
	}
	return line
}

func writeFindingsAmong(
	ctx context.Context, w io.Writer, histories outlier.Histories, ranks iter.Seq2[record.Rank, error], nameAttempt bool,
) error {
	out := newScreen(w)
	for step, err := range outlier.Steps(ranks) {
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
		if nameAttempt {
			prefix = fmt.Sprintf("attempt %d: ", step.Attempt)
		}
		if step.Launch != "" {
			prefix += step.Launch + ": "
		}
		out.findings(prefix, sentences(step, findings, maxFindings))
	}
	return out.Flush()
}

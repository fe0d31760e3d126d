package report

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// comparedStep is a step with its findings.
type comparedStep struct {
	*outlier.Step
	findings []outlier.Finding
}

// compareSteps finds the outliers of the selected steps, and holds only one step in memory at a time.
func compareSteps(
	ctx context.Context, reader store.Reader, selected *selection.Selection, now record.Time,
) iter.Seq2[comparedStep, error] {
	return func(yield func(comparedStep, error) bool) {
		for step, err := range selection.ComparedSteps(ctx, reader, selected) {
			var findings []outlier.Finding
			if err == nil {
				findings, err = step.Find(ctx, reader, now)
			}
			if !yield(comparedStep{step, findings}, err) {
				return
			}
		}
	}
}

// findingLine is one line of `acctd outliers --json`. Its keys are a stable interface.
type findingLine struct {
	outlier.Finding
	Text string `json:"text"`
}

// OutliersJSON writes one line for each finding in the selected steps.
func OutliersJSON(ctx context.Context, w io.Writer, reader store.Reader, selected *selection.Selection, now record.Time) error {
	encoder := json.NewEncoder(w)
	for step, err := range compareSteps(ctx, reader, selected, now) {
		if err != nil {
			return err
		}
		for _, finding := range step.findings {
			if err := encoder.Encode(findingLine{finding, Sentence(step.Step, &finding)}); err != nil {
				return err
			}
		}
	}
	return nil
}

// Outliers writes the findings in the selected steps as sentences, and returns the number of steps.
// A step without findings is shown only if the query names its job.
func Outliers(ctx context.Context, w io.Writer, reader store.Reader, selected *selection.Selection, now record.Time) (int, error) {
	out := newScreen(w)
	named := len(selected.Jobs) > 0
	var steps, withFindings int
	for step, err := range compareSteps(ctx, reader, selected, now) {
		if err != nil {
			return steps, err
		}
		steps++
		if len(step.findings) > 0 {
			withFindings++
		} else if !named {
			continue
		}
		out.outliers(stepTitle(step.Step, selected.Duplicates || !named), step)
		if err := out.Flush(); err != nil {
			return steps, err
		}
	}
	if !named && steps > 0 {
		fmt.Fprintf(out, "Outliers in %d of %s.\n", withFindings, countText(steps, "step"))
	}
	return steps, out.Flush()
}

func (s screen) outliers(title string, step comparedStep) {
	fmt.Fprintf(s, "%s: %s\n", s.styled(listing.Bold, title), sizeText(step.Step))
	if len(step.Ranks) < outlier.MinRanks {
		s.spreads(spreadRows(step.Step))
	}
	s.findings("  ", sentences(step.Step, step.findings, len(step.findings)))
	if len(step.findings) == 0 {
		s.wrapped("  ", noFindingsText(step.Step))
	}
}

func stepTitle(step *outlier.Step, dated bool) string {
	title := fmt.Sprintf("Job %s step %s", step.Job, step.Step)
	if step.Launch != "" {
		title = fmt.Sprintf("Job %s launch %s", step.Job, step.Launch)
	}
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

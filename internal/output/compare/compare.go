// Package compare writes the comparison of acctd's figures with sacct's, as text or as JSON.
package compare

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/acctd/acctd/internal/analysis/comparison"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

// JSON writes one line for each step.
func JSON(w io.Writer, steps iter.Seq2[comparison.Step, error]) error {
	encoder := json.NewEncoder(w)
	for step, err := range steps {
		if err != nil {
			return err
		}
		if err := encoder.Encode(step); err != nil {
			return err
		}
	}
	return nil
}

// Tables writes a table for each step.
func Tables(w io.Writer, steps iter.Seq2[comparison.Step, error]) error {
	for step, err := range steps {
		if err != nil {
			return err
		}
		if _, err := io.WriteString(w, heading(&step)+"\n"+table(&step)); err != nil {
			return err
		}
	}
	return nil
}

// Survey is for many jobs. It writes a table only for the steps that differ, one line for each of the others,
// and a summary if there were any steps.
func Survey(w io.Writer, steps iter.Seq2[comparison.Step, error]) error {
	counts := map[outcome]int{}
	for step, err := range steps {
		if err != nil {
			return err
		}
		result := outcomeOf(&step)
		counts[result]++
		text := heading(&step) + "\n" + table(&step)
		switch result {
		case agreed:
			text = heading(&step) + "; the figures agree\n"
		case notCompared:
			text = heading(&step) + "; " + reason(&step, step.MaxRSSBytes.Verdict) + "\n"
		}
		if _, err := io.WriteString(w, text); err != nil {
			return err
		}
	}
	if len(counts) == 0 {
		return nil
	}
	_, err := fmt.Fprintf(w,
		"%s: %d in agreement, %d with explained differences, %d with unexplained ones, %d not compared.\n",
		count(counts[agreed]+counts[explained]+counts[unexplained]+counts[notCompared], "step"),
		counts[agreed], counts[explained], counts[unexplained], counts[notCompared])
	return err
}

// outcome is how a whole step compares. A figure that one side lacks counts as a difference with a reason.
type outcome int

const (
	agreed outcome = iota
	explained
	unexplained
	notCompared
)

func outcomeOf(step *comparison.Step) outcome {
	var verdicts []comparison.Verdict
	for _, figure := range step.Figures() {
		verdicts = append(verdicts, figure.Verdict)
	}
	switch {
	case !slices.ContainsFunc(verdicts, comparison.Verdict.Compared):
		return notCompared
	case slices.Contains(verdicts, comparison.Unexplained):
		return unexplained
	case slices.ContainsFunc(verdicts, func(v comparison.Verdict) bool { return v != comparison.Agree }):
		return explained
	default:
		return agreed
	}
}

func heading(step *comparison.Step) string {
	name := fmt.Sprintf("Job %s step %s", step.Job, step.Step)
	if step.Attempt > 1 {
		name += fmt.Sprintf(", attempt %d", step.Attempt)
	}
	size := count(step.Tasks, "task") + " on " + count(step.Nodes, "node")
	if step.IsPartial() {
		size = fmt.Sprintf("acctd has %d of %s, on %d of %s", step.Tasks, count(int(step.SacctTasks.Or(0)), "task"),
			step.Nodes, count(int(step.SacctNodes.Or(0)), "node"))
	}
	return listing.Text(name) + ": " + size
}

func table(step *comparison.Step) string {
	aligner := listing.NewAligner([]listing.Column{{}, {Title: "ACCTD", Right: true}, {Title: "SACCT", Right: true}, {}})
	row := func(name string, figure comparison.Figure, format func(int64) string) []string {
		return []string{
			name, listing.Figure(figure.Acctd, format, listing.Unknown),
			listing.Figure(figure.Sacct, format, listing.Unknown), reason(step, figure.Verdict),
		}
	}
	memory := row("MaxRSS", step.MaxRSSBytes, units.Size)
	memory[1] = listing.Peak(record.Peak{MaxRSSBytes: step.MaxRSSBytes.Acctd, MaxRSSSource: step.MaxRSSSource})
	rows := [][]string{
		aligner.Titles(), memory, row("CPU time", step.CPUUS, units.Span),
		row("Read", step.ReadBytes, units.Size), row("Written", step.WriteBytes, units.Size),
	}
	for _, cells := range rows {
		aligner.Fit(cells)
	}
	var text strings.Builder
	for _, cells := range rows {
		text.WriteString("  " + aligner.Line(cells) + "\n")
	}
	return text.String()
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

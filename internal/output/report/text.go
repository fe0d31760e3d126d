package report

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

// wrapWidth is the width at which sentences wrap.
const wrapWidth = 110

// screen writes lines to a terminal or a file. Its writer keeps the first error for Flush.
type screen struct {
	*bufio.Writer
	colour bool
}

func newScreen(w io.Writer) screen { return screen{bufio.NewWriter(w), listing.WantsColour(w)} }

func (s screen) styled(style listing.Style, text string) string {
	if !s.colour {
		return text
	}
	return style.Apply(text)
}

// Text writes the reports for a terminal.
func Text(w io.Writer, reports []Report) error {
	out := newScreen(w)
	for i, report := range reports {
		if i > 0 {
			fmt.Fprintln(out)
		}
		report.writeText(out)
	}
	return out.Flush()
}

func (j *Job) writeText(s screen) { s.job(j.summarise()) }

func (s screen) headline(h headline) {
	fmt.Fprintf(s, "  %-11s%s\n", h.Label, s.styled(listing.Bold, h.Value))
	for _, note := range h.Notes {
		s.wrapped("             ", note)
	}
}

func (s screen) job(sum summary) {
	s.heading(sum.Title, sum.Name, sum.State, sum.Facts)
	for _, note := range sum.Notes {
		s.wrapped("  ", note)
	}
	fmt.Fprintln(s)
	for _, h := range slices.Concat([]headline{sum.CPU, sum.Memory}, sum.Devices, []headline{sum.Advice}) {
		s.headline(h)
	}
	lastVerdict := ""
	for i, step := range sum.Steps {
		// A step of one rank takes one line, and a run of them needs no gaps.
		if i == 0 || len(step.Spreads)+len(sum.Steps[i-1].Spreads) > 0 {
			fmt.Fprintln(s)
		}
		s.heading(step.Title, step.Name, step.State, step.Facts)
		if len(sum.Steps) <= 2 || len(step.Findings) > 0 {
			s.spreads(step.Spreads)
		} else {
			s.ratios(step.Spreads)
		}
		s.findings("  ", step.Findings)
		// What many steps have in common is said once.
		verdict := joinWords(step.NoFindings, step.Balance)
		if step.NoFindings != "" && verdict == lastVerdict {
			verdict = "No outliers, compared as above."
		} else if verdict != "" {
			lastVerdict = verdict
		}
		for _, line := range append(step.Diagnoses, verdict) {
			s.wrapped("  ", line)
		}
		if len(sum.Steps) <= 2 || len(step.Findings) > 0 {
			s.splits(step.Splits)
		}
	}
}

func (s screen) splits(rows [][]string) {
	width := 0
	for _, row := range rows {
		width = max(width, len(row[0]))
	}
	for _, row := range rows {
		fmt.Fprintf(s, "  %-*s", width, row[0])
		for _, cell := range row[1:] {
			fmt.Fprintf(s, " %10s", cell)
		}
		fmt.Fprintln(s)
	}
}

func (s screen) heading(title, name string, state record.State, facts []string) {
	if name != "" {
		title += " (" + name + ")"
	}
	stateText := string(state)
	if state != record.Completed && state != record.Running {
		stateText = s.styled(listing.Red, stateText)
	}
	fmt.Fprintf(s, "%s: %s, %s\n", s.styled(listing.Bold, title), stateText, strings.Join(facts, ", "))
}

func (s screen) spreads(rows []spreadRow) {
	if len(rows) == 0 {
		return
	}
	width := 0
	for _, row := range rows {
		width = max(width, len(row.Metric))
	}
	for _, row := range append([]spreadRow{{"", "MIN", "MEDIAN", "MAX", "MAX/MEDIAN", "LARGEST"}}, rows...) {
		line := fmt.Sprintf("  %-*s %10s %10s %10s %11s  %s",
			width, row.Metric, row.Min, row.Median, row.Max, row.Ratio, listing.Text(row.Largest))
		fmt.Fprintln(s, strings.TrimRight(line, " "))
	}
}

// ratios writes the spreads on one line.
func (s screen) ratios(rows []spreadRow) {
	var parts []string
	for _, row := range rows {
		parts = append(parts, row.Metric+" "+row.Ratio)
	}
	if len(parts) > 0 {
		s.wrapped("  ", "Largest over median: "+strings.Join(parts, ", ")+".")
	}
}

// findings writes each finding on one line, however long, so that grep shows all of it.
func (s screen) findings(indent string, lines []string) {
	for _, line := range lines {
		fmt.Fprintf(s, "%s%s %s\n", indent, s.styled(listing.Yellow, "!"), listing.Text(line))
	}
}

// wrapped writes text, breaking it between sentences only, so that a phrase can be searched for.
func (s screen) wrapped(indent, text string) {
	line := ""
	for sentence := range strings.SplitAfterSeq(listing.Text(text), ". ") {
		if line != "" && len(indent)+len(line)+len(sentence) > wrapWidth {
			fmt.Fprintln(s, indent+strings.TrimSpace(line))
			line = ""
		}
		line += sentence
	}
	if line != "" {
		fmt.Fprintln(s, indent+line)
	}
}

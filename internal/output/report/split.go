package report

// This file shows where each rank's time went: into work, into waiting inside MPI or OpenMP, into waiting for a CPU,
// and the rest.

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
)

// balanceText gives the load balance. Without one, it warns that equal CPU time does not prove equal work.
func (s *step) balanceText() string {
	balance, known := s.Balance()
	switch {
	case !known && len(s.Ranks) > 1 && !slices.ContainsFunc(s.Ranks, hasMPI) && len(s.Splits()) > 0:
		return "The time in MPI is unknown. If the program has an MPI linked statically, its waiting counts as work."
	case !known && s.diagnosis.EqualCPUTime:
		return "The ranks used about equal CPU time. That says nothing of their work: an MPI rank that waits also spins, " +
			"and their time in MPI is unknown."
	case !known:
		return ""
	}
	text := "Load balance is " + percentText(balance.Share)
	// Closer to even than this, the error of sampling is as large as the gain.
	if balance.Share >= 0.9 {
		return text + "."
	}
	if s.Live() {
		return text + ": with even work it would be up to " + units.Span(balance.SoonerUS) + " further by now."
	}
	return text + ": with even work it would end up to " + units.Span(balance.SoonerUS) + " sooner."
}

func hasMPI(rank *outlier.Rank) bool { return rank.MPIUS.Known() }

// splitPart is one part of a rank's time.
type splitPart struct {
	Title, Class string
	share        func(*outlier.Split) float64
}

// splitParts leaves out the libraries that no rank spent time in.
func splitParts(splits []outlier.Split) []splitPart {
	parts := []splitPart{{"work", "work", func(s *outlier.Split) float64 { return s.Work }}}
	for _, part := range []splitPart{
		{"in MPI", "mpi", func(s *outlier.Split) float64 { return s.MPI }},
		{"in OpenMP", "openmp", func(s *outlier.Split) float64 { return s.OpenMP }},
	} {
		if slices.ContainsFunc(splits, func(s outlier.Split) bool { return part.share(&s) > 0 }) {
			parts = append(parts, part)
		}
	}
	return append(parts,
		splitPart{"no CPU", "nocpu", func(s *outlier.Split) float64 { return s.NoCPU }},
		splitPart{"the rest", "rest", func(s *outlier.Split) float64 { return s.Rest }})
}

func byWork(a, b outlier.Split) int { return cmp.Compare(a.WorkUS, b.WorkUS) }

// splitTable has a row of titles, and one for each rank. Of many ranks it shows three.
func splitTable(splits []outlier.Split) [][]string {
	const maxRows = 8
	if len(splits) == 0 {
		return nil
	}
	parts := splitParts(splits)
	rows := [][]string{{"Time of"}}
	for _, part := range parts {
		rows[0] = append(rows[0], part.Title)
	}
	add := func(split *outlier.Split, note string) {
		row := []string{fmt.Sprintf("rank %d%s", split.Rank.Number, note)}
		for _, part := range parts {
			row = append(row, percentText(part.share(split)))
		}
		rows = append(rows, row)
	}
	if len(splits) <= maxRows {
		for i := range splits {
			add(&splits[i], "")
		}
		return rows
	}
	sorted := slices.SortedStableFunc(slices.Values(splits), byWork)
	add(&sorted[len(sorted)-1], " (most work)")
	add(&sorted[len(sorted)/2], " (median)")
	add(&sorted[0], " (least work)")
	return rows
}

// splitChart has a stacked column for each rank, in a box of splitWidth by splitHeight.
type splitChart struct {
	Parts          []splitArea
	RanksPerColumn int
	Labels         []splitLabel
}

type splitArea struct {
	splitPart
	Path string
}

type splitLabel struct {
	X    string
	Text string
	Odd  bool
}

const (
	splitLeft, splitWidth = 44.0, 1040.0
	splitTop, splitHeight = 18.0, 150.0
	maxSplitColumns       = 200
)

// newSplitChart returns nil if no rank's split is known. A column that stands for several ranks shows the one with the
// most work, since the others wait for that one.
func newSplitChart(splits []outlier.Split, findings []outlier.Finding) *splitChart {
	if len(splits) == 0 {
		return nil
	}
	chart := &splitChart{RanksPerColumn: (len(splits) + maxSplitColumns - 1) / maxSplitColumns}
	var columns []outlier.Split
	for some := range slices.Chunk(splits, chart.RanksPerColumn) {
		columns = append(columns, slices.MaxFunc(some, byWork))
	}
	pitch := splitWidth / float64(len(columns))
	width := min(pitch*0.85, 120)
	tops := make([]float64, len(columns))
	for _, part := range splitParts(splits) {
		var path []byte
		for i := range columns {
			height := part.share(&columns[i]) * splitHeight
			tops[i] += height
			path = fmt.Appendf(path, "M%.1f %.1fh%.1fv%.1fh-%.1fz",
				splitLeft+pitch*(float64(i)+0.5)-width/2, splitTop+splitHeight-tops[i], width, height, width)
		}
		chart.Parts = append(chart.Parts, splitArea{part, string(path)})
	}
	chart.label(splits, columns, findings)
	return chart
}

// label puts some ranks' numbers below the chart, and above it the rank with the most work if that is a finding.
func (c *splitChart) label(splits, columns []outlier.Split, findings []outlier.Finding) {
	const maxLabels = 16
	middle := func(i int) string {
		return fmt.Sprintf("%.1f", splitLeft+splitWidth*(float64(i)+0.5)/float64(len(columns)))
	}
	for i := 0; i < len(columns); i += (len(columns) + maxLabels - 1) / maxLabels {
		c.Labels = append(c.Labels, splitLabel{X: middle(i), Text: fmt.Sprint(splits[i*c.RanksPerColumn].Rank.Number)})
	}
	most := slices.MaxFunc(columns, byWork)
	if slices.ContainsFunc(findings, func(f outlier.Finding) bool {
		return f.Metric.Key == outlier.Work && slices.Contains(f.Ranks, most.Rank.Number)
	}) {
		c.Labels = append(c.Labels, splitLabel{middle(slices.Index(columns, most)), fmt.Sprint("rank ", most.Rank.Number), true})
	}
}

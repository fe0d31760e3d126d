package report

import (
	"cmp"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/record"
)

// Sentence puts one of a step's findings into words.
func Sentence(step *outlier.Step, f *outlier.Finding) string {
	first := step.Ranks[f.Members()[0]]
	if f.Metric.Key == outlier.OOM {
		return killSentence(f, first)
	}
	if !f.Metric.Compared() {
		return troubleSentence(f)
	}
	words := wordsFor(f.Metric)
	verb := words.past
	if !first.State.Final() {
		verb = words.perfect
	}
	text := joinWords(whoText(f), verb, comparisonText(f, words))
	if f.FromStart {
		text += ", from the start"
	} else if ms, known := f.SinceMS.Get(); known {
		text += ", from " + offsetText(ms)
	}
	switch cause := causeText(step, f); {
	case cause != "":
		text += cause
	case len(f.Ranks) == 1 && f.Direction == outlier.Low && first.State == record.Failed:
		text += "; it failed"
	case f.Kind == outlier.Root && f.Direction == outlier.High:
		text += "; extra load on rank 0 is common"
	case f.Kind == outlier.Group && f.Cause == "":
		text += "; they may have another role"
	}
	return text
}

// comparisonText sets the finding's value against the median, as a ratio unless that is extreme.
func comparisonText(f *outlier.Finding, words metricWords) string {
	format := formatOf(f.Metric).text
	value, median := format(f.Value.Or(0)), format(f.Median.Or(0))
	if len(f.Ranks) > 1 {
		value += " each"
	}
	if f.Ratio == nil || *f.Ratio < 0.01 || *f.Ratio >= 1000 {
		return joinWords(value, words.afterValue, "against a median of", median)
	}
	return joinWords(ratioText(*f.Ratio), "times the median", words.afterMedian, "("+value+" against "+median+")")
}

func killSentence(f *outlier.Finding, first *outlier.Rank) string {
	kills := max(f.Value.Or(1), 1)
	text := whoText(f)
	switch {
	case len(f.Ranks) > 1:
		text += " had OOM kills"
	case first.State == record.OutOfMemory:
		text += " was OOM-killed"
	default:
		text += " lost " + countText(int(kills), "process") + " to the OOM killer"
	}
	ms, known := f.SinceMS.Get()
	switch {
	case !known:
		return text
	case kills > 1:
		return text + ", the first at " + offsetText(ms)
	default:
		return text + " at " + offsetText(ms)
	}
}

// whoText names the ranks and nodes that a finding is about.
func whoText(f *outlier.Finding) string {
	where := f.Nodes[0]
	if len(f.Nodes) > 1 {
		where = countText(len(f.Nodes), "node")
	}
	switch {
	case len(f.Ranks) == 1:
		return fmt.Sprintf("rank %d on %s", f.Ranks[0], where)
	case f.Kind == outlier.All && len(f.Ranks) == 2:
		return "both ranks on " + where
	case f.Kind == outlier.All:
		return fmt.Sprintf("all %s on %s", countText(len(f.Ranks), "rank"), where)
	case f.Kind == outlier.OneNode:
		return fmt.Sprintf("node %s (ranks %s)", where, rankList(f.Ranks))
	default:
		return fmt.Sprintf("%s (%s) on %s", countText(len(f.Ranks), "rank"), rankList(f.Ranks), where)
	}
}

// maxFindings keeps a report, or the end of a run, to one screen.
const maxFindings = 8

// sentences puts at most limit findings into words, and says where the rest can be seen.
func sentences(step *outlier.Step, findings []outlier.Finding, limit int) []string {
	var lines []string
	for i := range findings[:min(len(findings), limit)] {
		lines = append(lines, Sentence(step, &findings[i]))
	}
	if more := len(findings) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more; see 'acctd outliers -j %s.%s'", more, step.Job, cmp.Or(step.Launch, step.Step)))
	}
	return lines
}

// noFindingsText is what can be said of a step without findings. It names all that was compared.
func noFindingsText(step *outlier.Step) string {
	if len(step.Ranks) < 2 {
		return "There is no second rank to compare with."
	}
	coverage := step.Coverage()
	if len(coverage.Compared) == 0 {
		return "Too few figures are known to compare the ranks."
	}
	text, lacking := "No outliers in "+nounsText(coverage.Compared, "or")+".", " Unknown, and so not compared: "
	if step.Live() {
		text, lacking = "No outliers so far in "+nounsText(coverage.Compared, "or")+".", " Not yet comparable: "
	}
	if len(coverage.Unknown) > 0 {
		text += lacking + nounsText(coverage.Unknown, "and") + "."
	}
	if len(step.Ranks) < outlier.MinRanks {
		text += fmt.Sprintf(" Among %d ranks, only a gross difference is found.", len(step.Ranks))
	}
	return text
}

func nounsText(metrics []outlier.Metric, conjunction string) string {
	nouns := make([]string, len(metrics))
	for i, metric := range metrics {
		nouns[i] = wordsFor(metric).noun
	}
	return english.WordSeries(nouns, conjunction)
}

// spreadRow is a row of the table of spreads.
type spreadRow struct{ Metric, Min, Median, Max, Ratio, Largest string }

func spreadRows(step *outlier.Step) []spreadRow {
	if len(step.Ranks) < 2 {
		return nil
	}
	var rows []spreadRow
	for _, spread := range step.Spreads() {
		words, format := wordsFor(spread.Metric), formatOf(spread.Metric).text
		if words.hideTrivial && spread.Trivial() {
			continue
		}
		row := spreadRow{
			Metric: words.noun, Ratio: "-",
			Min: format(spread.Min), Median: format(spread.Median), Max: format(spread.Max),
		}
		if spread.Metric.Key == outlier.Elapsed && spread.Min == spread.Max && step.Live() {
			row.Metric = "compared at age"
		}
		if spread.Ranks < len(step.Ranks) {
			row.Metric += fmt.Sprintf(" (%d known)", spread.Ranks)
		}
		if spread.Median > 0 {
			row.Ratio = ratioText(float64(spread.Max) / float64(spread.Median))
		}
		if spread.Max > spread.Min {
			row.Largest = fmt.Sprintf("rank %d on %s", spread.Largest.Number, spread.Largest.Node)
		}
		rows = append(rows, row)
	}
	return rows
}

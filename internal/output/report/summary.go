package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

// summary is a job's report in words, the same for the terminal and the page. Users' text in it has
// no control characters.
type summary struct {
	Title, Name string
	State       record.State
	Facts       []string
	Notes       []string
	CPU, Memory figure
	Advice      figure
	Steps       []stepSummary
}

type stepSummary struct {
	Title, Name string
	State       record.State
	Facts       []string
	Spreads     []spreadRow
	Findings    []string
	Verdict     string   // in place of findings
	Stories     []string // of OOM kills and growth
	Balance     string
}

type spreadRow struct{ Metric, Min, Median, Max, Ratio, Largest string }

const maxNameColumns = 60

func nameText(name string) string { return listing.Cut(listing.Text(name), maxNameColumns) }

func (j *Job) summarise() summary {
	first := &j.nodes[0]
	sum := summary{Title: "Job " + j.Job, Name: nameText(first.Name), State: j.State, CPU: j.cpuUse(), Memory: j.memoryUse()}
	sum.Facts = append(j.elapsedFact(j.Outcome), outlier.Count(len(j.nodes), "node"), outlier.Count(len(j.steps), "step"),
		"user "+nameText(cmp.Or(first.User, fmt.Sprint(j.UID))))
	if j.Start.Known() {
		sum.Facts = append(sum.Facts, "started "+j.Start.Time().Format("2006-01-02 15:04:05 UTC"))
	}
	if j.Origin != record.OriginRun {
		sum.Facts = append(sum.Facts, "origin "+string(j.Origin))
	}
	if len(j.earlier) > 0 {
		sum.Notes = append(sum.Notes, j.attemptsNote())
	}
	if hidden := len(j.steps) - len(j.shown); hidden > 0 {
		sum.Notes = append(sum.Notes, fmt.Sprintf("Not shown: %s. Select one with -j %s.STEP.", outlier.Count(hidden, "more step"), j.Job))
	}
	memory, cpu := j.memoryAdvice(), j.cpuAdvice()
	sum.Advice = figure{
		Label: "Next time", Value: cmp.Or(strings.TrimSpace(memory.Value+" "+cpu.Value), "unknown"),
		Notes: slices.Concat(memory.Notes, cpu.Notes),
	}
	for _, s := range j.shown {
		sum.Steps = append(sum.Steps, j.summariseStep(s))
	}
	return sum
}

func (j *Job) elapsedFact(o record.Outcome) []string {
	if ms := j.elapsedMS(o); ms.Known() {
		return []string{spanText(ms) + " elapsed"}
	}
	return nil
}

func (j *Job) attemptsNote() string {
	text := fmt.Sprintf("This is attempt %d.", j.Attempt)
	for _, a := range j.earlier[max(len(j.earlier)-3, 0):] {
		text += fmt.Sprintf(" Attempt %d: %s after %s", a.Attempt, a.State, spanText(j.elapsedMS(a.Outcome)))
		if killed(a.rows) {
			text += ", with an OOM kill"
		}
		text += "."
	}
	return text
}

func (j *Job) summariseStep(s *step) stepSummary {
	sum := stepSummary{
		Title: "Step " + s.Key.Step, Name: nameText(s.Name), State: s.outcome.State,
		Facts:   append(j.elapsedFact(s.outcome), extent(s.Step)),
		Stories: s.oomStory(), Balance: s.balance(), Spreads: spreadRows(s.Step),
	}
	var peak record.Peak
	for i := range s.rows {
		if s.rows[i].MaxRSSBytes.Or(-1) > peak.MaxRSSBytes.Or(-1) {
			peak = s.rows[i].Peak
		}
	}
	if len(j.steps) > 1 && peak.MaxRSSBytes.Known() {
		sum.Facts = append(sum.Facts, "peak "+peakText(peak)+" per node")
	}
	if growth := j.growthStory(s); growth != "" {
		sum.Stories = append(sum.Stories, growth)
	}
	sum.Findings = sentences(s.findings, maxFindings)
	if len(s.findings) == 0 && len(s.Ranks) > 1 {
		sum.Verdict = verdict(s.Step)
	}
	return sum
}

func extent(s *outlier.Step) string {
	if len(s.Ranks) == 0 {
		return "no ranks"
	}
	return outlier.Count(len(s.Ranks), "rank") + " on " + outlier.Count(s.Nodes(), "node")
}

// verdict is what can be said of a step without findings.
func verdict(s *outlier.Step) string {
	if len(s.Ranks) < outlier.MinRanks {
		return fmt.Sprintf("Too few ranks to call one an outlier; that takes %d.", outlier.MinRanks)
	}
	var unknown []string
	for _, metric := range outlier.Compared() {
		if spread, _ := s.Spread(metric); spread.Ranks < outlier.MinRanks {
			unknown = append(unknown, metric.Noun())
		}
	}
	switch {
	case len(unknown) == len(outlier.Compared()):
		return "Too few figures are known to compare the ranks."
	case len(unknown) == 0:
		return "No outliers."
	case s.Live():
		return "No outliers so far. Not yet comparable: " + strings.Join(unknown, ", ") + "."
	default:
		return "No outliers. Unknown, and so not compared: " + strings.Join(unknown, ", ") + "."
	}
}

// maxFindings keeps a report, or the end of a run, to one screen.
const maxFindings = 8

func sentences(findings []outlier.Finding, most int) []string {
	var lines []string
	for i := range findings[:min(len(findings), most)] {
		lines = append(lines, findings[i].Text)
	}
	if more := len(findings) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more; see 'acctd outliers -j %s.%s'", more, findings[0].Job, findings[0].Step))
	}
	return lines
}

func spreadRows(s *outlier.Step) []spreadRow {
	var rows []spreadRow
	for _, metric := range outlier.Compared() {
		spread, known := s.Spread(metric)
		if !known || len(s.Ranks) < 2 || (spread.Trivial() && (metric == outlier.Read || metric == outlier.Write)) {
			continue
		}
		row := spreadRow{
			Metric: metric.Noun(), Min: metric.Format(spread.Min), Median: metric.Format(spread.Median), Max: metric.Format(spread.Max), Ratio: "-",
		}
		if metric == outlier.Elapsed && spread.Min == spread.Max && s.Live() {
			row.Metric = "compared at age"
		}
		if spread.Ranks < len(s.Ranks) {
			row.Metric += fmt.Sprintf(" (%d known)", spread.Ranks)
		}
		if spread.Median > 0 {
			row.Ratio = outlier.Times(float64(spread.Max) / float64(spread.Median))
		}
		if spread.Max > spread.Min {
			row.Largest = fmt.Sprintf("rank %d on %s", spread.Largest.Number, spread.Largest.Node)
		}
		rows = append(rows, row)
	}
	return rows
}

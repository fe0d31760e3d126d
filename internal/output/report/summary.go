package report

import (
	"cmp"
	"fmt"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

// summary is a job's report in words, the same for the terminal and the page. Users' text in it has
// no control characters.
type summary struct {
	Title, Name         string
	State               record.State
	Facts               []string
	Notes               []string
	CPU, Memory, Advice headline
	Devices             []headline
	Steps               []stepSummary
}

type stepSummary struct {
	Title, Name string
	State       record.State
	Facts       []string
	Spreads     []spreadRow
	Findings    []string
	NoFindings  string // shown in place of findings
	Diagnoses   []string
	Balance     string
	Splits      [][]string // a table
}

// headline is one of a job's main answers, and the sentences that back it.
type headline struct {
	Label, Value string
	Notes        []string
	Percent      record.Int // of what was requested
}

func (h *headline) note(format string, args ...any) {
	h.Notes = append(h.Notes, fmt.Sprintf(format, args...))
}

// unknownText stands for a figure that is unknown.
const unknownText = "unknown"

func (j *Job) summarise() summary {
	last := &j.view.Last
	sum := summary{
		Title: "Job " + last.Job, Name: nameText(last.Nodes[0].Name), State: last.State, Facts: j.facts(), Notes: j.notes(),
		CPU: j.cpuHeadline(), Memory: j.memoryHeadline(), Advice: j.adviceHeadline().headline, Devices: j.deviceHeadlines(),
	}
	if last.Flags.Has(record.FromSacct) {
		sum.Notes = append(sum.Notes, "These figures are Slurm's, imported from sacct. Its MaxRSS is sampled, and may count cached files.")
	}
	if len(j.view.Earlier) > 0 {
		sum.Notes = append(sum.Notes, j.attemptsNote())
	}
	if hidden := len(last.Steps) + len(last.Launches) - len(j.shown); hidden > 0 {
		note := fmt.Sprintf("Not shown: %s. Select one with -j %s.STEP.", countText(hidden, "more step"), last.Job)
		if len(last.Launches) > 0 {
			note = fmt.Sprintf("Not shown: %d more of its steps and launches; 'acctd outliers -j %s' has them all.",
				hidden, last.Job)
		}
		sum.Notes = append(sum.Notes, note)
	}
	for _, s := range j.shown {
		sum.Steps = append(sum.Steps, j.summariseStep(s))
	}
	return sum
}

// facts returns the short phrases that follow the job's title.
func (j *Job) facts() []string {
	last := &j.view.Last
	user := nameText(cmp.Or(last.Nodes[0].User, fmt.Sprint(last.UID)))
	facts := j.elapsedFact(last.Outcome)
	if ms := last.SuspendedUntil(last.End.Min(j.view.Now)); ms > 0 {
		facts = append(facts, listing.SpanOfMS(ms)+" of that suspended")
	}
	if state := last.JobState; last.State.Final() && state != "" && state != string(last.State) {
		facts = append(facts, nameText(state)+" in Slurm")
	}
	nodes := max(len(last.Nodes), int(last.JobNodes.Or(0)))
	facts = append(facts, countText(nodes, "node"), countText(len(last.Steps), "step"), "user "+user)
	if last.Start.Known() {
		facts = append(facts, "started "+last.Start.Time().Format("2006-01-02 15:04:05 UTC"))
	}
	if last.Origin != record.OriginRun {
		facts = append(facts, "origin "+string(last.Origin))
	}
	return facts
}

func (j *Job) elapsedFact(o record.Outcome) []string {
	if ms, known := j.view.ElapsedMS(o).Get(); known {
		return []string{listing.SpanOfMS(ms) + " elapsed"}
	}
	return nil
}

func (j *Job) attemptsNote() string {
	const maxAttempts = 3
	earlier := j.view.Earlier
	text := fmt.Sprintf("This is attempt %d.", j.view.Attempt)
	for _, attempt := range earlier[max(len(earlier)-maxAttempts, 0):] {
		elapsed := listing.Figure(j.view.ElapsedMS(attempt.Outcome), listing.SpanOfMS, unknownText)
		text += fmt.Sprintf(" Attempt %d: %s after %s", attempt.Attempt, attempt.State, elapsed)
		if attempt.Rows.HadOOMKill() {
			text += ", with an OOM kill"
		}
		text += "."
	}
	return text
}

func (j *Job) summariseStep(s *step) stepSummary {
	ranks := s.Step.Step
	sum := stepSummary{
		Title: "Step " + s.Key.Step, Name: nameText(s.Name), State: s.Outcome.State,
		Facts:     append(j.elapsedFact(s.Outcome), sizeText(ranks)),
		Spreads:   spreadRows(ranks),
		Findings:  sentences(ranks, s.Findings, maxFindings),
		Diagnoses: s.diagnosisLines(),
		Balance:   s.balanceText(),
		Splits:    splitTable(s.Splits()),
	}
	if s.Launch != "" {
		sum.Title = "Launch " + s.Launch
	}
	if s.Outcome.Flags.Has(record.FromSacct) {
		sum.Facts = append(j.elapsedFact(s.Outcome), countText(s.Rows[0].Tasks, "task"))
	}
	if s.HoldsRanks {
		sum.Facts = append(j.elapsedFact(s.Outcome), countText(len(s.Ranks), "task")+" with ranks inside")
	}
	if peak := s.Rows.HighestPeak(); len(j.view.Last.Steps) > 1 && peak.MaxRSSBytes.Known() {
		sum.Facts = append(sum.Facts, "peak "+listing.Peak(peak)+" per node")
	}
	if len(s.Findings) == 0 && len(s.Ranks) > 1 && !s.HoldsRanks {
		sum.NoFindings = noFindingsText(ranks)
	}
	return sum
}

// sizeText says how many ranks and nodes a step has.
func sizeText(s *outlier.Step) string {
	if len(s.Ranks) == 0 {
		return "no ranks"
	}
	return countText(len(s.Ranks), "rank") + " on " + countText(s.Nodes(), "node")
}

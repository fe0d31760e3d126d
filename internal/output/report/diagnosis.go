package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/acctd/acctd/internal/analysis/diagnosis"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

const minimumNote = "This is only a minimum: some processes were not measured to their end."

func (j *Job) cpuHeadline() headline {
	use := j.diagnosis.CPU
	h := headline{Label: "CPU", Value: listing.Figure(use.UsedUS, units.Span, unknownText), Percent: use.Percent}
	if !use.UsedUS.Known() {
		return h
	}
	if use.Percent.Known() {
		h.Value = fmt.Sprintf("%s%% of %s", use.Percent, countText(use.CPUs, "CPU"))
		h.note("CPU time: %s.", units.Span(use.UsedUS.Or(0)))
		h.note("Busy on average: %.1f CPUs.", use.Busy)
	}
	if use.Percent.Known() && use.Assumed {
		h.note("One CPU per rank is assumed.")
	}
	if use.Minimum {
		h.note(minimumNote)
	}
	if silent := j.view.Last.SilentNodes(); silent > 0 {
		h.note("No record from %s: nothing ran there, or this is only a minimum.", countText(silent, "node"))
	}
	if lag := j.view.RowLag(); lag > 0 {
		h.note("Totals may be %s behind the last poll.", units.Clock(int64(math.Ceil(lag.Seconds()))))
	}
	return h
}

func (j *Job) memoryHeadline() headline {
	use := j.diagnosis.Memory
	h := headline{Label: "Memory", Value: unknownText, Percent: use.Percent}
	node := use.Fullest
	if node == nil {
		return h
	}
	h.Value = listing.Peak(node.Peak)
	if use.Percent.Known() {
		h.Value = fmt.Sprintf("%s%% of %s", use.Percent, units.Size(node.MemLimitBytes.Or(0)))
	}
	h.note("Simultaneous peak: %s on %s.", listing.Peak(node.Peak), node.Node)
	if needed := node.MaxNeededBytes.Or(0); needed-node.MaxRSSBytes.Or(0) >= max(needed/20, 4*units.MiB) {
		h.note("With all else that a limit counts: %s.", neededText(&node.Usage))
	}
	if j.view.Last.Flags.MissedEnd() {
		h.note(minimumNote)
	}
	if j.view.Last.Flags.Has(record.SharedLeft) && len(j.view.Last.Steps) > 1 {
		h.note("A step left shared memory behind, which the peaks of later steps lack.")
	}
	if use.Largest != nil {
		noun := "task"
		if use.Largest.Step.Launch != "" {
			noun = "rank"
		}
		h.note("Largest %s: %s, %s.", noun, listing.Peak(use.Largest.Peak), j.rankText(*use.Largest))
	}
	if program := j.view.Last.PeakProgram; program != nil {
		h.note("The peak was set by %s, which held about %s.", nameText(program.Name), units.Size(program.Bytes))
	}
	return h
}

// rankNoun is "task" for a step whose ranks are inside its tasks, so that the two are not confused.
func rankNoun(step *jobview.Step) string {
	if step.HoldsRanks {
		return "task"
	}
	return "rank"
}

// rankText names a rank, and its step or launch too if the job has several.
func (j *Job) rankText(rank jobview.Rank) string {
	text := fmt.Sprintf("%s %d", rankNoun(rank.Step), rank.Number)
	switch last, launch := &j.view.Last, rank.Step.Launch; {
	case launch != "" && len(last.Launches) > 1:
		return text + " of launch " + launch
	case launch == "" && len(last.Steps) > 1:
		return text + " of step " + rank.Step.Key.Step
	default:
		return text
	}
}

// diagnosisLines returns the lines that follow a step's findings, in the text and on the page. Each
// of the functions that it calls returns "" if it has nothing to say.
func (s *step) diagnosisLines() []string {
	lines := []string{
		oomKillText(s.diagnosis.OOMKill, rankNoun(s.Step)),
		growthBeforeKillText(s.diagnosis.OOMKill, rankNoun(s.Step)),
		growthText(s.diagnosis.Growth, rankNoun(s.Step), !s.Outcome.State.Final()),
		gpuGrowthText(s.diagnosis.GPUGrowth, rankNoun(s.Step)),
	}
	return slices.DeleteFunc(lines, func(line string) bool { return line == "" })
}

func oomKillText(kill *diagnosis.OOMKill, noun string) string {
	if kill == nil {
		return ""
	}
	if kill.Victim == nil {
		return "The OOM killer hit a process outside the ranks, such as the launcher or an epilog."
	}
	text := "Memory ran out on " + kill.Victim.Node
	if ms, known := kill.AtMS.Get(); known {
		text += " at " + offsetText(ms)
	}
	if kill.LimitBytes > 0 {
		text += ", under a limit of " + units.Size(kill.LimitBytes)
	}
	text += fmt.Sprintf(". The kernel killed a process of %s %d", noun, kill.Victim.Number)
	if kill.Victim.MaxRSSBytes.Known() {
		text += ", whose peak was " + listing.Peak(kill.Victim.Peak)
	}
	return text + "."
}

func growthBeforeKillText(kill *diagnosis.OOMKill, noun string) string {
	const maxNamed = 2
	if kill == nil || !kill.Polled {
		return ""
	}
	if len(kill.Growing) == 0 {
		return "No poll before the kill shows a " + noun + " growing."
	}
	var parts []string
	for _, change := range kill.Growing[:min(len(kill.Growing), maxNamed)] {
		from, to := units.Size(change.FromBytes), units.Size(change.ToBytes)
		parts = append(parts, fmt.Sprintf("%s %d from %s to %s", noun, change.Rank.Number, from, to))
	}
	if more := len(kill.Growing) - len(parts); more > 0 {
		parts = append(parts, "and "+countText(more, "other"))
	}
	text := "Growing before the kill: " + strings.Join(parts, ", ") + "."
	if kill.VictimSteady {
		text += fmt.Sprintf(" %s %d itself was not growing.", capitalised(noun), kill.Victim.Number)
	}
	return text
}

// growthText says where steady growth leads, unless the limit is more than a year away.
func growthText(growth *diagnosis.Growth, noun string, running bool) string {
	const yearMS = 365 * 24 * 3600 * 1000
	if growth == nil || growth.OnNodeWithKill {
		return ""
	}
	verb, forecast := "grew", "would have reached its limit of %s about %s after the end"
	if running {
		verb, forecast = "is growing", "will reach its limit of %s in about %s"
	}
	who := noun + " "
	if len(growth.Ranks) > 1 {
		who = noun + "s "
	}
	who += rankList(growth.Ranks)
	rate := rateText(growth.BytesPerMS)
	text := fmt.Sprintf("The memory of %s on %s %s steadily, by %s.", who, growth.Node, verb, rate)
	if growth.UntilLimitMS > yearMS {
		return text
	}
	left := units.Clock(int64(growth.UntilLimitMS/1000 + 0.5))
	text += fmt.Sprintf(" At that rate the node "+forecast, units.Size(growth.LimitBytes), left)
	if growth.PastTimeLimit {
		text += ", which is past the time limit"
	}
	return text + "."
}

package report

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// figure is one of a job's headline answers, and the sentences that back it.
type figure struct {
	Label, Value string
	Notes        []string
	Share        record.Int // percent of what was requested
}

func (f *figure) note(format string, args ...any) {
	f.Notes = append(f.Notes, fmt.Sprintf(format, args...))
}

// fullest returns the node with the highest simultaneous peak, or nil if no peak is known.
func fullest(nodes []record.Job) *record.Job {
	var top *record.Job
	for i := range nodes {
		if node := &nodes[i]; node.MaxRSSBytes.Known() && (top == nil || node.MaxRSSBytes.Or(0) > top.MaxRSSBytes.Or(0)) {
			top = node
		}
	}
	return top
}

// peakText writes a peak, marked if it is not exact.
func peakText(peak record.Peak) string {
	text := units.Size(peak.MaxRSSBytes.Or(0))
	if peak.MaxRSSSource == record.Estimate || peak.MaxRSSSource == record.Procfs {
		return "~" + text
	}
	return text
}

func percent(part, whole float64) record.Int { return record.Known(int64(100*part/whole + 0.5)) }

// memoryUse tells the simultaneous peak, and apart from it the largest task.
func (j *Job) memoryUse() figure {
	f := figure{Label: "Memory", Value: "unknown"}
	top := fullest(j.nodes)
	if top == nil {
		return f
	}
	f.Value = peakText(top.Peak)
	if limit := top.MemLimitBytes.Or(0); limit > 0 {
		f.Share = percent(float64(top.MaxRSSBytes.Or(0)), float64(limit))
		f.Value = fmt.Sprintf("%s%% of %s", f.Share, units.Size(limit))
	}
	f.note("Simultaneous peak: %s on %s.", peakText(top.Peak), top.Node)
	var largest *outlier.Rank
	var in *step
	for _, s := range j.steps {
		for _, rank := range s.Ranks {
			if rank.MaxRSSBytes.Known() && (largest == nil || rank.MaxRSSBytes.Or(0) > largest.MaxRSSBytes.Or(0)) {
				largest, in = rank, s
			}
		}
	}
	if largest != nil {
		f.note("Largest task: %s, rank %d%s.", peakText(largest.Peak), largest.Number, j.ofStep(in))
	}
	return f
}

// ofStep names the step, where the job has several.
func (j *Job) ofStep(s *step) string {
	if len(j.steps) == 1 {
		return ""
	}
	return " of step " + s.Key.Step
}

// headroom returns the request that covers a peak. A limit also has to hold page tables, other
// kernel memory and some page cache, and no two runs are quite alike.
func headroom(peak int64) int64 { return tidy(peak + peak/10 + 14*units.MiB) }

// tidy rounds up to whole MiB, and by at most a sixteenth to a number that is easy to type.
func tidy(bytes int64) int64 {
	grain := max(units.MiB, int64(1)<<bits.Len64(uint64(bytes))>>5)
	return (bytes + grain - 1) / grain * grain
}

func memFlag(bytes int64) string {
	if bytes%units.GiB == 0 {
		return fmt.Sprintf("--mem %dG", bytes/units.GiB)
	}
	return fmt.Sprintf("--mem %dM", bytes/units.MiB)
}

// memoryAdvice returns the --mem that covers the fullest node of every attempt.
func (j *Job) memoryAdvice() figure {
	var f figure
	var nodes []record.Job
	for _, a := range append(slices.Clone(j.earlier), j.attempt) {
		nodes = append(nodes, a.nodes...)
	}
	top := fullest(nodes)
	if top == nil {
		f.note("No advice on --mem: the peak is unknown.")
		return f
	}
	request, ceiling := headroom(top.MaxRSSBytes.Or(0)), record.Known(0)
	var outOfMemory, swapped bool
	for i := range nodes {
		node := &nodes[i]
		hit, spilled := node.OOMKills.Or(0) > 0 || node.State == record.OutOfMemory, node.Flags.Has(record.Swapped)
		outOfMemory, swapped = outOfMemory || hit, swapped || spilled
		if hit || spilled {
			request = max(request, tidy(node.MaxRSSBytes.Max(node.MemLimitBytes).Or(0)/2*3))
		}
		high := node.MaxRSSHighBytes
		if node.MaxRSSSource == record.Exact {
			high = high.Max(node.MaxRSSBytes)
		}
		if !high.Known() || !ceiling.Known() {
			ceiling = record.Int{}
		} else {
			ceiling = ceiling.Max(high)
		}
	}
	f.Value = memFlag(request)
	seen := fmt.Sprintf("%s seen on %s", peakText(top.Peak), top.Node)
	if top.Attempt != j.Attempt {
		seen += fmt.Sprintf(" in attempt %d", top.Attempt)
	}
	switch {
	case outOfMemory:
		f.note("After an OOM kill the true need is higher than the %s; this is only a next try.", seen)
	case swapped:
		f.note("The job swapped, so the true need is higher than the %s; this is only a next try.", seen)
	case !ceiling.Known():
		f.note("This is only a minimum: the %s has no upper bound.", seen)
	case ceiling.Or(0) > request:
		f.note("The %s is an estimate and could be %s; %s is certain to cover it.", seen, units.Size(ceiling.Or(0)), memFlag(headroom(ceiling.Or(0))))
	default:
		f.note("Per node: the %s, with headroom.", seen)
	}
	switch {
	case !j.State.Final():
		f.note("The job is still running and may need more.")
	case j.State != record.Completed && j.State != record.OutOfMemory:
		f.note("The job did not complete; a whole run may need more.")
	case slices.ContainsFunc(j.shown, func(s *step) bool { return s.course.growth != nil }) && !outOfMemory:
		f.note("Memory was still growing; a longer run needs more.")
	}
	return f
}

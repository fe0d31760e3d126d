package report

import (
	"cmp"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/acctd/acctd/internal/analysis/advice"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

// adviceHeadline gives the flags to use next time, and the reasons for them. Caveats are the notes that say why
// the advice may not hold.
func (j *Job) adviceHeadline() adviceText {
	h := adviceText{headline: headline{Label: "Next time", Value: requestText(j.request())}}
	if memory := j.advice.Memory; memory != nil {
		j.explainMemory(&h, memory)
	} else {
		h.warn("No advice on --mem: the peak is unknown.")
	}
	if cpus := j.advice.CPUs; cpus != nil {
		j.explainCPUs(&h, cpus)
	} else {
		h.warn("No advice on CPUs: the CPU or elapsed time is unknown.")
	}
	h.explainTime(j.advice.Time)
	if j.partial {
		h.warn("This covers only the selected steps; the whole job may need more.")
	}
	return h
}

func (j *Job) request() advice.Request {
	return advice.Cover(advice.Advised{Job: j.view, Advice: j.advice})
}

// adviceText is a headline that also keeps its caveats apart.
type adviceText struct {
	headline
	caveats []string
}

func (h *adviceText) warn(format string, args ...any) {
	h.note(format, args...)
	h.caveats = append(h.caveats, h.Notes[len(h.Notes)-1])
}

// requestText writes flags that sbatch takes. So does `acctd run`, but for those of CPUs and GPUs.
func requestText(r advice.Request) string {
	memory := listing.Figure(r.MemBytes, memFlag, "")
	if perCPU, known := r.MemPerCPUBytes.Get(); known {
		memory = "--mem-per-cpu " + sizeArgument(perCPU)
	}
	cpus := listing.Figure(r.CPUsPerTask, func(n int64) string { return fmt.Sprint("--cpus-per-task ", n) }, "")
	time := listing.Figure(r.TimeMS, func(ms int64) string { return "--time " + units.Clock((ms+999)/1000) }, "")
	gpus := listing.Figure(r.GPUsPerNode, func(n int64) string { return fmt.Sprint("--gpus-per-node ", n) }, "")
	return cmp.Or(joinWords(memory, cpus, gpus, time), unknownText)
}

func memFlag(bytes int64) string { return "--mem " + sizeArgument(bytes) }

// sizeArgument takes whole MiB.
func sizeArgument(bytes int64) string {
	if bytes%units.GiB == 0 {
		return fmt.Sprintf("%dG", bytes/units.GiB)
	}
	return fmt.Sprintf("%dM", bytes/units.MiB)
}

// neededText gives a need as a size, with "~" in front if the MaxRSS in it is an estimate.
func neededText(usage *record.Usage) string {
	peak := usage.Peak
	peak.MaxRSSBytes = jobview.NeededBytes(usage)
	return listing.Peak(peak)
}

// partsText says what a need is made of, unless that is nearly all resident memory.
func partsText(memory *advice.Memory) string {
	parts, needed := memory.Parts, jobview.NeededBytes(&memory.Fullest.Usage).Or(0)
	matters := func(bytes int64) bool { return bytes >= max(needed/20, 4*units.MiB) }
	if !matters(needed - parts.Resident) {
		return ""
	}
	words := []string{units.Size(parts.Resident) + " of heap"}
	if matters(parts.Mapped) || !matters(parts.Other) {
		words = append(words, units.Size(parts.Mapped)+" of mapped files")
	}
	switch {
	case matters(parts.Other) && memory.Fullest.IsEstimate(): // no poll may have seen the files
		words = append(words, units.Size(parts.Other)+" of other files or kernel memory")
	case matters(parts.Other):
		words = append(words, units.Size(parts.Other)+" of kernel memory or huge pages")
	}
	text := "That is " + english.WordSeries(words, "and")
	if matters(parts.Resident + parts.Mapped - needed) {
		text += ", though not all at once"
	}
	return text + "."
}

func (j *Job) explainMemory(h *adviceText, memory *advice.Memory) {
	seen := fmt.Sprintf("%s seen on %s", neededText(&memory.Fullest.Usage), memory.Fullest.Node)
	if memory.Fullest.Attempt != j.view.Attempt {
		seen += fmt.Sprintf(" in attempt %d", memory.Fullest.Attempt)
	}
	switch memory.Basis {
	case advice.OOMKilled:
		h.warn("After an OOM kill the true need is higher than the %s; this is only a next try.", seen)
	case advice.Swapped:
		h.warn("The job swapped, so the true need is higher than the %s; this is only a next try.", seen)
	case advice.Squeezed:
		h.warn("Its mapped files did not fit, so the true need is higher than the %s; this is only a next try.", seen)
	case advice.NoUpperBound:
		h.warn("This is only a minimum: the %s has no upper bound.", seen)
	case advice.WideEstimate:
		high, safe := units.Size(memory.HighBytes), memFlag(memory.SafeBytes)
		h.warn("The %s is an estimate and could be %s; %s is certain to cover it.", seen, high, safe)
	case advice.KnownPeak:
		h.note("Per node: the %s, with headroom.", seen)
	}
	if parts := partsText(memory); parts != "" {
		h.note("%s", parts)
	}
	if j.request().MemPerCPUBytes.Known() {
		h.note("--mem-per-cpu is that over the advised CPUs, so change the two together.")
	}
	h.warnOfMemory(memory)
	switch memory.Caveat {
	case advice.StillRunning:
		h.warn("The job is still running and may need more.")
	case advice.Incomplete:
		h.warn("The job did not complete; a whole run may need more.")
	case advice.StillGrowing:
		h.warn("Memory was still growing; a longer run needs more.")
	}
}

// warnOfMemory gives the caveats that hold for one job and for a sweep alike.
func (h *adviceText) warnOfMemory(memory *advice.Memory) {
	const maxSteps = 3
	for _, step := range memory.Steps[:min(len(memory.Steps), maxSteps)] {
		limit := units.Size(step.LimitBytes)
		if step.RanOut {
			h.warn("Step %s met its own limit of %s, and not the job's: give its srun %s.", step.Step, limit, memFlag(step.Bytes))
		} else {
			h.warn("Step %s asks for %s itself, which the job must have. With srun %s, the job can ask for less.",
				step.Step, limit, memFlag(step.Bytes))
		}
	}
	if runtime := memory.Runtime; runtime != nil {
		h.warn("%s sizes itself by the limit, and this leaves it enough. If you set %s, %s will do.",
			runtime.Name, runtime.Setting, memFlag(memory.PlainBytes))
	}
	if memory.OnlyMaxRSS {
		h.warn("The records have only MaxRSS. Add any mapped or locked files, huge pages and kernel memory.")
	}
	if memory.LazyFree {
		h.warn("It freed memory lazily (MADV_FREE), which counts until the kernel wants it back, so less may do.")
	}
	if mapped := memory.Parts.Mapped; mapped >= 24*units.MiB && mapped >= memory.Bytes/5 && memory.Basis != advice.Squeezed {
		h.warn("If it reads its mapped files only once, as with libraries at its start, and locks none, less will do.")
	}
	if memory.WrittenBytes > 0 {
		h.warn("It wrote %s. Linux 6.12 can kill a job whose writes to files fill a tight limit; there, add up to that much.",
			units.Size(memory.WrittenBytes))
	}
	if memory.TogetherBytes > 0 {
		h.warn("The ranks had their peaks at different times. If those can coincide, ask for %s.", memFlag(memory.TogetherBytes))
	}
}

func (j *Job) explainCPUs(h *adviceText, cpus *advice.CPUs) {
	busiest := fmt.Sprintf("The busiest task, %s, kept %.1f CPUs busy on average", j.rankText(cpus.Busiest), cpus.Busy)
	switch {
	case cpus.OnlyAverage:
		h.note("%s.", busiest)
		if float64(cpus.Needed) >= cpus.Busy+1 {
			h.warn("It may have worked in bursts, so the count is not lowered. If it works evenly, fewer CPUs will do.")
		}
	case float64(cpus.Needed) > cpus.Busy+1:
		h.note("%s, but had work for %d at a time.", busiest, cpus.Needed)
	default:
		h.note("%s.", busiest)
	}
	if cpus.Sharing > 1 {
		h.note("It had the CPUs of %s.", countText(int(cpus.Sharing), "task"))
	}
	if cpus.PerRank > 0 {
		h.note("That is for all ranks inside it. If you request a task for each rank, ask for %s per task.",
			countText(int(cpus.PerRank), "CPU"))
	}
	h.warnOfCPUs(cpus)
	if cpus.WaitedPercent.Known() {
		h.note("It waited for a CPU %s%% of the time.", cpus.WaitedPercent)
	}
}

func (h *adviceText) warnOfCPUs(cpus *advice.CPUs) {
	if cpus.Spun {
		h.warn("Its other threads only spun in OpenMP. Set OMP_NUM_THREADS to the new count, or they will slow it down.")
	}
	if cpus.Minimum {
		h.warn("That is only a minimum, since some CPU time may be missing.")
	}
}

func (h *adviceText) explainTime(time *advice.Time) {
	switch {
	case time == nil:
		h.warn("No advice on --time: the job has not run to its end.")
	case time.Basis == advice.Unfinished:
		h.warn("--time is kept, since the job has not run to its end.")
	case time.Basis == advice.TimedOut:
		h.warn("The job ran out of time, so --time is only a next try.")
	case time.Basis == advice.NearLimit:
		h.warn("It took %s, which is close to its time limit. Ask for more if the queue allows.", listing.SpanOfMS(time.TookMS))
	}
}

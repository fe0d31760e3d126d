package report

import (
	"cmp"
	"fmt"

	"github.com/acctd/acctd/internal/analysis/advice"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/output/listing"
)

// adviceHeadline gives the flags to use next time, and the reasons for them.
func (j *Job) adviceHeadline() headline {
	h := headline{Label: "Next time"}
	if memory := j.advice.Memory; memory != nil {
		h.Value = memFlag(memory.Bytes)
		j.explainMemory(&h, memory)
	} else {
		h.note("No advice on --mem: the peak is unknown.")
	}
	if cpus := j.advice.CPUs; cpus != nil {
		h.Value = joinWords(h.Value, fmt.Sprintf("--cpus-per-task %d", cpus.PerTask))
		j.explainCPUs(&h, cpus)
	} else {
		h.note("No advice on CPUs: the CPU or elapsed time is unknown.")
	}
	h.Value = cmp.Or(h.Value, unknownText)
	return h
}

// memFlag writes a request, which is in whole MiB, as Slurm and `acctd run` take it.
func memFlag(bytes int64) string {
	if bytes%units.GiB == 0 {
		return fmt.Sprintf("--mem %dG", bytes/units.GiB)
	}
	return fmt.Sprintf("--mem %dM", bytes/units.MiB)
}

func (j *Job) explainMemory(h *headline, memory *advice.Memory) {
	seen := fmt.Sprintf("%s seen on %s", listing.Peak(memory.Fullest.Peak), memory.Fullest.Node)
	if memory.Fullest.Attempt != j.view.Attempt {
		seen += fmt.Sprintf(" in attempt %d", memory.Fullest.Attempt)
	}
	switch memory.Basis {
	case advice.OOMKilled:
		h.note("After an OOM kill the true need is higher than the %s; this is only a next try.", seen)
	case advice.Swapped:
		h.note("The job swapped, so the true need is higher than the %s; this is only a next try.", seen)
	case advice.NoUpperBound:
		h.note("This is only a minimum: the %s has no upper bound.", seen)
	case advice.WideEstimate:
		high, safe := units.Size(memory.HighBytes), memFlag(memory.SafeBytes)
		h.note("The %s is an estimate and could be %s; %s is certain to cover it.", seen, high, safe)
	case advice.KnownPeak:
		h.note("Per node: the %s, with headroom.", seen)
	}
	switch memory.Caveat {
	case advice.StillRunning:
		h.note("The job is still running and may need more.")
	case advice.Incomplete:
		h.note("The job did not complete; a whole run may need more.")
	case advice.StillGrowing:
		h.note("Memory was still growing; a longer run needs more.")
	}
}

func (j *Job) explainCPUs(h *headline, cpus *advice.CPUs) {
	h.note("The busiest task, %s, kept %.1f CPUs busy on average.", j.rankText(cpus.Busiest), cpus.Busy)
	if cpus.PerRank > 0 {
		h.note("That is for all ranks inside it. If you request a task for each rank, ask for %s per task.",
			countText(int(cpus.PerRank), "CPU"))
	}
	if cpus.Minimum {
		h.note("That is only a minimum, since some CPU time may be missing.")
	}
	if cpus.WaitedPercent.Known() {
		h.note("It waited for a CPU %s%% of the time, so it could use more than it got.", cpus.WaitedPercent)
	}
}

package report

import (
	"fmt"

	"github.com/acctd/acctd/internal/analysis/diagnosis"
	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

// deviceHeadlines is empty for a job without GPUs on nodes without a meter of energy.
func (j *Job) deviceHeadlines() (all []headline) {
	if use := j.diagnosis.GPU; use != nil {
		all = append(all, j.gpuHeadline(use))
	}
	var cpu, gpu record.Int
	for i := range j.view.Last.Nodes {
		cpu, gpu = cpu.AddKnown(j.view.Last.Nodes[i].CPUEnergyJoules), gpu.AddKnown(j.view.Last.Nodes[i].GPUEnergyJoules)
	}
	if !cpu.Known() && !gpu.Known() {
		return all
	}
	h := headline{Label: "Energy", Value: energyText(cpu.AddKnown(gpu).Or(0))}
	for _, part := range []struct {
		of     string
		joules record.Int
		shared record.Flag
	}{{"Processors and memory", cpu, record.EnergyShared}, {"GPUs", gpu, record.GPUShared}} {
		if joules, known := part.joules.Get(); known && j.view.Last.Flags.Has(part.shared) {
			h.note("%s: about %s, as a share of what several steps or programs used.", part.of, energyText(joules))
		} else if known {
			h.note("%s: %s.", part.of, energyText(joules))
		}
	}
	return append(all, h)
}

func energyText(joules int64) string {
	switch {
	case joules >= 3.6e6:
		return fmt.Sprintf("%.1f kWh", float64(joules)/3.6e6)
	case joules >= 3600:
		return fmt.Sprintf("%.1f Wh", float64(joules)/3600)
	}
	return fmt.Sprint(joules, " J")
}

func (j *Job) gpuHeadline(use *diagnosis.GPUUse) headline {
	const mostlyIdlePercent = 50
	count := max(use.Allocated.Or(0), use.Used)
	h := headline{Label: "GPU", Value: "use of " + countText(int(count), "GPU") + " " + unknownText, Percent: use.Percent}
	if use.Percent.Known() {
		h.Value = fmt.Sprintf("%s%% of %s", use.Percent, countText(int(count), "GPU"))
	}
	switch unused := count - use.Used; {
	case use.Partial && (use.BusyUS.Known() || use.Used > 0):
		h.note("Some use may be missing, as under MIG or MPS, with managed memory, or while a GPU could not be read.")
	case use.Partial:
	case use.Used == 0:
		h.note("! No process was seen on any GPU. If the program needs none, request none; else check its build and its settings.")
	case unused > 0:
		h.note("! %d of the %d GPUs went unused.", unused, count)
	case use.Percent.Or(100) < mostlyIdlePercent:
		h.note("! Idle for most of the job: look for time on the CPU or in I/O, or give each GPU more work.")
	}
	if peak, known := use.LargestPeak.Get(); known && use.Sampled {
		h.note("Largest rank: at least %s of GPU memory, by sampling.", units.Size(peak))
	} else if known {
		h.note("Largest rank: %s of GPU memory.", units.Size(peak))
	}
	if use.Used > 0 {
		h.note("'acctd gpus -j %s' shows which rank used which.", j.view.Job)
	}
	return h
}

func sharedGPUSentence(f *outlier.Finding) string {
	where := "share " + listing.Text(f.Evidence.GPU)
	if len(f.Nodes) > 1 {
		where = "share GPUs"
	}
	return fmt.Sprintf("%s %s, and the step leaves %s unused there; choose the device by the local rank, or use srun --gpus-per-task 1",
		whoText(f), where, countText(int(f.Evidence.IdleGPUs), "GPU"))
}

func gpuGrowthText(growth *diagnosis.GPUGrowth, noun string) string {
	const yearMS = 365 * 24 * 3600 * 1000
	if growth == nil || growth.UntilFullMS > yearMS {
		return ""
	}
	return fmt.Sprintf("The GPU memory of %s %d on %s grew steadily, by %s. At that rate its %s are full about %s after the last poll.",
		noun, growth.Rank.Number, growth.Rank.Node, rateText(growth.BytesPerMS), units.Size(growth.Rank.GPUSizeBytes.Or(0)),
		units.Clock(int64(growth.UntilFullMS/1000+0.5)))
}

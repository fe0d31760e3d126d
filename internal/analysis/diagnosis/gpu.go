package diagnosis

import (
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/record"
)

// GPUUse is what a job did with its GPUs.
type GPUUse struct {
	Allocated     record.Int // on all nodes; unknown outside Slurm
	Used          int64      // that a process was seen on
	MostPerNode   int64      // of those
	BusyUS        record.Int
	Percent       record.Int // of the time of the allocated GPUs, or else of the used ones
	LargestPeak   record.Int // of one task or rank
	Sampled       bool       // that peak
	Partial       bool       // some use may be missing
	SharedByRanks bool       // while others stood idle
}

// OfGPUs returns nil for a job that had no GPU and used none.
func OfGPUs(job *jobview.Job) *GPUUse {
	last := &job.Last
	use := &GPUUse{Partial: last.Flags.Has(record.GPUPartial) || last.Flags.MissedEnd() || last.SilentNodes() > 0}
	for i := range last.Nodes {
		node := &last.Nodes[i]
		count := int64(len(node.GPUList.UUIDs()))
		use.Allocated, use.Used, use.MostPerNode = use.Allocated.AddKnown(node.GPUs), use.Used+count, max(use.MostPerNode, count)
		use.BusyUS, use.Partial = use.BusyUS.AddKnown(node.GPUBusyUS), use.Partial || !node.GPUBusyUS.Known()
	}
	if use.Allocated = use.Allocated.Max(last.JobGPUs); use.Allocated.Or(0) == 0 && use.Used == 0 {
		return nil
	}
	ranMS := job.ElapsedMS(last.Outcome).Or(0) - last.SuspendedUntil(last.End.Min(job.Now))
	if us, known := use.BusyUS.Get(); known && ranMS > 0 {
		use.Percent = record.Known(min((us/(ranMS*max(use.Allocated.Or(0), use.Used))+5)/10, 100))
	}
	for _, step := range last.StepsAndLaunches() {
		for _, rank := range step.Ranks {
			if !step.HoldsRanks && rank.GPUMaxMemoryBytes.Or(0) > use.LargestPeak.Or(0) {
				use.LargestPeak, use.Sampled = rank.GPUMaxMemoryBytes, rank.Flags.Has(record.GPUSampled)
			}
		}
		for i := range step.Findings {
			use.SharedByRanks = use.SharedByRanks || step.Findings[i].Cause == outlier.SharedGPU
		}
	}
	return use
}

// GPUGrowth is GPU memory that rose steadily up to the last sample, on the devices that it would fill first.
type GPUGrowth struct {
	Rank        *outlier.Rank // the first of those that grew there
	BytesPerMS  float64
	UntilFullMS float64

	lastBytes int64
}

// gpuGrowthFinder adds up the ranks that have the same devices.
type gpuGrowthFinder map[[2]string]*GPUGrowth

func (f gpuGrowthFinder) add(rank *outlier.Rank, samples []record.Sample) {
	if rank.GPUSizeBytes.Or(0) == 0 {
		return
	}
	memory := memoryIn(samples, func(s *record.Sample) record.Int { return s.GPUMemoryBytes })
	if len(memory) == 0 {
		return
	}
	key := [2]string{rank.Node, string(rank.GPUList)}
	if f[key] == nil {
		f[key] = &GPUGrowth{}
	}
	f[key].lastBytes += memory[len(memory)-1].bytes
	if rate := steadyRate(memory); rate > 0 {
		if f[key].BytesPerMS += rate; f[key].Rank == nil {
			f[key].Rank = rank
		}
	}
}

func (f gpuGrowthFinder) result() (worst *GPUGrowth) {
	for _, growth := range f {
		if growth.Rank == nil {
			continue
		}
		growth.UntilFullMS = max(float64(growth.Rank.GPUSizeBytes.Or(0)-growth.lastBytes), 0) / growth.BytesPerMS
		if worst == nil || growth.UntilFullMS < worst.UntilFullMS || growth.UntilFullMS == worst.UntilFullMS && growth.Rank.Number < worst.Rank.Number {
			worst = growth
		}
	}
	return worst
}

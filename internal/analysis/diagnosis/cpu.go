package diagnosis

import (
	"slices"

	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/record"
)

// CPUUse compares a job's CPU time with what its CPUs could have given.
type CPUUse struct {
	UsedUS record.Int
	// Minimum says that some CPU time may be missing from UsedUS.
	Minimum bool
	CPUs    int
	// Assumed says that some node has no request on record, so that each rank there counts as one CPU.
	Assumed bool
	// Percent is the CPU efficiency. It is unknown without the CPU time, the elapsed time or the CPUs.
	Percent record.Int
	Busy    float64 // how many CPUs were busy on average, if Percent is known
}

func cpuUse(job *jobview.Job) CPUUse {
	use := CPUUse{UsedUS: job.Last.Rows.CPUUS()}
	use.Minimum = job.Last.MayLackCPUTime()
	use.CPUs, use.Assumed = allocatedCPUs(&job.Last)
	ms := job.LastWorkedMS().Or(0)
	if used, known := use.UsedUS.Get(); known && ms != 0 && use.CPUs != 0 {
		use.Percent = Percent(float64(used), float64(ms)*1000*float64(use.CPUs))
		use.Busy = float64(used) / float64(ms) / 1000
	}
	return use
}

// Percent returns a part of a whole in percent, rounded to the nearest.
func Percent(part, whole float64) record.Int { return record.Known(int64(100*part/whole + 0.5)) }

// allocatedCPUs returns the CPUs that the attempt had. On a node with no request on record, it counts
// the ranks of the step or launch that had the most there.
func allocatedCPUs(attempt *jobview.Attempt) (total int, assumed bool) {
	if cpus := attempt.JobCPUs.Or(0); cpus > 0 {
		return int(cpus), false
	}
	mostRanks := map[string]int{}
	for _, step := range attempt.StepsAndLaunches() {
		ranks := map[string]int{}
		for _, rank := range step.Ranks {
			ranks[rank.Node]++
			mostRanks[rank.Node] = max(mostRanks[rank.Node], ranks[rank.Node])
		}
	}
	for i := range attempt.Nodes {
		node := &attempt.Nodes[i]
		cpus := int(node.CPUs.Or(0))
		if cpus == 0 {
			cpus = mostRanks[node.Node]
			assumed = true
		}
		total += cpus
	}
	return total, assumed
}

// equalCPUTime reports whether the CPU times of the ranks all lie within a quarter of their median.
func equalCPUTime(step *jobview.Step) bool {
	if step.HoldsRanks || slices.ContainsFunc(step.Findings, func(f outlier.Finding) bool { return f.Metric.Key == outlier.CPU }) {
		return false
	}
	for _, spread := range step.Spreads() {
		if spread.Metric.Key == outlier.CPU {
			narrow := float64(spread.Max-spread.Min) <= 0.25*float64(spread.Median)
			return narrow && spread.Ranks > 1 && !spread.Trivial()
		}
	}
	return false
}

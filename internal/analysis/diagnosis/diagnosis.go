// Package diagnosis works out how a job went: how much of its CPUs and memory it used, why memory
// ran out, and where steady growth leads. It returns values, and package report puts them into words.
//
// Each diagnosis is one file, and one field of [Job] or [Step].
package diagnosis

import (
	"context"

	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/record"
)

// Job is what the records show of a job's last attempt as a whole.
type Job struct {
	CPU    CPUUse
	Memory MemoryUse
	GPU    *GPUUse // nil if it had none
}

// OfJob diagnoses a job. It needs no history.
func OfJob(job *jobview.Job) Job {
	return Job{CPU: cpuUse(job), Memory: memoryUse(job), GPU: OfGPUs(job)}
}

// Step is what the records and the history show of one step.
type Step struct {
	OOMKill   *OOMKill   // nil if nothing was killed
	Growth    *Growth    // nil if no memory grew steadily
	GPUGrowth *GPUGrowth // likewise
	// EqualCPUTime says that the ranks used about the same CPU time. Their work may still differ,
	// because an MPI rank that waits also spins.
	EqualCPUTime bool
	History      HistoryExtent
}

// HistoryExtent is how much history the ranks of a step have.
type HistoryExtent struct {
	LastSample  record.Time // of any rank
	MostSamples int         // of one rank
}

// OfStep diagnoses one step of a job. It reads the history of each rank once, and keeps none of it.
func OfStep(ctx context.Context, histories outlier.Histories, job *jobview.Job, step *jobview.Step) (Step, error) {
	var extent HistoryExtent
	kills, trend, gpuTrend := newOOMFinder(step), newGrowthFinder(step), gpuGrowthFinder{}
	err := step.EachHistory(ctx, histories, func(i int, samples []record.Sample) {
		extent.LastSample = extent.LastSample.Max(samples[len(samples)-1].At)
		extent.MostSamples = max(extent.MostSamples, len(samples))
		memory := memoryIn(samples, func(s *record.Sample) record.Int { return s.RSSBytes })
		gpuTrend.add(step.Ranks[i], samples)
		kills.add(step.Ranks[i], memory)
		trend.add(step.Ranks[i], memory)
	})
	if err != nil {
		return Step{}, err
	}
	growth := trend.result(job)
	if growth != nil {
		growth.OnNodeWithKill = kills.explains(growth.Node)
	}
	return Step{OOMKill: kills.result(), Growth: growth, GPUGrowth: gpuTrend.result(), EqualCPUTime: equalCPUTime(step), History: extent}, nil
}

// memoryAt is a rank's resident memory at a time, in Unix milliseconds.
type memoryAt struct{ ms, bytes int64 }

// memoryIn returns one kind of memory in the samples that have any.
func memoryIn(samples []record.Sample, kind func(*record.Sample) record.Int) []memoryAt {
	memory := make([]memoryAt, 0, len(samples))
	for i := range samples {
		if bytes := kind(&samples[i]).Or(0); bytes > 0 {
			memory = append(memory, memoryAt{millis(samples[i].At), bytes})
		}
	}
	return memory
}

func millis(t record.Time) int64 { return t.UnixMilli().Or(0) }

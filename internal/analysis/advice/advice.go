// Package advice works out what a job should request next time. It returns values with their
// evidence, and package report puts them into words.
package advice

import (
	"github.com/acctd/acctd/internal/analysis/diagnosis"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/record"
)

// Advice is what to request. A part is nil if the figures that it needs are unknown.
type Advice struct {
	Memory *Memory
	CPUs   *CPUs
	Time   *Time
	GPUs   record.Int // for each node
}

// For returns the advice for a job, given the diagnoses of some or all of its steps.
func For(job *jobview.Job, steps []diagnosis.Step) Advice {
	return Advice{Memory: memoryFor(job, steps), CPUs: cpusFor(job), Time: timeFor(job), GPUs: gpusFor(job)}
}

// Request is what to ask for, so that one job or several run well.
type Request struct {
	MemBytes       record.Int // for each node
	MemPerCPUBytes record.Int // known if the jobs asked in those terms
	CPUsPerTask    record.Int
	TimeMS         record.Int
	GPUsPerNode    record.Int
}

// Advised is a job with its advice.
type Advised struct {
	*jobview.Job
	Advice
}

// Cover returns the least request that covers all the jobs.
func Cover(jobs ...Advised) Request {
	var all Request
	for _, job := range jobs {
		if job.Memory != nil {
			all.MemBytes = all.MemBytes.Max(record.Known(job.Memory.Bytes))
		}
		if job.CPUs != nil {
			all.CPUsPerTask = all.CPUsPerTask.Max(record.Known(job.CPUs.PerTask))
		}
		all.GPUsPerNode = all.GPUsPerNode.Max(job.GPUs)
		if job.Time != nil {
			all.TimeMS = all.TimeMS.Max(record.Known(job.Time.MS))
		}
	}
	// With fewer CPUs, each must bring more memory.
	for _, job := range jobs {
		if job.Memory == nil {
			continue
		}
		if !job.Last.JobMemPerCPUBytes.Known() {
			all.MemPerCPUBytes = record.Int{}
			break
		}
		all.MemPerCPUBytes = all.MemPerCPUBytes.Max(record.Known(job.Memory.perCPU(&job.Last, all.CPUsPerTask)))
	}
	return all
}

package record

import "cmp"

// Job is one attempt of a job on one node. It is not stored; see [SumSteps].
type Job struct {
	JobKey
	Node  string `json:"node"`
	Steps int    `json:"steps"`
	Tasks int    `json:"tasks"`
	Request
	Outcome
	Usage
}

// SumSteps returns the job that the steps of one attempt and node add up to. Steps that ran one
// after another do not add to the peak, and one that is flagged [SharedLeft] raises its upper bound.
// There must be at least one step.
func SumSteps(steps []Step) Job {
	first := &steps[0]
	job := Job{JobKey: first.JobKey, Node: first.Node, Steps: len(steps)}
	parts := make([]part, len(steps))
	var limits Request
	for i := range steps {
		step := &steps[i]
		if step.Start.Min(first.Start) != first.Start {
			first = step
		}
		job.Tasks += step.Tasks
		limits.MemLimitBytes = limits.MemLimitBytes.Max(step.MemLimitBytes)
		limits.TimeLimitMS = limits.TimeLimitMS.Max(step.TimeLimitMS)
		limits.CPUs = limits.CPUs.Max(step.CPUs)
		parts[i] = part{Outcome: step.Outcome, Usage: step.Usage}
		if step.JobCgroup != "" && step.JobMaxRSSBytes.Known() {
			parts[i].cgroup = step.JobCgroup
			parts[i].Peak = Peak{
				step.JobMaxRSSBytes, step.JobMaxRSSLowBytes, step.JobMaxRSSHighBytes, step.JobMaxRSSSource,
			}
		}
	}
	job.Request = first.Request
	job.Name = cmp.Or(first.JobName, first.Name)
	job.MemLimitBytes = limits.MemLimitBytes
	job.TimeLimitMS = limits.TimeLimitMS
	job.CPUs = limits.CPUs
	job.Outcome, job.Usage = sum(figures, parts)
	return job
}

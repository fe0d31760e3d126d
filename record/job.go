package record

import (
	"cmp"
	"slices"
)

// Job is one attempt of a job on one node. It is not stored; see [SumSteps].
type Job struct {
	JobKey
	Node  string `json:"node"`
	Steps int    `json:"steps"`
	Tasks int    `json:"tasks"`
	Request
	Outcome
	Usage
	Allocation
}

// SumSteps returns the job that the steps of one attempt and node add up to. Steps that ran one
// after another do not add to the peak, and one that is flagged [SharedLeft] raises its upper bound.
// A job of Slurm ends as [Verdict] says. There must be at least one step.
func SumSteps(steps []Step) Job {
	first := &steps[0]
	job := Job{JobKey: first.JobKey, Node: first.Node, Steps: len(steps)}
	parts := make([]part, len(steps))
	var limits Request
	var verdict Verdict
	for i := range steps {
		step := &steps[i]
		if step.Start.Min(first.Start) != first.Start {
			first = step
		}
		job.Tasks += step.Tasks
		verdict.Add(step.Step, step.Outcome, step.Allocation)
		limits.MemLimitBytes = limits.MemLimitBytes.Max(step.MemLimitBytes)
		limits.TimeLimitMS = limits.TimeLimitMS.Max(step.TimeLimitMS)
		limits.CPUs = limits.CPUs.Max(step.CPUs)
		parts[i] = part{Outcome: step.Outcome, Usage: step.Usage}
		if step.JobCgroup != "" && step.JobMaxRSSBytes.Known() {
			parts[i].cgroup = step.JobCgroup
			parts[i].Peak = Peak{
				step.JobMaxRSSBytes, step.JobMaxRSSLowBytes, step.JobMaxRSSHighBytes, step.JobMaxRSSSource,
			}
			parts[i].MaxNeededBytes = step.MaxNeededBytes.Max(step.JobMaxNeededBytes)
		}
	}
	job.Request = first.Request
	job.Name = cmp.Or(first.JobName, first.Name)
	job.MemLimitBytes = limits.MemLimitBytes
	job.TimeLimitMS = limits.TimeLimitMS
	job.CPUs = limits.CPUs
	if extern := slices.IndexFunc(steps, func(s Step) bool { return s.Step == ExternStep }); extern >= 0 {
		coverByJobCgroup(&parts[extern], parts)
	}
	job.Outcome, job.Usage = sum(figures, parts)
	job.Allocation = verdict.Allocation
	if job.Origin == OriginSlurm || job.Flags.Has(FromSacct) {
		job.Outcome = verdict.Decide(job.Outcome)
	}
	return job
}

// coverByJobCgroup gives an extern step that was measured apart the peak of the job's cgroup, which held
// it. Only what it used after the other steps had ended is missing from that, so it must be the smaller.
func coverByJobCgroup(extern *part, parts []part) {
	if extern.cgroup != "" {
		return
	}
	most, known := cmp.Or(extern.MaxRSSHighBytes, extern.MaxRSSBytes).Get()
	for i := range parts {
		if p := &parts[i]; known && p.cgroup != "" && most <= p.MaxRSSBytes.Or(0) {
			extern.cgroup, extern.Peak, extern.MaxNeededBytes = p.cgroup, p.Peak, p.MaxNeededBytes
			return
		}
	}
}

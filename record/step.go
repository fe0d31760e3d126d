package record

import "cmp"

// Step is the record of one step on one node.
type Step struct {
	ID string `json:"id"` // see [StepKey.StepID]
	StepKey
	Tasks int `json:"tasks"`
	Request
	Outcome
	Usage
	JobPeak
	Allocation
}

// JobPeak is the peak of the job's cgroup when a step ended, which covers the steps that ran beside
// it. [SumSteps] builds job rows from it. All of it is unknown where the job had no cgroup of its own.
type JobPeak struct {
	JobCgroup          string `json:"job_cgroup"` // equal for steps that were measured together
	JobMaxRSSBytes     Int    `json:"job_max_rss_bytes"`
	JobMaxRSSLowBytes  Int    `json:"job_max_rss_low_bytes"`
	JobMaxRSSHighBytes Int    `json:"job_max_rss_high_bytes"`
	JobMaxRSSSource    Source `json:"job_max_rss_source"`
	JobMaxNeededBytes  Int    `json:"job_max_needed_bytes"`
}

// Compare orders steps as every listing does: by [JobKey.Compare], step, node and id.
func (s *Step) Compare(other *Step) int {
	return cmp.Or(
		s.JobKey.Compare(other.JobKey),
		compareIDs(s.Step, other.Step),
		cmp.Compare(s.Node, other.Node),
		cmp.Compare(s.ID, other.ID),
	)
}

// SumTasks returns the step that the tasks of one step and node add up to. Their records do not say
// when each had its peak, so the step's is an estimate between the largest task and the sum of those
// that overlapped. There must be at least one task.
func SumTasks(tasks []Task) Step {
	parts := make([]part, len(tasks))
	for i := range tasks {
		parts[i] = part{Outcome: tasks[i].Outcome, Usage: tasks[i].Usage}
	}
	step := Step{StepKey: tasks[0].StepKey, Tasks: len(tasks), Request: tasks[0].Request}
	step.Outcome, step.Usage = sumTasks(figures, parts)
	if step.FirstOOMAt.Known() || step.OOMKills.Or(0) > 0 {
		step.State = step.State.Over(OutOfMemory)
	}
	step.ID = step.StepID(step.Start)
	return step
}

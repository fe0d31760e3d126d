package record

import "cmp"

// The steps that Slurm makes itself.
const (
	BatchStep       = "batch"       // runs the job's script
	InteractiveStep = "interactive" // runs the shell of salloc
	ExternStep      = "extern"      // holds what enters the job from outside, such as ssh sessions
)

// Allocation is what Slurm says of a step beyond its [Request]. It is unknown for the other origins.
type Allocation struct {
	GPUs           Int  `json:"gpus"`            // of the step on this node
	SuspendedMS    Int  `json:"suspended_ms"`    // the sum of the suspensions that are over
	SuspendedSince Time `json:"suspended_since"` // known during one, and if the step was lost in it
	StepNodes      Int  `json:"step_nodes"`      // on how many nodes the step ran
	JobAllocation
	JobEnding
}

// JobAllocation is what the job has on all its nodes. Only the steps on its first node know that.
type JobAllocation struct {
	GID            Int    `json:"gid"`
	Group          string `json:"group"`
	QOS            string `json:"qos"`
	Submit         Time   `json:"submit"`
	Eligible       Time   `json:"eligible"`
	JobStart       Time   `json:"job_start"`
	JobNodes       Int    `json:"job_nodes"`
	JobNodeList    string `json:"job_node_list"` // such as n[01-04]
	JobCPUs        Int    `json:"job_cpus"`
	JobMemBytes    Int    `json:"job_mem_bytes"`
	JobReqMemBytes Int    `json:"job_req_mem_bytes"`
	JobGPUs        Int    `json:"job_gpus"`
	JobTasks       Int    `json:"job_tasks"`
	// JobMemPerCPUBytes is known if the job's memory was requested for each CPU, and not for each node.
	JobMemPerCPUBytes Int `json:"job_mem_per_cpu_bytes"`
}

// JobEnding is how Slurm says that the job ended. Only steps on its first node that were still there know that.
type JobEnding struct {
	JobState    string `json:"job_state"` // Slurm's name, which may be none of the [State] values
	JobEnd      Time   `json:"job_end"`
	JobExitCode Int    `json:"job_exit_code"` // unknown if JobSignal is known
	JobSignal   Int    `json:"job_signal"`
}

// With returns what two steps of a job, or two nodes' parts of a step, say together. Where both know the
// job's allocation, that of later stands.
func (a Allocation) With(later Allocation) Allocation {
	return Allocation{
		GPUs:           a.GPUs.Max(later.GPUs),
		StepNodes:      a.StepNodes.Max(later.StepNodes),
		SuspendedMS:    a.SuspendedMS.Max(later.SuspendedMS),
		SuspendedSince: a.SuspendedSince.Min(later.SuspendedSince),
		JobAllocation:  a.with(later.JobAllocation),
		JobEnding:      cmp.Or(later.JobEnding, a.JobEnding),
	}
}

func (a JobAllocation) with(later JobAllocation) JobAllocation {
	both := cmp.Or(later, a)
	both.Group = cmp.Or(both.Group, a.Group)
	both.JobNodeList = cmp.Or(both.JobNodeList, a.JobNodeList)
	return both
}

// SuspendedUntil returns for how many milliseconds the step has been suspended by the given time.
func (a *Allocation) SuspendedUntil(now Time) int64 {
	return a.SuspendedMS.Or(0) + Outcome{Start: a.SuspendedSince, End: now}.ElapsedMS().Or(0)
}

// state returns the state that is nearest to Slurm's, or nothing if that is unknown.
func (e *JobEnding) state() State {
	switch state := State(e.JobState); {
	case state == "PREEMPTED":
		return Cancelled
	case state == "DEADLINE":
		return Timeout
	case state == "BOOT_FAIL":
		return NodeFail
	case state.Valid() && state.Final():
		return state
	}
	return ""
}

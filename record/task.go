package record

import "cmp"

// Request is what was asked for, and by whom. Its text comes from users: quote it wherever it goes.
type Request struct {
	Name      string `json:"name"`      // of the step
	JobName   string `json:"job_name"`  // of the job, where a scheduler has one
	JobRaw    string `json:"job_raw"`   // the scheduler's own number for an array or heterogeneous id
	User      string `json:"user"`      // the name behind the uid
	Account   string `json:"account"`   // the scheduler's bank account
	Partition string `json:"partition"` // the scheduler's queue

	// The limits are those of the whole step on this node.
	MemLimitBytes Int `json:"mem_limit_bytes"`
	TimeLimitMS   Int `json:"time_limit_ms"`
	CPUs          Int `json:"cpus"`
}

// Task is the record of one rank in one attempt.
type Task struct {
	ID string `json:"id"` // see [StepKey.TaskID]
	StepKey
	Rank Int `json:"rank"` // global; unknown for a launcher such as mpirun
	Request
	Outcome
	Usage
}

// Compare orders tasks as every listing does: by [JobKey.Compare], step, rank, node and id.
// A launcher comes before the ranks.
func (t *Task) Compare(other *Task) int {
	return cmp.Or(
		t.JobKey.Compare(other.JobKey),
		compareIDs(t.Step, other.Step),
		cmp.Compare(t.Rank.Or(-1), other.Rank.Or(-1)),
		cmp.Compare(t.Node, other.Node),
		cmp.Compare(t.ID, other.ID),
	)
}

package record

import "cmp"

// OtherPrograms is the name of the row that stands for all programs past a task's limit. No program can have it,
// since the kernel cuts their names to 15 bytes.
const OtherPrograms = "(all other programs)"

// Program is what all runs of one name have used in one task. A run is a process from its exec on, together
// with those of its forks that call no exec. The task counts all of this already.
type Program struct {
	ID string `json:"id"` // see [Reference.ProgramID]
	StepKey
	Within   Reference `json:"within"`
	TaskRank Int       `json:"task_rank"`
	Name     string    `json:"name"` // it comes from users: quote it wherever it goes
	Runs     Int       `json:"runs"`

	MaxRSSBytes  Int    `json:"max_rss_bytes"` // of its largest run
	MaxRSSSource Source `json:"max_rss_source"`
	// AtPeakBytes is what all its runs held at the task's peak. Only the program that held the most has it.
	AtPeakBytes Int `json:"at_peak_bytes"`
	CPUUserUS   Int `json:"cpu_user_us"`
	CPUSystemUS Int `json:"cpu_system_us"`

	// These are the task's.
	Start Time `json:"start"`
	End   Time `json:"end"`
}

// Compare orders programs as every listing does: by [JobKey.Compare], step, their task's rank, node and id, and name.
func (p *Program) Compare(other *Program) int {
	return cmp.Or(
		p.JobKey.Compare(other.JobKey),
		compareIDs(p.Step, other.Step),
		cmp.Compare(p.TaskRank.Or(-1), other.TaskRank.Or(-1)),
		cmp.Compare(p.Node, other.Node),
		cmp.Compare(p.Within, other.Within),
		cmp.Compare(p.Name, other.Name),
	)
}

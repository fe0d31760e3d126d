package gather

// A scheduler can change what it says of a step while that runs: it names the allocation late, changes
// a limit, or suspends the step.

import (
	"time"

	"github.com/acctd/acctd/record"
)

// description is the latest that has been said of a step. It is replaced whole, and never changed.
type description struct {
	record.Request
	record.Allocation
}

// Revise replaces the step's request and allocation, in its RUNNING rows and in all records that are made
// from now on. It does not outlive a restart, and [Step.Spec] stays as it was.
func (s *Step) Revise(request record.Request, allocation record.Allocation) {
	revised := description{request, allocation}
	if *s.described.Swap(&revised) != revised {
		s.records.refreshRows(time.Now())
	}
}

// amend corrects a task's figures by what the scheduler knows. A task that is suspended does not hang, and one has
// only the GPUs that its step was given.
func (d *description) amend(usage *record.Usage) {
	if d.SuspendedSince.Known() {
		usage.Waiting, usage.WaitingSince = "", record.Time{}
	}
	if usage.AvailableGPUs.Known() && d.GPUs.Known() {
		usage.AvailableGPUs = d.GPUs
	}
}

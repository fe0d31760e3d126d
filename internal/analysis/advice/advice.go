// Package advice works out what a job should request next time. It returns values with their
// evidence, and package report puts them into words.
package advice

import (
	"github.com/acctd/acctd/internal/analysis/diagnosis"
	"github.com/acctd/acctd/internal/analysis/jobview"
)

// Advice is what to request. A part is nil if the figures that it needs are unknown.
type Advice struct {
	Memory *Memory
	CPUs   *CPUs
}

// For returns the advice for a job, given the diagnoses of some or all of its steps.
func For(job *jobview.Job, steps []diagnosis.Step) Advice {
	return Advice{Memory: memoryFor(job, steps), CPUs: cpusFor(job)}
}

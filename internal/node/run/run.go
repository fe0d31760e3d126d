// Package run is acctd run: it launches a job and chooses the collector that measures it.
//
// The node's daemon is the collector if it stores this user's records and takes the job. Otherwise
// this process is, and then it also recovers what earlier runs left and delivers to the sinks.
package run

import (
	"context"
	"log/slog"
	"path/filepath"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/exec"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/store"
)

// Runner runs jobs. All of its fields but Peak must be set.
type Runner struct {
	Locator *locate.Locator
	Peak    gather.PeakMode
	// Log gets a warning for each trouble that does not stop the job.
	Log *slog.Logger
	// StepBegun is called for each attempt, before its tasks start.
	StepBegun func(gather.StepInfo)
	// Finished is called when the job has ended and acctd has not failed. The reader holds the job's
	// records, and is valid only during the call.
	Finished func(store.Reader, gather.Result)
}

// Run runs a job to its end. An error is a failure of acctd or of the start, never the job's status.
func (r Runner) Run(ctx context.Context, job gather.Job) (gather.Result, error) {
	// The daemon measures all of its tasks in one mode, so it cannot be asked for an estimate.
	if r.Peak != gather.PeakEstimate {
		c, err := r.Locator.Config()
		if err != nil {
			return gather.Result{}, err
		}
		result, taken, err := r.runWithDaemon(ctx, c, job)
		if taken {
			return result, err
		}
		if err != nil {
			r.Log.Warn("keeping the records without the daemon: " + err.Error())
		}
	}
	return r.runAsCollector(ctx, job)
}

// announce returns the hook for [gather.Job.Begun]. It reports the step, and gives the tasks the
// variables by which an acctd exec among them finds the collector at socket.
func (r Runner) announce(socket string) func(gather.StepInfo) []string {
	return func(step gather.StepInfo) []string {
		r.StepBegun(step)
		return exec.Variables(socket, step)
	}
}

// IsLauncher reports whether a command is a launcher whose ranks are "acctd exec".
func IsLauncher(command []string) bool {
	for i := 1; i+1 < len(command); i++ {
		if filepath.Base(command[i]) == "acctd" && command[i+1] == "exec" {
			return true
		}
	}
	return false
}

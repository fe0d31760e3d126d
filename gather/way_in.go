package gather

import (
	"time"

	"github.com/acctd/acctd/gather/internal/commit"
)

// wayIn says how a step's tasks come to be measured, and so who owns their processes and cgroups.
type wayIn uint8

const (
	// wayLaunch is a step of acctd run or of [Gatherer.Run]. Its processes and its cgroups are acctd's.
	// Its launcher may be another process than the gatherer's, and then hands each process over
	// through [Step.Adopt].
	wayLaunch wayIn = iota
	// wayAdopt is a step of acctd exec. Its cgroups are acctd's, and its processes another launcher's.
	wayAdopt
	// wayWatch is a step of Slurm. Its cgroups and its processes are another program's, and are only read.
	wayWatch
)

// wayInOf translates the fields of a spec. Nothing else infers a step's way in from them.
func wayInOf(spec *StepSpec) wayIn {
	switch {
	case spec.Watched != nil:
		return wayWatch
	case spec.KillLeftovers:
		return wayLaunch
	}
	return wayAdopt
}

// commitDelay is how long the step's final record may wait for others to share its commit. Only an
// adopted step has no caller that waits for the record in [Step.End].
func (w wayIn) commitDelay() time.Duration {
	if w == wayAdopt {
		return commit.RecordDelay
	}
	return 0
}

// extraResultTasks is how many more tasks than its own ranks a step keeps for its [Result].
const extraResultTasks = 4096

// resultTasksOf returns the most task records that a step returns; see [Result.Tasks].
func resultTasksOf(spec *StepSpec) int {
	if !spec.KillLeftovers {
		return 0
	}
	return spec.Tasks + extraResultTasks
}

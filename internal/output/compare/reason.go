package compare

import (
	"github.com/acctd/acctd/internal/analysis/comparison"
	"github.com/acctd/acctd/internal/base/units"
)

// reason puts a verdict on one of the step's figures into words.
func reason(step *comparison.Step, verdict comparison.Verdict) string {
	switch verdict {
	case comparison.Agree:
		return "agree"
	case comparison.ShortTask:
		return "sacct samples, and the task was too short for it"
	case comparison.Spike:
		return "sacct samples, and missed a spike between two polls"
	case comparison.PageCache:
		return "sacct counts page cache; with cache, acctd measured " + units.Size(step.MaxChargedBytes.Or(0))
	case comparison.SharedMemory:
		return "sacct leaves out shared memory"
	case comparison.EachProcess:
		return "sacct counts pages that processes share once for each"
	case comparison.Estimate:
		return "acctd's peak is an estimate, and sacct's is within its bounds"
	case comparison.Leftovers:
		return "processes ran on after Slurm's last poll of their task"
	case comparison.LastPoll:
		return "sacct lacks what came after Slurm's last periodic poll"
	case comparison.Rounding:
		return "sacct can be a second off for each task"
	case comparison.SomeTasks:
		return "sacct includes tasks that acctd has no records of"
	case comparison.Minimum:
		return "acctd's figure is only a minimum; 'acctd tasks' shows the flags"
	case comparison.StillRunning:
		return "the step has not ended on both sides yet"
	case comparison.NoSacctFigure:
		if !step.SacctTasks.Known() {
			return "sacct does not list this step"
		}
		return "sacct has no figure"
	case comparison.NoAcctdFigure:
		return "acctd has no figure"
	default:
		return "the figures do not show why they differ"
	}
}

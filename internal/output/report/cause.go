package report

// The sentences for findings that have a cause give the evidence, and then what to try.

import (
	"fmt"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/record"
)

func percentText(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func cpusText(list record.CPUList) string {
	if len(list.CPUs()) == 1 {
		return "CPU " + string(list)
	}
	return "CPUs " + string(list)
}

// troubleSentence is for the findings that rest on a rank's own figures, and not on a comparison.
func troubleSentence(f *outlier.Finding) string {
	who, e := whoText(f), &f.Evidence
	share := percentText(e.LostShare) + " of the time"
	switch {
	case f.Metric.Key == outlier.WaitingTime:
		return hangSentence(f)
	case f.Cause == outlier.SharedGPU:
		return sharedGPUSentence(f)
	case f.Cause == outlier.MemoryPressure:
		return who + " waited for memory to be reclaimed or read back " + share + "; raise the memory limit"
	case f.Cause == outlier.IOWait:
		return who + " waited for a disk " + share + "; use fewer and larger reads and writes, or a faster disk"
	case f.Cause == outlier.Throttled:
		return who + " lost " + share + " to a CPU quota; request more CPUs, or run fewer threads"
	case f.Cause == outlier.TooManyThreads:
		return fmt.Sprintf("%s had about %d threads ready to run%s on %s, which waited %s; lower OMP_NUM_THREADS or the like, "+
			"or request more CPUs per task", who, e.Threads, eachText(f), sharedCPUsText(e), share)
	case e.Crowded && len(e.Sharers) == len(f.Ranks) && len(f.Nodes) == 1:
		return fmt.Sprintf("%s share %s and waited for a turn %s; check the binding, or run fewer ranks",
			who, cpusText(e.CPUs), share)
	case e.Crowded:
		return fmt.Sprintf("%s waited for a CPU %s; ranks %s share %s of one node; check the binding, or run fewer ranks",
			who, share, rankList(e.Sharers), cpusText(e.CPUs))
	}
	return who + " waited for a CPU " + share + "; check the binding, and what else runs on the node"
}

func eachText(f *outlier.Finding) string {
	if len(f.Ranks) > 1 {
		return " each"
	}
	return ""
}

func sharedCPUsText(e *outlier.Evidence) string {
	if len(e.Sharers) > 1 {
		return fmt.Sprintf("%s (shared by %d ranks)", cpusText(e.CPUs), len(e.Sharers))
	}
	return cpusText(e.CPUs)
}

func hangSentence(f *outlier.Finding) string {
	text, hint := whoText(f), "; the job may hang: look at the stack there, as with gdb -p"
	switch f.Evidence.Waiting {
	case record.Stopped:
		text, hint = text+" got stopped by a signal or a debugger", "; SIGCONT lets a stopped process go on"
	case record.Spinning:
		text += " spent over 95% of the CPU time waiting in MPI or OpenMP"
	default:
		text += " used next to no CPU time"
	}
	if ms, known := f.SinceMS.Get(); known {
		text += ", from " + offsetText(ms) + " on"
	}
	switch {
	case f.Evidence.OthersWaiting:
		text += ", while the others spun in MPI"
	case f.Evidence.Waiting == record.Asleep && f.Evidence.OthersRunning:
		text, hint = text+", while others kept running", "; if that is not by design, look at the stack there, as with gdb -p"
	}
	return text + hint
}

// causeText follows the comparison in the sentence of an outlier. Any other trouble has a finding of its own.
func causeText(step *outlier.Step, f *outlier.Finding) string {
	if f.Cause != outlier.MoreWork || f.Metric.Key != outlier.Work {
		return ""
	}
	text := ""
	if f.Evidence.OthersWaiting {
		text = ", while the others waited in MPI"
	}
	if balance, known := step.Balance(); known {
		text += "; balance is " + percentText(balance.Share)
	}
	if f.Kind == outlier.OneNode {
		return text + "; either that node is slower, or the work is uneven"
	}
	return text + "; divide the work more evenly"
}

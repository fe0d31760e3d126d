package comparison

import (
	"cmp"
	"context"
	"time"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// Two figures agree if they are within 2% of the larger, or within these amounts.
const (
	memorySlackBytes = 2 * units.MiB
	cpuSlackUS       = 50_000         // for each task
	ioSlackBytes     = 64 * units.KiB // for each task; either side may count some of slurmstepd's own
)

// roundingUS is by how much sacct's CPU time of one task can be off. Slurm takes the seconds from its poll,
// and the fraction from wait4.
const roundingUS = 1_000_000

// evidence is all that is known about one step.
type evidence struct {
	step     *Step
	ours     *stepTasks
	theirs   SacctStep
	interval time.Duration
}

// judge fills in the step's verdicts.
func (e evidence) judge(ctx context.Context) error {
	var memoryErr, readErr, writeErr error
	e.step.MaxRSSBytes.Verdict, memoryErr = e.memory(ctx, e.step.MaxRSSBytes)
	e.step.CPUUS.Verdict = e.cpu(e.step.CPUUS)
	e.step.ReadBytes.Verdict, readErr = e.io(ctx, e.step.ReadBytes, bytesRead)
	e.step.WriteBytes.Verdict, writeErr = e.io(ctx, e.step.WriteBytes, bytesWritten)
	return cmp.Or(memoryErr, readErr, writeErr)
}

// obvious returns the verdict on a figure unless there is a difference to explain.
func (e evidence) obvious(f Figure, slack int64) (Verdict, bool) {
	switch {
	case !e.ours.outcome.State.Final():
		return StillRunning, true
	case e.theirs.Start.Known() && !e.theirs.End.Known():
		return StillRunning, true
	case !f.Sacct.Known():
		return NoSacctFigure, true
	case !f.Acctd.Known():
		return NoAcctdFigure, true
	}
	ours, theirs := f.Acctd.Or(0), f.Sacct.Or(0)
	if max(ours, theirs) <= withSlack(min(ours, theirs), slack) {
		return Agree, true
	}
	return "", false
}

// withSlack returns the most that still agrees with n.
func withSlack(n, slack int64) int64 { return n + max(n/49, slack) }

func (e evidence) memory(ctx context.Context, f Figure) (Verdict, error) {
	if verdict, ok := e.obvious(f, memorySlackBytes); ok {
		return verdict, nil
	}
	if f.Sacct.Or(0) > f.Acctd.Or(0) {
		return e.moreMemory(f.Sacct.Or(0)), nil
	}
	return e.lessMemory(ctx, f.Sacct.Or(0))
}

// moreMemory says why sacct's peak is above acctd's.
func (e evidence) moreMemory(theirs int64) Verdict {
	largest := &e.ours.largest
	charged, hasCharged := e.ours.maxChargedBytes.Get()
	withinCharged := hasCharged && theirs <= withSlack(charged, memorySlackBytes)
	nearCharged := withinCharged && charged <= withSlack(theirs, memorySlackBytes)
	switch {
	case e.step.IsPartial() && !e.ours.nodes[e.theirs.MaxRSSNode]:
		return SomeTasks
	case nearCharged:
		return PageCache
	case largest.IsEstimate() && theirs <= largest.MaxRSSHighBytes.Or(theirs):
		return Estimate
	case withinCharged:
		return PageCache
	case e.ours.outcome.Flags.MissedEnd():
		return Minimum
	case hasCharged && theirs <= e.ours.maxSummedBytes:
		return EachProcess
	default:
		return Unexplained
	}
}

// lessMemory says why sacct's peak is below acctd's.
func (e evidence) lessMemory(ctx context.Context, theirs int64) (Verdict, error) {
	largest := &e.ours.largest
	level := withSlack(theirs, memorySlackBytes)
	private := largest.MaxRSSBytes.Or(0) - largest.MaxSharedBytes.Or(0)
	switch {
	case theirs > 0 && level >= private && theirs <= withSlack(private, memorySlackBytes):
		return SharedMemory, nil
	case theirs > 0 && largest.IsEstimate() && level >= largest.MaxRSSLowBytes.Or(0):
		return Estimate, nil
	case ranForLess(largest, e.interval):
		return ShortTask, nil
	}
	held, hasHistory, err := e.ours.longestAbove(ctx, level)
	switch {
	case err != nil:
		return "", err
	case hasHistory && held < e.interval:
		return Spike, nil
	case largest.Flags.Has(record.Leftovers):
		return Leftovers, nil
	default:
		return Unexplained, nil
	}
}

func (e evidence) cpu(f Figure) Verdict {
	tasks := int64(e.step.Tasks)
	if verdict, ok := e.obvious(f, tasks*cpuSlackUS); ok {
		return verdict
	}
	flags := e.ours.outcome.Flags
	excess := f.Sacct.Or(0) - f.Acctd.Or(0)
	switch {
	case excess > 0 && e.step.IsPartial():
		return SomeTasks
	case excess > 0 && (flags.MissedEnd() || flags.Has(record.CPUPartial)):
		return Minimum
	case excess < 0 && flags.Has(record.Leftovers):
		return Leftovers
	case max(excess, -excess) <= tasks*(roundingUS+cpuSlackUS):
		return Rounding
	default:
		return Unexplained
	}
}

func (e evidence) io(ctx context.Context, f Figure, c counter) (Verdict, error) {
	slack := int64(e.step.Tasks) * ioSlackBytes
	if verdict, ok := e.obvious(f, slack); ok {
		return verdict, nil
	}
	flags := e.ours.outcome.Flags
	sacctHasMore := f.Sacct.Or(0) > f.Acctd.Or(0)
	switch {
	case sacctHasMore && e.step.IsPartial():
		return SomeTasks, nil
	case sacctHasMore && (flags.MissedEnd() || flags.Has(record.IOPartial)):
		return Minimum, nil
	case sacctHasMore:
		return Unexplained, nil
	}
	// Slurm reads these counters from a task's live processes, so it is sure to have seen only what was
	// there one interval before the end.
	seen, err := e.ours.countedBefore(ctx, c, e.interval)
	switch {
	case err != nil:
		return "", err
	case seen <= withSlack(f.Sacct.Or(0), slack):
		return LastPoll, nil
	case flags.Has(record.Leftovers):
		return Leftovers, nil
	default:
		return Unexplained, nil
	}
}

package slurm

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// reconcile completes the store from a final report, for a step that the daemon did not see from
// start to end. The plugin knows best how a task ended, and the daemon what it used while it looked.
// In this file "ours" is the daemon's record, and "theirs" the one that follows from the report.
func (b *Backend) reconcile(ctx context.Context, report *Report) error {
	ourStep, ourTasks, err := b.stored(ctx, report)
	if err != nil {
		return err
	}
	figures := record.Figures()
	var batch store.Batch
	tasks := make([]record.Task, len(report.Tasks))
	for i := range tasks {
		tasks[i] = report.record(&report.Tasks[i])
		ours, found := ourTasks[tasks[i].ID]
		if found {
			tasks[i] = combineTask(figures, ours, tasks[i])
		}
		if !found || !reflect.DeepEqual(ours, tasks[i]) {
			batch.Tasks = append(batch.Tasks, tasks[i])
		}
	}
	if len(batch.Tasks) == 0 && ourStep != nil && ourStep.State.Final() && ourStep.Allocation == report.Allocation {
		return nil
	}

	step := record.SumTasks(tasks)
	step.ID = report.id()
	step.Start, step.Allocation = report.Start, report.Allocation
	if ourStep != nil {
		step = combineStep(figures, *ourStep, step)
	}
	batch.Steps = []record.Step{step}
	_, err = b.store.Commit(ctx, batch)
	return err
}

// stored returns what the store has of a step: its record, which is nil if there is none, and its tasks by id.
func (b *Backend) stored(ctx context.Context, report *Report) (*record.Step, map[string]record.Task, error) {
	// The selector "JOB.STEP" would mean the user's job of that name, if there is one. So the query
	// selects the whole job, and the times narrow it.
	query := record.Query{
		Jobs: []record.Selector{record.Selector(report.Job)}, Duplicates: true, UIDs: []uint32{report.UID},
		Since: report.Start, Until: report.Start,
	}
	var found *record.Step
	for step, err := range b.store.Steps(ctx, query) {
		if err != nil {
			return nil, nil, err
		}
		if step.StepKey == report.StepKey && step.Start == report.Start {
			found = &step
		}
	}
	tasks := map[string]record.Task{}
	for task, err := range b.store.Tasks(ctx, query) {
		if err != nil {
			return nil, nil, err
		}
		if task.StepKey == report.StepKey {
			tasks[task.ID] = task
		}
	}
	return found, tasks, nil
}

// combineTask returns the best of two records of one task. Combining the result with theirs again
// changes nothing.
func combineTask(figures []record.Figure, ours, theirs record.Task) record.Task {
	best := theirs
	best.Usage = ours.Usage
	if sawTheEnd(ours.Outcome, theirs.Outcome) {
		best.Outcome = ours.Outcome
		best.Peak = atLeast(ours.Peak, theirs.MaxRSSLowBytes)
		return best
	}

	// If the plugin has figures, it read the cgroup to its end, and nothing is lost after all.
	ourFlags := slices.DeleteFunc(slices.Clone(ours.Flags), func(flag record.Flag) bool { return flag == record.EndUnseen })
	if theirs.CPUUS().Known() {
		ourFlags = slices.DeleteFunc(ourFlags, meansLostFigures)
	}
	best.Flags = theirs.Flags.With(ourFlags...)

	// Counters and peaks only ever rise, so the larger of two readings is the later.
	for i := range figures {
		if figure := figures[i].InUsage(&best.Usage); figure != nil {
			*figure = figure.Max(*figures[i].InUsage(&theirs.Usage))
		}
	}
	// User and system time must come from one reading, because the kernel only estimates their split.
	later := &ours
	if theirs.CPUUS().Or(-1) > ours.CPUUS().Or(-1) {
		later = &theirs
	}
	best.CPUUserUS = later.CPUUserUS
	best.CPUSystemUS = later.CPUSystemUS
	best.Peak = combineMaxRSS(&ours.Usage, &theirs.Usage)
	return best
}

// combineMaxRSS returns the best estimate of the MaxRSS of a task whose end the daemon did not see.
func combineMaxRSS(ours, theirs *record.Usage) record.Peak {
	best := theirs.Peak
	// If the kernel's own peak has not risen since our last poll, ours is still the better guess.
	noNewPeak := theirs.MaxChargedBytes.Known() && ours.MaxChargedBytes == theirs.MaxChargedBytes
	if !theirs.MaxRSSBytes.Known() || (ours.MaxRSSBytes.Known() && noNewPeak) {
		best.MaxRSSBytes = ours.MaxRSSBytes
	}
	if best.MaxRSSBytes.Known() {
		best.MaxRSSSource = record.Estimate
	}
	return atLeast(best, ours.MaxRSSLowBytes.Max(theirs.MaxRSSLowBytes))
}

// combineStep improves the sum of a step's tasks with our record of the step. The counters stay the
// tasks' sums, but only the step's cgroup knows the peaks of all tasks at one instant.
func combineStep(figures []record.Figure, ours, sum record.Step) record.Step {
	if !sawTheEnd(ours.Outcome, sum.Outcome) || ours.Tasks != sum.Tasks {
		sum.Peak = atLeast(sum.Peak, ours.MaxRSSLowBytes)
		return sum
	}
	maxRSS := atLeast(ours.Peak, sum.MaxRSSLowBytes)
	for i := range figures {
		if f := &figures[i]; f.Kind == record.KindPeak {
			*f.InUsage(&sum.Usage) = *f.InUsage(&ours.Usage)
		}
	}
	sum.Peak = maxRSS
	sum.JobPeak = ours.JobPeak
	return sum
}

// sawTheEnd reports whether our figures come from a poll of the cgroup after the reported end.
func sawTheEnd(ours, theirs record.Outcome) bool {
	knowsAsMuch := ours.State != record.Unknown || theirs.State == record.Unknown
	return ours.End == theirs.End && knowsAsMuch && intact(ours.Flags)
}

// intact reports whether a record has the figures of a final poll.
func intact(flags record.Flags) bool { return !slices.ContainsFunc(flags, meansLostFigures) }

func meansLostFigures(flag record.Flag) bool {
	return record.Flags{flag}.MissedEnd()
}

// atLeast raises a peak to a proven lower bound. An exact peak needs none.
func atLeast(peak record.Peak, low record.Int) record.Peak {
	if !low.Known() || peak.MaxRSSSource == record.Exact {
		return peak
	}
	peak.MaxRSSLowBytes = peak.MaxRSSLowBytes.Max(low)
	peak.MaxRSSSource = cmp.Or(peak.MaxRSSSource, record.Estimate)
	return peak.Ordered()
}

package daemon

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
func (w *watcher) reconcile(ctx context.Context, report *stepReport) error {
	ourStep, ourTasks, err := w.stored(ctx, report)
	if err != nil {
		return err
	}
	var batch store.Batch
	tasks := make([]record.Task, len(report.Tasks))
	for i := range tasks {
		task := &tasks[i]
		*task = report.record(&report.Tasks[i])
		ours, found := ourTasks[task.ID]
		if found {
			task.Outcome, task.Usage = combine(ours.Outcome, ours.Usage, task.Outcome, task.Usage)
		}
		if !found || !reflect.DeepEqual(ours, *task) {
			batch.Tasks = append(batch.Tasks, *task)
		}
	}
	if len(batch.Tasks) == 0 && ourStep != nil && ourStep.State.Final() {
		return nil
	}

	step := record.SumTasks(tasks)
	step.ID, step.Start = report.id(), report.Start
	if ourStep != nil {
		// Only a cgroup knows the simultaneous peak, while the counters are the tasks' sums.
		if sawTheEnd(ourStep.Outcome, step.Outcome) && ourStep.Tasks == step.Tasks {
			step.Peak, step.JobPeak = atLeast(ourStep.Peak, step.MaxRSSLowBytes), ourStep.JobPeak
			step.MaxSharedBytes, step.MaxChargedBytes = ourStep.MaxSharedBytes, ourStep.MaxChargedBytes
		} else {
			step.Peak = atLeast(step.Peak, ourStep.MaxRSSLowBytes)
		}
	}
	batch.Steps = []record.Step{step}
	_, err = w.store.Commit(ctx, batch)
	return err
}

// stored returns what the store has of a step. Its record is nil if there is none.
func (w *watcher) stored(ctx context.Context, report *stepReport) (found *record.Step, tasks map[string]record.Task, err error) {
	// Times narrow it to the step, since the user may have a job whose id is "JOB.STEP".
	query := record.Query{
		Jobs: []record.Selector{record.Selector(report.Job)}, Duplicates: true, UIDs: []uint32{report.UID}, Since: report.Start, Until: report.Start,
	}
	for step, err := range w.store.Steps(ctx, query) {
		if err != nil {
			return nil, nil, err
		}
		if step.StepKey == report.StepKey && step.Start == report.Start {
			found = &step
		}
	}
	tasks = map[string]record.Task{}
	for task, err := range w.store.Tasks(ctx, query) {
		if err != nil {
			return nil, nil, err
		}
		if task.StepKey == report.StepKey {
			tasks[task.ID] = task
		}
	}
	return found, tasks, nil
}

// sawTheEnd reports whether our figures come from a poll of the cgroup after the reported end.
func sawTheEnd(ours, reported record.Outcome) bool {
	return ours.End == reported.End && (ours.State != record.Unknown || reported.State == record.Unknown) && intact(ours.Flags)
}

func intact(flags record.Flags) bool {
	return !flags.Has(record.CgroupLost) && !flags.Has(record.PollMissed)
}

// combine returns the best of the daemon's record of a task and the plugin's. Combining the result
// with the plugin's again gives the same.
func combine(ourEnd record.Outcome, ours record.Usage, end record.Outcome, theirs record.Usage) (record.Outcome, record.Usage) {
	if sawTheEnd(ourEnd, end) {
		ours.Peak = atLeast(ours.Peak, theirs.MaxRSSLowBytes)
		return ourEnd, ours
	}
	// The plugin read the cgroup to its end, so nothing is lost after all.
	end.Flags = end.Flags.With(slices.DeleteFunc(slices.Clone(ourEnd.Flags), func(flag record.Flag) bool {
		return theirs.CPUUS().Known() && (flag == record.CgroupLost || flag == record.PollMissed)
	})...)
	if theirs.CPUUS().Or(-1) > ours.CPUUS().Or(-1) {
		ours.CPUUserUS, ours.CPUSystemUS = theirs.CPUUserUS, theirs.CPUSystemUS
	}
	ours.ReadBytes, ours.WriteBytes = ours.ReadBytes.Max(theirs.ReadBytes), ours.WriteBytes.Max(theirs.WriteBytes)
	ours.MajorFaults, ours.OOMKills = ours.MajorFaults.Max(theirs.MajorFaults), ours.OOMKills.Max(theirs.OOMKills)

	// If the kernel's own peak has not risen since our last look, ours is still the better guess.
	best := theirs.Peak
	if !theirs.MaxRSSBytes.Known() || ours.MaxRSSBytes.Known() && theirs.MaxChargedBytes.Known() && ours.MaxChargedBytes == theirs.MaxChargedBytes {
		best.MaxRSSBytes = ours.MaxRSSBytes
	}
	if best.MaxRSSBytes.Known() {
		best.MaxRSSSource = record.Estimate
	}
	ours.Peak = atLeast(best, ours.MaxRSSLowBytes.Max(theirs.MaxRSSLowBytes))
	ours.MaxChargedBytes = ours.MaxChargedBytes.Max(theirs.MaxChargedBytes)
	return end, ours
}

// atLeast raises a peak to a proven lower bound. An exact peak needs none.
func atLeast(peak record.Peak, low record.Int) record.Peak {
	if !low.Known() || peak.MaxRSSSource == record.Exact {
		return peak
	}
	peak.MaxRSSLowBytes, peak.MaxRSSBytes = peak.MaxRSSLowBytes.Max(low), peak.MaxRSSBytes.Max(low)
	if peak.MaxRSSHighBytes.Known() {
		peak.MaxRSSHighBytes = peak.MaxRSSHighBytes.Max(peak.MaxRSSBytes)
	}
	peak.MaxRSSSource = cmp.Or(peak.MaxRSSSource, record.Estimate)
	return peak
}

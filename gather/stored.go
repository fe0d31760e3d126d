package gather

import (
	"context"

	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// storedStep is what the store has of a step that is being rebuilt.
type storedStep struct {
	step        *record.Step // nil if it has no row
	tasks       map[string]record.Task
	lastSamples map[string]record.Sample // of the tasks that are RUNNING
}

// readStoredStep reads the rows of a journal's step. A power cut can take a task's line from the journal
// and leave its RUNNING row, so after a reboot such tasks are added to the replay.
func readStoredStep(ctx context.Context, from *store.Store, replay *journal.Replay, rebooted bool) (storedStep, error) {
	spec := &replay.Begin.Spec
	found := storedStep{tasks: map[string]record.Task{}, lastSamples: map[string]record.Sample{}}
	query := record.Query{
		Jobs: []record.Selector{record.Selector(spec.Job)}, UIDs: []uint32{spec.UID}, Since: spec.Start, Duplicates: true,
	}
	id := spec.StepID(spec.Start)
	for step, err := range from.Steps(ctx, query) {
		if err != nil {
			return found, err
		}
		if step.ID == id {
			found.step = &step
		}
	}
	for task, err := range from.Tasks(ctx, query) {
		if err != nil {
			return found, err
		}
		if _, ok := replay.Tasks[task.ID]; ok {
			found.tasks[task.ID] = task
		} else if rebooted && task.StepKey == spec.StepKey && !task.State.Final() {
			replay.Apply(journal.Entry{Task: &journal.Task{ID: task.ID, Rank: task.Rank, Start: task.Start, Placed: true}})
			found.tasks[task.ID] = task
		}
	}
	query.Running = true
	for history, err := range from.History(ctx, query) {
		if err != nil {
			return found, err
		}
		if n := len(history.Samples); n > 0 {
			found.lastSamples[history.ID] = history.Samples[n-1]
		}
	}
	return found, nil
}

// priorUsage returns the most that was known of a task or step when its collector died. The three
// sources are written at different times: its RUNNING row, its peak in the journal, and its last sample.
func priorUsage(replay *journal.Replay, id string, row record.Usage, last record.Sample) record.Usage {
	// The source and the lower bound of the peak come from whichever of the first two has the higher one.
	usage := row
	saved, ok := replay.Peaks[id]
	if ok && (!row.MaxRSSBytes.Known() || saved.MaxRSSBytes.Or(0) > row.MaxRSSBytes.Or(0)) {
		usage = saved
	}
	// Counters and peaks never fall, so the largest value is the latest.
	figures := allFigures()
	for i := range figures {
		f := &figures[i]
		value := f.InUsage(&usage)
		if value == nil {
			continue
		}
		*value = value.Max(*f.InUsage(&row))
		if sampled := f.InSample(&last); sampled != nil {
			*value = value.Max(*sampled)
		}
	}
	// What came after those figures is not in them, so the peak has no upper bound and is not exact.
	usage.MaxRSSHighBytes = record.Int{}
	if usage.MaxRSSSource != record.Procfs && usage.MaxRSSBytes.Known() {
		usage.MaxRSSSource = record.Estimate
	}
	return usage
}

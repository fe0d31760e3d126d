package gather

import (
	"context"
	"slices"

	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/gather/internal/sums"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// storedStep is what the store has of a step that is being rebuilt.
type storedStep struct {
	step        *record.Step // nil if it has no row
	tasks       map[string]record.Task
	ranks       map[string][]record.Rank // those that are RUNNING, by the id of their task
	lastSamples map[string]record.Sample // of the tasks that are RUNNING
}

// readStoredStep reads the rows of a journal's step, and of its tasks that have not been released. It
// returns what it could read, also with an error.
//
// A power cut or damage can take a task's line from the journal and leave its RUNNING row. If linesLost
// is set, such tasks are added to the replay.
func readStoredStep(ctx context.Context, from *store.Store, replay *journal.Replay, linesLost bool) (storedStep, error) {
	spec := specFromJournal(&replay.Begin.Spec)
	found := storedStep{tasks: map[string]record.Task{}, lastSamples: map[string]record.Sample{}}
	rows, err := from.Find(ctx, append(slices.Clip(replay.TaskIDs), spec.StepID(spec.Start)))
	if err != nil {
		return found, err
	}
	if len(rows.Steps) > 0 {
		found.step = &rows.Steps[0]
	}
	if linesLost {
		running, err := storedTasksOf(ctx, from, &spec, true)
		if err != nil {
			return found, err
		}
		rows.Tasks = append(rows.Tasks, running...)
	}
	found.ranks = map[string][]record.Rank{}
	// This names no job, since a rank can have a row before its job has one.
	for rank, err := range from.FoundRanks(ctx, record.Query{UIDs: []uint32{spec.UID}, Running: true}) {
		if err != nil {
			return found, err
		}
		if rank.StepKey == spec.StepKey {
			found.ranks[string(rank.Within)] = append(found.ranks[string(rank.Within)], rank)
		}
	}
	anyRunning := false
	for _, task := range rows.Tasks {
		if _, ok := replay.Tasks[task.ID]; !ok {
			replay.Apply(journal.Entry{Task: &journal.Task{ID: task.ID, Rank: task.Rank, Start: task.Start, Placed: true}})
		}
		found.tasks[task.ID] = task
		anyRunning = anyRunning || !task.State.Final()
	}
	if !anyRunning {
		return found, nil
	}
	for history, err := range from.History(ctx, queryOf(&spec, true)) {
		if err != nil { // the rows and the journal's peaks are nearly as new
			break
		}
		if n := len(history.Samples); n > 0 {
			found.lastSamples[history.ID] = history.Samples[n-1]
		}
	}
	return found, nil
}

// queryOf selects the records of a step, and others of its job.
func queryOf(spec *StepSpec, onlyRunning bool) record.Query {
	return record.Query{
		Jobs: []record.Selector{record.Selector(spec.Job)}, UIDs: []uint32{spec.UID}, Since: spec.Start,
		Duplicates: true, Running: onlyRunning,
	}
}

func storedTasksOf(ctx context.Context, from *store.Store, spec *StepSpec, onlyRunning bool) ([]record.Task, error) {
	var tasks []record.Task
	for task, err := range from.Tasks(ctx, queryOf(spec, onlyRunning)) {
		if err != nil {
			return nil, err
		}
		if task.StepKey == spec.StepKey {
			tasks = append(tasks, task)
		}
	}
	return tasks, nil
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
	figures := sums.Figures()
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
	usage.GPUList = row.GPUList
	usage.CPUList, usage.Waiting, usage.WaitingSince = row.CPUList, row.Waiting, row.WaitingSince
	// What came after those figures is not in them, so the peak has no upper bound and is not exact.
	usage.MaxRSSHighBytes = record.Int{}
	if usage.MaxRSSSource != record.Procfs && usage.MaxRSSBytes.Known() {
		usage.MaxRSSSource = record.Estimate
	}
	return usage
}

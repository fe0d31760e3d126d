package launches

import (
	"context"
	"encoding/json"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/record"
)

// Resume finds the launches of the steps that an earlier daemon left, which come oldest first.
// awaitCommits must wait until the tasks that have ended are in the store.
func (r *Registry) Resume(ctx context.Context, steps []*gather.Step, awaitCommits func()) {
	running := map[record.StepKey][]record.Int{}
	for _, live := range r.gatherer.Live() {
		for _, task := range live.Tasks {
			running[live.Step.StepKey] = append(running[live.Step.StepKey], task.Task.Rank)
		}
	}
	awaitCommits() // a task that has just had its final poll is neither running nor stored
	for _, step := range steps {
		spec := step.Spec()
		restoreRanks := func(launch *runs.Launch) {
			launch.Restore(running[spec.StepKey]...)
			launch.Restore(r.storedRanks(ctx, &spec)...)
		}
		r.resumeJoined(step, restoreRanks)
		r.resumeLabelled(step, restoreRanks)
	}
}

// resumeJoined finds the launch that had joined a step of "acctd run", if one had.
func (r *Registry) resumeJoined(outer *gather.Step, restoreRanks func(*runs.Launch)) {
	var note joinedNote
	if !r.joined.notes.Load(outer.Info().ID, &note) {
		return
	}
	launch := runs.Numbered(runs.Claim{Key: note.Key.StepKey}, 1)
	if note.Over {
		launch.Close()
	} else {
		restoreRanks(launch)
	}
	first := r.joinedLaunchOf(outer)
	first.mu.Lock()
	defer first.mu.Unlock()
	first.key = note.Key
	first.launch = launch
}

// resumeLabelled finds the launch for which a step was begun, if it was begun for one.
func (r *Registry) resumeLabelled(step *gather.Step, restoreRanks func(*runs.Launch)) {
	var label stepLabel
	if json.Unmarshal([]byte(step.Spec().Label), &label) != nil {
		return
	}
	launch := runs.Numbered(runs.Claim{Key: label.Key.StepKey, OnRepeat: label.Repeat}, label.Number)
	if label.Repeat != "" {
		restoreRanks(launch)
	}
	l := r.lockLauncher(label.Key)
	defer l.mu.Unlock()
	r.makeCurrent(l, launch, step, label.Repeat)
}

// storedRanks returns the ranks of a step's tasks in the store.
func (r *Registry) storedRanks(ctx context.Context, spec *gather.StepSpec) []record.Int {
	query := record.Query{
		Jobs: []record.Selector{record.Selector(spec.Job)}, Duplicates: true,
		UIDs: []uint32{spec.UID}, Since: spec.Start,
	}
	var ranks []record.Int
	for task, err := range r.store.Tasks(ctx, query) {
		if err == nil && task.StepKey == spec.StepKey {
			ranks = append(ranks, task.Rank)
		}
	}
	return ranks
}

package launches

import (
	"encoding/json"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/runs"
)

// Resume finds the launches of the steps that an earlier daemon left, which come oldest first.
func (r *Registry) Resume(steps []*gather.Step) {
	for _, step := range steps {
		r.resumeJoined(step)
		r.resumeLabelled(step)
	}
}

func restoreRanks(launch *runs.Launch, step *gather.Step) {
	for first, last := range step.Ranks() {
		launch.Restore(first, last)
	}
}

// resumeJoined finds the launch that had joined a step of "acctd run", if one had.
func (r *Registry) resumeJoined(outer *gather.Step) {
	var note joinedNote
	if !r.joined.notes.Load(outer.Info().ID, &note) {
		return
	}
	launch := runs.Numbered(runs.Claim{Key: note.Key.StepKey}, 1)
	if note.Over {
		launch.Close()
	} else {
		restoreRanks(launch, outer)
	}
	first := r.joinedLaunchOf(outer)
	first.mu.Lock()
	defer first.mu.Unlock()
	first.key = note.Key
	first.launch = launch
}

// resumeLabelled finds the launch for which a step was begun, if it was begun for one.
func (r *Registry) resumeLabelled(step *gather.Step) {
	var label stepLabel
	if json.Unmarshal([]byte(step.Spec().Label), &label) != nil {
		return
	}
	launch := runs.Numbered(runs.Claim{Key: label.Key.StepKey, OnRepeat: label.Repeat}, label.Number)
	if label.Repeat != "" {
		restoreRanks(launch, step)
	}
	l := r.lockLauncher(label.Key)
	defer l.mu.Unlock()
	r.makeCurrent(l, launch, step, label.Repeat)
}

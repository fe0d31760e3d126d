package launches

import (
	"sync"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/internal/node/notes"
)

// joinedLaunches knows which launch has joined each step of "acctd run", as mpirun's does in
// "acctd run -- mpirun acctd exec solve". Only the first launch inside a step becomes part of it.
// Each later one gets a step of its own, so that two launches do not merge.
type joinedLaunches struct {
	notes *notes.Dir

	mu     sync.Mutex
	byStep map[*gather.Step]*joinedLaunch
}

// joinedLaunch is the first launch inside a step of "acctd run".
type joinedLaunch struct {
	mu     sync.Mutex // also orders the writes to its note
	key    launchKey
	launch *runs.Launch // nil until a rank has come
}

// joinedNote is what the next daemon needs of a [joinedLaunch]. The step's journal cannot hold it,
// because the step began before the launch. It is a note under the step's id.
type joinedNote struct {
	Key  launchKey `json:"key"`
	Over bool      `json:"over"` // a rank has come again, and begun the next launch
}

// joinsOuterStep reports whether a rank belongs to the first launch inside the step that holds it,
// and if so counts it in.
func (r *Registry) joinsOuterStep(rank *Rank) bool {
	outer := rank.Step.Within
	if outer == nil {
		return false
	}
	first := r.joinedLaunchOf(outer)
	first.mu.Lock()
	defer first.mu.Unlock()
	select {
	case <-outer.Done(): // its note may have been removed already, and must not come back
		return false
	default:
	}
	claim := rank.claim()
	if first.launch == nil {
		first.key = rank.key()
		first.launch = runs.Numbered(claim, 1)
		r.joined.save(outer, first)
	}
	if first.key != rank.key() || first.launch.Closed() {
		return false
	}
	if !first.launch.Joins(claim, rank.Task.Rank) {
		first.launch.Close()
		r.joined.save(outer, first)
		return false
	}
	first.launch.Add(claim, rank.Task.Rank)
	return true
}

// joinedLaunchOf returns the place of a step's first launch, which lasts until the step is done.
func (r *Registry) joinedLaunchOf(outer *gather.Step) *joinedLaunch {
	r.joined.mu.Lock()
	defer r.joined.mu.Unlock()
	if first := r.joined.byStep[outer]; first != nil {
		return first
	}
	first := new(joinedLaunch)
	r.joined.byStep[outer] = first
	r.waiters.Go(func() {
		select {
		case <-outer.Done():
			r.joined.remove(outer, first)
		case <-r.ctx.Done():
		}
	})
	return first
}

// save is called with first.mu held.
func (j *joinedLaunches) save(outer *gather.Step, first *joinedLaunch) {
	j.notes.Save(outer.Info().ID, joinedNote{Key: first.key, Over: first.launch.Closed()})
}

func (j *joinedLaunches) remove(outer *gather.Step, first *joinedLaunch) {
	first.mu.Lock()
	j.notes.Remove(outer.Info().ID)
	first.mu.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.byStep, outer)
}

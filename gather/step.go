package gather

import (
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/internal/base/energy"
	"github.com/acctd/acctd/record"
)

// ErrEnded is returned for a task that comes after its step began to end.
var ErrEnded = errors.New("the step has ended")

// Result is the final records of a step, or of all attempts of one.
type Result struct {
	Steps []record.Step `json:"steps"`
	// Tasks is left out for a step that does not kill its leftovers, and for one that thousands of
	// other ranks have joined. The store has them.
	Tasks []record.Task `json:"tasks"`
	// Status is what [Gatherer.Run]'s caller should exit with: the highest of the last attempt's
	// tasks, where signal N counts as 128+N.
	Status int `json:"status"`
}

// Step is a step on this node that has not ended.
type Step struct {
	// These never change once the step is listed.
	g       *Gatherer
	id      string
	spec    StepSpec
	way     wayIn
	history stepHistory
	journal *journal.Journal
	cgroups stepCgroups
	energy  *energy.Share // nil for a step that was taken over, since nobody read the counters in between

	// Each of these parts guards its own state.
	life    *stepLifecycle
	workers *workerGroup // the goroutines that use the step's cgroups or journal
	tasks   taskTable
	records stepRecords
	peaks   peakWriter

	described atomic.Pointer[description]

	lastRound time.Time // when the poller last looked at the step; only the poller touches it

	// entering is held while a process is on its way in, so that the step cannot end under it. Cgroups
	// are made and the journal is written meanwhile, so neither the poller nor another step takes it.
	entering sync.Mutex
}

// stepHistory says what happened to a step before this gatherer had it.
type stepHistory uint8

const (
	begunHere stepHistory = iota
	// takenOver is a step that was rebuilt from the journal of a dead process.
	takenOver
	// takenOverStored is such a step whose final record is in the store. Only its cgroups are left to remove.
	takenOverStored
)

func newStep(g *Gatherer, spec StepSpec, j *journal.Journal) *Step {
	s := &Step{
		g: g, id: spec.StepID(spec.Start), spec: spec, way: wayInOf(&spec), journal: j,
		workers: g.workers.subgroup(),
	}
	s.life = newStepLifecycle(s.workers.ctx)
	s.described.Store(&description{Request: spec.Request})
	s.records.step = s
	s.records.finished.Keep = resultTasksOf(&spec)
	return s
}

// Info returns the step's identity.
func (s *Step) Info() StepInfo {
	info := StepInfo{ID: s.id, StepKey: s.spec.StepKey, Source: record.Exact, Notices: s.cgroups.notices}
	if s.cgroups.kind != memoryCgroup {
		info.Source = record.Procfs
	} else if !s.g.tracker.loaded() {
		info.Source = record.Estimate
	}
	return info
}

// Spec returns what the step was begun with, defaults filled in.
func (s *Step) Spec() StepSpec { return s.spec }

// Done is closed when the step's final record is on disk, and its cgroups are gone or left for later.
func (s *Step) Done() <-chan struct{} { return s.life.done }

// Tasks returns the tasks that have no final record yet.
func (s *Step) Tasks() []*Task { return s.tasks.appendPolled(nil) }

// Task returns the task with this id, or nil if there is none or its final record is on disk.
func (s *Step) Task(id string) *Task { return s.tasks.find(id) }

// Ranks yields the first and the last of each range of ranks that the step has had, also before a restart.
// The unknown rank is -1. Of ranks that are scattered over a thousand ranges, some gaps are filled.
func (s *Step) Ranks() iter.Seq2[int64, int64] {
	return func(yield func(first, last int64) bool) {
		for _, ranks := range s.records.ranks() {
			if !yield(ranks[0], ranks[1]) {
				return
			}
		}
	}
}

// Impose gives the step a state that its tasks cannot tell, such as CANCELLED. Of several, the one
// that [record.State.Over] prefers stands. It counts until the step's final record is made.
func (s *Step) Impose(state record.State) {
	if state.Valid() && state.Final() && s.life.impose(state) {
		s.journal.Append(journal.Entry{State: state})
	}
}

// End ends the step, after imposing a state unless that is empty. It returns when the final records
// are on disk. If ctx ends first, the step goes on ending.
func (s *Step) End(ctx context.Context, state record.State) (Result, error) {
	s.Impose(state)
	s.life.requestEnd()
	select {
	case <-s.life.done:
		return s.life.result, nil
	case <-ctx.Done():
		return Result{}, context.Cause(ctx)
	case <-s.g.workers.ctx.Done():
		return Result{}, ErrClosed
	}
}

package gather

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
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
	g       *Gatherer
	id      string
	spec    StepSpec
	journal *journal
	notices []string
	flags   record.Flags

	cgroup          *hierarchy.Step // nil if tasks are measured through /proc alone
	meter           *sampler.Meter  // behind gauge; the parent of the tasks' meters
	gauge, jobGauge *gauge          // nil without a memory cgroup, and without the tracker

	ctx        context.Context // ends with the step, or when we let go of it
	cancel     context.CancelFunc
	cutoff     context.Context // ends when tasks are to be finished as they are
	cut        context.CancelFunc
	endCalled  chan struct{}
	changed    chan struct{}
	done       chan struct{}
	result     Result
	goroutines sync.WaitGroup

	placing sync.Mutex // held while a task is on its way in

	mu       sync.Mutex
	tasks    []*Task // those without a final record, in order of arrival
	byID     map[string]*Task
	held     int // tasks that are not yet released
	running  int // tasks whose main process has not ended
	tally    tally
	nested   []*Step
	imposed  record.State
	closed   bool         // to new tasks
	stopped  bool         // to new goroutines
	leaked   bool         // a task's cgroup could not be removed
	previous *record.Step // its final record, if an earlier process committed that
	releases []committed
	polling  polling
}

func (g *Gatherer) newStep(spec StepSpec, j *journal) *Step {
	s := &Step{
		g: g, id: spec.StepID(spec.Start), spec: spec, journal: j, byID: map[string]*Task{},
		endCalled: make(chan struct{}, 1), changed: make(chan struct{}, 1), done: make(chan struct{}),
	}
	if spec.KillLeftovers {
		s.tally.wanted = spec.Tasks + spareRecords
	}
	s.ctx, s.cancel = context.WithCancel(g.ctx)
	s.cutoff, s.cut = context.WithCancel(s.ctx)
	return s
}

// Info returns the step's identity.
func (s *Step) Info() StepInfo {
	info := StepInfo{s.id, s.spec.StepKey, record.Exact, s.notices}
	if s.gauge == nil {
		info.Source = record.Procfs
	} else if s.g.tracker == nil {
		info.Source = record.Estimate
	}
	return info
}

// Spec returns what the step was begun with, defaults filled in.
func (s *Step) Spec() StepSpec { return s.spec }

// Done is closed when the step's final record is on disk, and its cgroups are gone or left for later.
func (s *Step) Done() <-chan struct{} { return s.done }

// Tasks returns the tasks that have no final record yet.
func (s *Step) Tasks() []*Task {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.tasks)
}

// Task returns the task with this id, or nil if there is none or its final record is on disk.
func (s *Step) Task(id string) *Task {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byID[id]
}

// Impose gives the step a state that its tasks cannot tell, such as CANCELLED. Of several, the one
// that [record.State.Over] prefers stands. It counts until the step's final record is made.
func (s *Step) Impose(state record.State) {
	if !state.Valid() || !state.Final() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if imposed := s.imposed.Over(state); !s.stopped && imposed != s.imposed {
		s.imposed = imposed
		s.journal.note(entry{State: state})
	}
}

// End ends the step, after imposing a state unless that is empty. It returns when the final records
// are on disk. If ctx ends first, the step goes on ending.
func (s *Step) End(ctx context.Context, state record.State) (Result, error) {
	s.Impose(state)
	nudge(s.endCalled)
	select {
	case <-s.done:
		return s.result, nil
	case <-ctx.Done():
		return Result{}, context.Cause(ctx)
	case <-s.g.ctx.Done():
		return Result{}, ErrClosed
	}
}

// spawn runs work that uses the step's cgroups or journal. The caller holds s.mu.
func (s *Step) spawn(work func()) {
	if s.stopped {
		return
	}
	s.goroutines.Add(1)
	if !s.g.spawn(func() { defer s.goroutines.Done(); work() }) {
		s.goroutines.Done()
	}
}

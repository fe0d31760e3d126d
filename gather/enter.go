package gather

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/gather/internal/launch"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// TaskSpec describes a task that is about to run its program.
type TaskSpec struct {
	Rank  record.Int  `json:"rank"`  // unknown for a launcher such as mpirun
	Start record.Time `json:"start"` // now by default
	// Process is the task's main process, which waits before its exec. A task that could not be
	// started has none, and gets a record without figures.
	Process Process `json:"process,omitzero"`
	// Reporter is the process that will have [Task.Exited] called, usually the parent.
	Reporter Process `json:"reporter,omitzero"`
}

// Adopt moves a waiting process into a new task's cgroup. If that would lift it out of a limit, it
// stays where it is, is measured through /proc, and is flagged. A process from one of the step's own
// tasks makes that task a launcher, whose rank is null.
func (s *Step) Adopt(spec TaskSpec) (*Task, error) {
	s.dropEarlierOffer(spec)
	return s.enter(spec, func(t *Task) error {
		if spec.Process.PID == 0 {
			return nil
		}
		if !spec.Process.Alive() {
			return fmt.Errorf("process %d: %w", spec.Process.PID, os.ErrProcessDone)
		}
		t.findLauncher()
		if s.cgroup != nil {
			if leaf, ok := s.cgroup.Admits(s.g.host.layout, spec.Process.PID); ok {
				s.demote(leaf)
				err := t.place(hierarchy.Arrival{PID: spec.Process.PID})
				if err == nil || t.cgroup != nil {
					return err
				}
				s.g.log.Warn("a task gets no cgroup", "job", s.spec.Job, "error", err)
			}
		}
		if s.cgroup != nil || s.spec.Under != 0 || s.spec.Origin == record.OriginExec { // Under does not outlive a restart
			t.entry.Flags = t.entry.Flags.With(record.NotMoved)
		}
		return nil
	})
}

// AdoptAux moves a waiting prolog or epilog into the step, where it counts for no task.
func (s *Step) AdoptAux(process Process) error {
	s.placing.Lock()
	defer s.placing.Unlock()
	if s.isClosed() {
		return ErrEnded
	}
	if s.cgroup == nil || !process.Alive() {
		return nil
	}
	if _, ok := s.cgroup.Admits(s.g.host.layout, process.PID); !ok {
		return nil
	}
	return s.cgroup.PlaceAux(hierarchy.Arrival{PID: process.PID})
}

// Watch reads a cgroup that another program made for a task, given its directory in each hierarchy
// where it has one. The step must be [Watched]. The final poll comes when the step ends.
func (s *Step) Watch(spec TaskSpec, cgroup []string) (*Task, error) {
	if s.spec.Watched == nil {
		return nil, errors.New("the step was not begun as a watched one")
	}
	return s.enter(spec, func(t *Task) (err error) {
		if t.cgroup, err = s.cgroup.ObserveTask(s.g.host.layout, cgroup, t.id); err == nil {
			t.gauge = newGauge(s.g.sampler.Meter(sampler.Target{Cgroup: t.cgroup.View(), Parent: s.meter, Foreign: true, Late: true}))
		}
		return err
	})
}

// fork starts a program that is born in a new task's cgroup, or in the aux leaf if spec is nil.
// It is for steps that [Step.canFork].
func (s *Step) fork(spec *TaskSpec, command launch.Command) (task *Task, child *launch.Process, err error) {
	arrival := hierarchy.Arrival{Fork: func(unified *os.File) (err error) {
		child, err = launch.Start(command, unified)
		return err
	}}
	if spec == nil {
		err = s.cgroup.PlaceAux(arrival)
		return nil, child, err
	}
	task, err = s.enter(*spec, func(t *Task) error {
		err := t.place(arrival)
		if err == nil {
			t.entry.Process = ProcessNow(child.PID)
		}
		return err
	})
	return task, child, err
}

// canFork reports whether children can be born in their cgroups. Without a memory cgroup they wait
// at a gate instead, where they inherit far less of our peak in ru_maxrss.
func (s *Step) canFork() bool {
	return s.hasMemoryCgroup() && (s.cgroup.View().Unified.Parent == nil || launch.CanStartInCgroup())
}

// enter is where the three ways in meet: it registers a task, lets attach give it a cgroup and a
// process, and has it polled.
func (s *Step) enter(spec TaskSpec, attach func(*Task) error) (*Task, error) {
	s.placing.Lock()
	defer s.placing.Unlock()
	if s.isClosed() {
		return nil, ErrEnded
	}
	t := s.register(spec)
	if err := attach(t); err != nil {
		t.withdraw()
		return nil, err
	}
	if t.gauge == nil {
		t.gauge = newGauge(s.g.sampler.Meter(sampler.Target{}))
	}
	if t.entry.Process.PID != 0 {
		t.gauge.meter.Follow(t.entry.Process.PID)
	}
	if t.cgroup != nil {
		t.entry.Cgroup = t.cgroup.Address()
	}
	t.entry.Placed = true
	s.journal.note(entry{Task: &t.entry})

	s.mu.Lock()
	defer s.mu.Unlock()
	s.list(t)
	if spec.Reporter.PID != 0 {
		t.watchReporter()
	}
	return t, nil
}

// register gives a task its identity. A rank may come twice, so no two share a start.
func (s *Step) register(spec TaskSpec) *Task {
	start := cmp.Or(spec.Start, record.At(time.Now()))
	for s.Task(s.spec.TaskID(spec.Rank, start)) != nil {
		start = record.At(start.Time().Add(time.Millisecond))
	}
	id := s.spec.TaskID(spec.Rank, start)
	return &Task{
		step: s, id: id, done: make(chan struct{}),
		entry: taskEntry{ID: id, Rank: spec.Rank, Start: start, Process: spec.Process, Reporter: spec.Reporter},
	}
}

// list is called with s.mu held.
func (s *Step) list(t *Task) {
	s.tasks, s.byID[t.id] = append(s.tasks, t), t
	s.running++
	s.held++
	if s.polling.announceAt.IsZero() {
		s.polling.announceAt = time.Now().Add(announceAfter)
		s.g.poller.reschedule()
	}
}

func (s *Step) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// place makes the task's cgroup, starts to measure it, and only then lets the process in.
func (t *Task) place(arrival hierarchy.Arrival) error {
	name := "launcher"
	if t.entry.Rank.Known() {
		name = "task_" + t.entry.Rank.String()
	}
	return t.step.cgroup.Place(hierarchy.Placement{
		Name: name, RecordID: t.id, Arrival: arrival,
		Intend: func(address hierarchy.Address) {
			intent := t.entry
			intent.Cgroup = address
			t.step.journal.note(entry{Task: &intent})
		},
		Register: func(cgroup *hierarchy.Task) {
			t.cgroup, t.gauge = cgroup, newGauge(t.step.g.sampler.Meter(sampler.Target{Cgroup: cgroup.View(), Parent: t.step.meter}))
		},
	})
}

// withdraw undoes a placement that failed.
func (t *Task) withdraw() {
	if t.cgroup == nil {
		return
	}
	t.gauge.close()
	if err := t.cgroup.Discard(); err != nil {
		t.step.mu.Lock()
		t.step.leaked = true
		t.step.mu.Unlock()
	}
	t.step.g.sampler.Forget(t.cgroup.View())
}

// demote takes the rank from the task that has the given directory: it starts ranks, so it is none.
func (s *Step) demote(leaf string) {
	if leaf == "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tasks {
		if len(t.entry.Cgroup) > 0 && t.entry.Cgroup[0].Path == leaf && t.entry.Rank.Known() {
			t.entry.Rank = record.Int{}
			s.journal.note(entry{Task: &t.entry})
		}
	}
}

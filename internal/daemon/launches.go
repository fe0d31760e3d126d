package daemon

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/daemon/wire"
	"github.com/acctd/acctd/record"
)

// A launcher such as a login shell lives on after its launch. Its step ends when it has had no task
// for a while, or when its user has too many steps like that.
const (
	launchIdleTime  = 10 * time.Minute
	maxIdleLaunches = 64
)

// launchKey tells launches apart: by what their ranks claim, and by the launcher's process.
type launchKey struct {
	record.StepKey
	Launcher gather.Process `json:"launcher"`
}

func keyOf(spec gather.StepSpec) launchKey { return launchKey{spec.StepKey, spec.Owner} }

// launchLabel is what the daemon keeps with a step, to know it again after a restart.
type launchLabel struct {
	Key     launchKey   `json:"key"`
	Repeat  wire.Repeat `json:"repeat,omitempty"`
	Ordinal int         `json:"ordinal"` // 1 for the first launch with this key
}

// launch is the step in which the ranks with one key meet.
type launch struct {
	mu      sync.Mutex // held while a rank is on its way in
	label   launchLabel
	step    *gather.Step // nil before the first rank
	ranks   map[record.Int]struct{}
	retire  context.CancelFunc // has the step end with its last task
	over    bool               // the step is ending, so any rank begins the next
	dropped bool               // from Server.launches
}

// adoptInLaunch puts a task into the step of its launch, which the first rank begins.
func (s *Server) adoptInLaunch(ctx context.Context, spec gather.StepSpec, claim wire.Launch, task gather.TaskSpec) (*gather.Step, *gather.Task, error) {
	l := s.lockLaunch(keyOf(spec))
	defer l.mu.Unlock()
	if _, repeated := l.ranks[task.Rank]; l.step == nil || l.over || repeated {
		ordinal := l.label.Ordinal + 1
		if l.step == nil {
			ordinal = s.firstOrdinal(ctx, spec, claim)
		}
		if err := s.beginLaunch(ctx, l, spec, launchLabel{keyOf(spec), claim.OnRepeat, ordinal}, task.Rank); err != nil {
			if l.step == nil {
				s.dropLaunch(l)
			}
			return nil, nil, err
		}
	}
	adopted, err := l.step.Adopt(task)
	if err == nil && l.label.Repeat != "" {
		l.ranks[task.Rank] = struct{}{}
	}
	return l.step, adopted, err
}

func (s *Server) lockLaunch(key launchKey) *launch {
	for {
		s.mu.Lock()
		l := s.launches[key]
		if l == nil {
			l = &launch{label: launchLabel{Key: key}}
			s.launches[key] = l
		}
		s.mu.Unlock()
		if l.mu.Lock(); !l.dropped {
			return l
		}
		l.mu.Unlock()
	}
}

// dropLaunch is called with l.mu held.
func (s *Server) dropLaunch(l *launch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.dropped = true
	delete(s.launches, l.label.Key)
}

// beginLaunch is called with l.mu held.
func (s *Server) beginLaunch(ctx context.Context, l *launch, spec gather.StepSpec, label launchLabel, rank record.Int) error {
	text, err := json.Marshal(label)
	if err != nil {
		return err
	}
	spec.Label = string(text)
	if spec.Run == "" { // the gatherer chooses one that does not have this rank yet
		spec.FirstRank, spec.Tasks = int(rank.Or(0)), 1
	}
	id := counted(&spec.StepKey, label.Repeat)
	*id = withOrdinal(*id, label.Ordinal)
	step, err := s.beginStep(ctx, spec)
	if err == nil {
		s.setStep(l, step, label)
	}
	return err
}

// setStep makes step the one that further ranks join. It is called with l.mu held.
func (s *Server) setStep(l *launch, step *gather.Step, label launchLabel) {
	if l.retire != nil {
		l.retire()
	}
	retired, retire := context.WithCancel(context.Background())
	l.step, l.label, l.ranks, l.retire, l.over = step, label, map[record.Int]struct{}{}, retire, false
	if label.Repeat != "" {
		s.noteLasting(label.Key.UID, lastingStep{step, retire})
	}
	s.followers.Go(func() error {
		defer retire()
		if label.Repeat != "" {
			s.endWhenIdle(l, step, retired.Done())
		}
		select {
		case <-step.Done():
		case <-s.stopped:
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.step == step {
			s.dropLaunch(l)
		}
		return nil
	})
}

// lastingStep is a step whose launcher may outlive it by far.
type lastingStep struct {
	*gather.Step
	retire func()
}

// noteLasting retires a user's oldest steps that have no tasks, if there are too many.
func (s *Server) noteLasting(uid uint32, newest lastingStep) {
	s.mu.Lock()
	defer s.mu.Unlock()
	steps := slices.DeleteFunc(s.lasting[uid], func(step lastingStep) bool { return s.gatherer.Step(step.Info().ID) == nil })
	idle := 0
	for _, step := range slices.Backward(steps) {
		if len(step.Tasks()) == 0 {
			if idle++; idle >= maxIdleLaunches {
				step.retire()
			}
		}
	}
	s.lasting[uid] = append(steps, newest)
}

// endWhenIdle returns when the step is ending, or the server stopping.
func (s *Server) endWhenIdle(l *launch, step *gather.Step, retired <-chan struct{}) {
	ranks := -1
	for ticks := time.Tick(launchIdleTime); ; {
		var taskDone <-chan struct{}
		if tasks := step.Tasks(); retired == nil && len(tasks) > 0 {
			taskDone = tasks[0].Done()
		}
		quiet := false
		select {
		case <-step.Done():
			return
		case <-s.stopped:
			return
		case <-retired:
			retired = nil
		case <-taskDone:
		case <-ticks:
			quiet = true
		}
		l.mu.Lock()
		idle := len(step.Tasks()) == 0
		ending := idle && (retired == nil || (quiet && ranks == len(l.ranks)))
		if ranks = len(l.ranks); !idle {
			ranks = -1
		}
		if ending {
			startEnding(step)
			l.over = l.over || l.step == step
		}
		l.mu.Unlock()
		if ending {
			return
		}
	}
}

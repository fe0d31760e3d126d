package daemon

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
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
	mu       sync.Mutex // held while a rank is on its way in
	label    launchLabel
	step     *gather.Step // nil before the first rank
	ranks    map[record.Int]bool
	arrivals int                // of ranks, in all its steps
	retire   context.CancelFunc // has the step end with its last task
	over     bool               // the step is ending, so any rank begins the next
	dropped  bool               // from Server.launches
}

// adoptInLaunch puts a task into the step of its launch, which the first rank begins.
func (s *Server) adoptInLaunch(ctx context.Context, spec gather.StepSpec, claim wire.Launch, task gather.TaskSpec) (*gather.Step, *gather.Task, error) {
	l := s.lockLaunch(keyOf(spec))
	defer l.mu.Unlock()
	if l.step == nil || l.over || l.ranks[task.Rank] {
		ordinal := l.label.Ordinal
		if l.step == nil {
			ordinal = s.firstOrdinal(ctx, spec, claim)
		} else if l.label.Repeat != "" {
			ordinal++
		}
		if err := s.beginLaunch(ctx, l, spec, launchLabel{keyOf(spec), claim.OnRepeat, ordinal}, task.Rank); err != nil {
			if l.step == nil {
				s.dropLaunch(l)
			}
			return nil, nil, err
		}
	}
	l.arrivals++
	adopted, err := s.adoptIn(l.step, task)
	if err == nil && l.label.Repeat != "" {
		l.ranks[task.Rank] = true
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
	l.step, l.label, l.ranks, l.retire, l.over = step, label, map[record.Int]bool{}, retire, false
	if label.Repeat != "" {
		s.noteLasting(label.Key.UID, lastingStep{step, retire})
	}
	s.followers.Go(func() error {
		defer retire()
		s.endWhenIdle(l, step, retired.Done())
		select {
		case <-step.Done():
		case <-s.stopped:
		}
		s.forgetLasting(label.Key.UID, step)
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.step == step {
			s.dropLaunch(l)
		}
		return nil
	})
}

package gather

import (
	"context"
	"slices"
	"sync"

	"github.com/acctd/acctd/record"
)

// stepPhase is how far a step has come. It only ever moves forward.
type stepPhase uint8

const (
	// stepOpen takes new tasks.
	stepOpen stepPhase = iota
	// stepEnding takes no more. Its tasks get their final records, and then the step gets its own.
	stepEnding
	// stepStopped has no goroutines, and takes no more reports. It is being released, or has been left
	// to a later recovery.
	stepStopped
)

// stepLifecycle holds a step's phase, and what decides when and how the step ends.
type stepLifecycle struct {
	endRequested chan struct{} // has capacity one; see notify
	// taskWait ends when the step waits no longer for its tasks to become empty.
	taskWait    context.Context
	endTaskWait context.CancelFunc
	done        chan struct{}
	result      Result // written before done is closed

	mu      sync.Mutex
	phase   stepPhase
	imposed record.State
	inner   []*Step // the steps whose cgroups lie in this one's, and which must therefore end first
}

func newStepLifecycle(ctx context.Context) *stepLifecycle {
	l := &stepLifecycle{endRequested: make(chan struct{}, 1), done: make(chan struct{})}
	l.taskWait, l.endTaskWait = context.WithCancel(ctx)
	return l
}

func (l *stepLifecycle) requestEnd() { notify(l.endRequested) }

func (l *stepLifecycle) currentPhase() stepPhase {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.phase
}

func (l *stepLifecycle) advance(to stepPhase) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.phase = max(l.phase, to)
}

// impose combines a state with those imposed before, and reports whether that changed anything.
func (l *stepLifecycle) impose(state record.State) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	combined := l.imposed.Over(state)
	if l.phase == stepStopped || combined == l.imposed {
		return false
	}
	l.imposed = combined
	return true
}

func (l *stepLifecycle) imposedState() record.State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.imposed
}

// addInner notes a step whose cgroups are about to be made inside this one's.
func (l *stepLifecycle) addInner(inner *Step) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.phase != stepOpen {
		return ErrEnded
	}
	l.inner = slices.DeleteFunc(l.inner, func(s *Step) bool { return isClosed(s.life.done) })
	l.inner = append(l.inner, inner)
	return nil
}

// innerSteps returns the inner steps that may not have ended. It is empty only if there never was one.
func (l *stepLifecycle) innerSteps() []*Step {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.inner)
}

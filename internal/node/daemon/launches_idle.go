package daemon

import (
	"slices"
	"time"

	"github.com/acctd/acctd/gather"
)

// A launcher can outlive its launch by far: it may be a login shell, or init for a rank whose real
// launcher has died. So a step also ends when it has had no task for a while. One whose launcher is
// known to be of that kind ends sooner, if its user has too many.
const (
	launchIdleTime  = 10 * time.Minute
	maxIdleLaunches = 64
)

// lastingStep is a step whose launcher is known to go on to other launches.
type lastingStep struct {
	*gather.Step
	retire func()
}

// noteLasting retires a user's oldest steps that have no tasks, if there are too many.
func (s *Server) noteLasting(uid uint32, newest lastingStep) {
	s.mu.Lock()
	defer s.mu.Unlock()
	idle := 0
	for _, step := range slices.Backward(s.lasting[uid]) {
		if len(step.Tasks()) == 0 {
			if idle++; idle >= maxIdleLaunches {
				step.retire()
			}
		}
	}
	s.lasting[uid] = append(s.lasting[uid], newest)
}

func (s *Server) forgetLasting(uid uint32, ended *gather.Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lasting[uid] = slices.DeleteFunc(s.lasting[uid], func(step lastingStep) bool { return step.Step == ended })
	if len(s.lasting[uid]) == 0 {
		delete(s.lasting, uid)
	}
}

// endWhenIdle returns when the step is ending, or the server stopping.
func (s *Server) endWhenIdle(l *launch, step *gather.Step, retired <-chan struct{}) {
	var taskDone <-chan struct{}
	idleAt := -1 // l.arrivals at the last tick, if the step had no task then
	for ticks := time.Tick(s.idleTime); ; {
		select {
		case <-step.Done():
			return
		case <-s.stopped:
			return
		case <-retired:
			retired = nil
		case <-taskDone:
		case <-ticks:
		}
		l.mu.Lock()
		tasks := step.Tasks()
		if len(tasks) == 0 && (retired == nil || idleAt == l.arrivals) {
			startEnding(step)
			l.over = l.over || l.step == step
			l.mu.Unlock()
			return
		}
		if idleAt = l.arrivals; len(tasks) > 0 {
			idleAt = -1
		}
		l.mu.Unlock()
		if retired == nil {
			taskDone = tasks[0].Done()
		}
	}
}

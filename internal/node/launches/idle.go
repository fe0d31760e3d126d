package launches

import (
	"slices"
	"sync"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/intake"
)

// A step normally ends when its launcher exits. But a launcher can outlive its launch by far: it may
// be a login shell, or init for a rank whose real launcher has died. So a step also ends when it has
// had no task for idleTime. A step can also be retired, and then ends as soon as it has no task.
const (
	idleTime = 10 * time.Minute
	// maxIdleSteps is how many steps without tasks a user's reused launchers may keep open.
	maxIdleSteps = 64
)

// endWhenIdle ends a step once it has been idle for long, or is idle and retired. It returns early
// if the step ends by itself, or the registry is closed.
func (r *Registry) endWhenIdle(l *launcher, step *gather.Step, retire <-chan struct{}) {
	const busy = -1
	idleAtArrivals := busy // l.arrivals at the last look, if the step had no task then
	retired := false
	var taskDone <-chan struct{}
	ticks := time.Tick(r.idleTime)
	for {
		select {
		case <-step.Done():
			return
		case <-r.ctx.Done():
			return
		case <-retire:
			retired = true
			retire = nil
		case <-taskDone:
		case <-ticks:
		}
		l.mu.Lock()
		tasks := step.Tasks()
		if len(tasks) == 0 && (retired || idleAtArrivals == l.arrivals) {
			intake.StartEnding(step)
			if l.step == step {
				l.launch.Close()
			}
			l.mu.Unlock()
			return
		}
		idleAtArrivals = l.arrivals
		l.mu.Unlock()
		if len(tasks) > 0 {
			idleAtArrivals = busy
		}
		if retired {
			taskDone = tasks[0].Done()
		}
	}
}

// reusedLaunchers lists the steps whose launchers are known to go on to other launches, as a shell
// does. A loop in such a shell would otherwise keep thousands of finished steps open for idleTime.
type reusedLaunchers struct {
	mu    sync.Mutex
	byUID map[uint32][]retirableStep // oldest first; the elements of a slice never change
}

type retirableStep struct {
	step   *gather.Step
	retire func()
}

// add lists a user's newest step, and retires the oldest idle ones if there are too many.
func (r *reusedLaunchers) add(uid uint32, newest retirableStep) {
	r.mu.Lock()
	earlier := r.byUID[uid]
	r.byUID[uid] = append(earlier, newest)
	r.mu.Unlock()

	idle := 0
	for _, listed := range slices.Backward(earlier) {
		if len(listed.step.Tasks()) > 0 {
			continue
		}
		idle++
		if idle >= maxIdleSteps {
			listed.retire()
		}
	}
}

func (r *reusedLaunchers) remove(uid uint32, ended *gather.Step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	steps := r.byUID[uid]
	i := slices.IndexFunc(steps, func(listed retirableStep) bool { return listed.step == ended })
	switch {
	case i < 0:
	case len(steps) == 1:
		delete(r.byUID, uid)
	default: // a copy, because add may be reading the old slice
		r.byUID[uid] = slices.Concat(steps[:i], steps[i+1:])
	}
}

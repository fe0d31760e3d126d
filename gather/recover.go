package gather

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/record"
)

// How often a resident gatherer looks for what other processes left. The second look comes early,
// for a journal that one of them had locked during the first.
const (
	recoverAgain = 3 * time.Second
	recoverEvery = 30 * time.Second
)

// Recovery is what [Gatherer.Recover] did.
type Recovery struct {
	Finished int // tasks that got their final record
	Running  int // tasks that are still running, and were left for later
	Stuck    int // steps whose cgroups still hold processes
}

// Recover finishes what dead processes left on this node's store: it commits the records of tasks
// that have ended, and removes their cgroups. A resident gatherer also takes over the tasks that
// still run. It never touches a step whose process is alive. RUNNING records whose journal is lost are
// closed with the flag [record.EndUnseen].
func (g *Gatherer) Recover(ctx context.Context) (Recovery, error) { return g.recoverer.run(ctx) }

// recoverer takes over the steps of dead processes.
type recoverer struct {
	g           *Gatherer
	leftRunning atomic.Bool // it has let go of tasks that still run

	// running is held for a whole recovery, which reads the disk and the store. Only another recovery
	// waits for it.
	running        sync.Mutex
	foundEarlier   bool // the last recovery took over a step
	sawLoss        bool // some journal was damaged
	sweptForgotten bool // nothing is left of the steps that have no journal
}

// runRegularly recovers now, and then for as long as the gatherer is open.
func (r *recoverer) runRegularly(ctx context.Context) {
	once := func(ctx context.Context) {
		if _, err := r.run(ctx); err != nil && ctx.Err() == nil {
			r.g.log.Warn("cannot finish what an earlier process left", "error", err)
		}
	}
	once(ctx)
	workers := r.g.workers
	workers.spawn(func() {
		for pause := recoverAgain; sleep(workers.ctx, pause) == nil; pause = recoverEvery {
			once(workers.ctx)
		}
	})
}

func (r *recoverer) run(ctx context.Context) (Recovery, error) {
	r.running.Lock()
	defer r.running.Unlock()
	r.sweptForgotten = r.sweptForgotten && r.g.role == roleDaemon
	steps, takeOverErr := r.takeOverAll(ctx)
	found := len(steps) > 0

	// The tracker's entries for cgroups that are gone are swept once nobody needs them. A temporary
	// gatherer has read them by the end of this call. The steps that a daemon resumes have yet to, so it
	// waits for the next recovery that finds nothing.
	var recovery Recovery
	var finishErr, sweepErr error
	var sweep bool
	switch r.g.role {
	case roleDaemon:
		recovery = resumeAll(steps)
		sweep = r.foundEarlier && !found
	case roleTemporary:
		recovery, finishErr = r.finishEnded(ctx, steps)
		sweep = found
	}
	r.foundEarlier = found
	if sweep && r.g.tracker.loaded() {
		_, sweepErr = r.g.tracker.Sweep()
	}
	if takeOverErr == nil && finishErr == nil {
		finishErr = r.sweepForgotten(ctx)
	}
	return recovery, errors.Join(takeOverErr, finishErr, sweepErr)
}

// takeOverAll rebuilds and lists the steps of all journals whose owners are dead.
func (r *recoverer) takeOverAll(ctx context.Context) ([]*rebuiltStep, error) {
	paths, err := r.g.journals.Paths()
	errs := []error{err}
	var steps []*rebuiltStep
	for _, path := range paths {
		rebuilt, err := r.takeOver(ctx, path)
		if err != nil {
			errs = append(errs, fmt.Errorf("recovering %s: %w", path, err))
		} else if rebuilt != nil {
			steps = append(steps, rebuilt)
		}
	}
	return steps, errors.Join(errs...)
}

// takeOver returns the step of a journal whose owner is dead, or nil if there is nothing to do for it.
func (r *recoverer) takeOver(ctx context.Context, path string) (*rebuiltStep, error) {
	if r.mustLeaveToDaemon(path) {
		return nil, nil
	}
	j, replay, err := r.g.journals.TakeOver(path)
	if errors.Is(err, journal.ErrNotAbandoned) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if replay.Damaged {
		r.sweptForgotten, r.sawLoss = false, true
	}
	if replay.Begin == nil && replay.Damaged {
		replay.Begin = r.guessBegin(ctx, path, replay)
	}
	if replay.Begin == nil || r.undoBegin(replay) {
		j.Remove()
		return nil, nil
	}
	rebuilt, err := rebuildStep(ctx, r.g, j, replay)
	if err != nil {
		j.Close()
		return nil, err
	}
	if err := r.g.steps.add(rebuilt.step); err != nil {
		rebuilt.step.detach()
		return nil, err
	}
	return rebuilt, nil
}

// mustLeaveToDaemon reports whether a daemon began the journal in this boot, and this gatherer cannot
// read the exits that were left for that daemon. They would be lost if it finished the step.
func (r *recoverer) mustLeaveToDaemon(path string) bool {
	if r.g.role == roleDaemon || r.g.options.LateExit != nil {
		return false
	}
	begin, ok := journal.PeekBegin(path)
	return ok && begin.Resident && begin.Boot == r.g.host.boot
}

// undoBegin removes the directories of a step whose owner died while it made them. It reports whether
// the step is to be forgotten, because [Gatherer.Begin] never returned it.
func (r *recoverer) undoBegin(replay *journal.Replay) bool {
	if replay.Cgroups != nil || replay.Begin.Boot != r.g.host.boot {
		return false
	}
	for _, path := range slices.Backward(replay.Mkdirs) {
		hierarchy.RemoveEmpty(path)
	}
	isEmpty := len(replay.TaskIDs)+replay.Finished.Count == 0
	// If an empty step of acctd exec were kept, the ranks that joined it later would get no cgroups.
	return isEmpty && (len(replay.Mkdirs) > 0 || replay.Begin.Spec.Origin == record.OriginExec)
}

// resumeAll has the steps go on as if this gatherer had begun them.
func resumeAll(steps []*rebuiltStep) Recovery {
	var recovery Recovery
	for _, rebuilt := range steps {
		tasks := rebuilt.step.Tasks()
		recovery.Running += len(tasks)
		rebuilt.resume(tasks)
		rebuilt.step.start()
	}
	return recovery
}

// finishEnded finishes the steps that are over and the ended tasks of the others, and lets go of the rest.
func (r *recoverer) finishEnded(ctx context.Context, steps []*rebuiltStep) (Recovery, error) {
	var recovery Recovery
	if len(steps) == 0 {
		return recovery, nil
	}
	// All steps are set going before any is waited for, so that they share their commits.
	awaited := make([][]<-chan struct{}, len(steps))
	for i, rebuilt := range steps {
		awaited[i] = startFinishing(rebuilt, &recovery)
	}
	for i, rebuilt := range steps {
		if err := r.awaitAll(ctx, awaited[i]); err != nil {
			return recovery, err
		}
		if err := r.letGo(ctx, rebuilt.step); err != nil {
			return recovery, err
		}
	}
	recovery.Stuck = r.g.steps.countStuck()
	return recovery, nil
}

// startFinishing ends what has ended in a step, and counts it. The channels that it returns are all
// closed when that is done.
func startFinishing(rebuilt *rebuiltStep, recovery *Recovery) (awaited []<-chan struct{}) {
	s := rebuilt.step
	tasks := s.Tasks()
	ended := slices.DeleteFunc(slices.Clone(tasks), rebuilt.mayStillRun)
	over := s.history == takenOverStored || (len(ended) == len(tasks) && !s.spec.Owner.Alive())
	if over {
		ended = tasks
		awaited = append(awaited, s.life.done)
	} else {
		ended = slices.DeleteFunc(ended, func(t *Task) bool { return !t.empty() })
	}
	recovery.Finished += len(ended)
	recovery.Running += len(tasks) - len(ended)
	rebuilt.resume(ended)
	for _, t := range ended {
		t.endUnreported()
		awaited = append(awaited, t.done)
	}
	if over {
		s.life.requestEnd()
		s.start()
	}
	return awaited
}

func (r *recoverer) awaitAll(ctx context.Context, awaited []<-chan struct{}) error {
	for _, done := range awaited {
		select {
		case <-done:
		case <-ctx.Done():
			return r.g.whyLate(context.Cause(ctx))
		case <-r.g.workers.ctx.Done():
			return ErrClosed
		}
	}
	return nil
}

// letGo leaves a step that has not ended to a later recovery, once its finished tasks are released.
func (r *recoverer) letGo(ctx context.Context, s *Step) error {
	if r.g.steps.find(s.id) != s {
		return nil
	}
	released := s.tasks.await(ctx, taskCounts.finishedAreReleased)
	s.records.checkpointAll(time.Now())
	s.detach()
	r.leftRunning.Store(true)
	if !released {
		return r.g.whyLate(context.Cause(ctx))
	}
	return nil
}

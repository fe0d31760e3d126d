package gather

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather/internal/hierarchy"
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
// still run. It never touches a step whose process is alive.
func (g *Gatherer) Recover(ctx context.Context) (Recovery, error) {
	g.recovering.Lock()
	defer g.recovering.Unlock()
	var recovery Recovery
	paths, err := g.journalPaths()
	errs := []error{err}
	var steps []*Step
	for _, path := range paths {
		s, err := g.takeOver(ctx, path)
		if err != nil {
			errs = append(errs, fmt.Errorf("recovering %s: %w", path, err))
		} else if s != nil {
			steps = append(steps, s)
		}
	}
	if g.options.Resident {
		for _, s := range steps {
			recovery.Running += len(s.Tasks())
			s.resume(s.Tasks())
			s.start()
		}
	} else if len(steps) > 0 {
		errs = append(errs, g.finishEnded(ctx, steps, &recovery))
	}
	// Steps that a resident gatherer has just taken over have yet to read the tracker's entries.
	if found := len(steps) > 0; g.tracker != nil && g.options.Resident != found && (found || g.sweepDue) {
		_, err := g.tracker.Sweep()
		errs = append(errs, err)
	}
	g.sweepDue = len(steps) > 0
	return recovery, errors.Join(errs...)
}

// recoverRegularly recovers now, and then for as long as the gatherer is open.
func (g *Gatherer) recoverRegularly(ctx context.Context) {
	once := func(ctx context.Context) {
		if _, err := g.Recover(ctx); err != nil && ctx.Err() == nil {
			g.log.Warn("cannot finish what an earlier process left", "error", err)
		}
	}
	once(ctx)
	g.spawn(func() {
		for pause := recoverAgain; sleep(g.ctx, pause) == nil; pause = recoverEvery {
			once(g.ctx)
		}
	})
}

// takeOver returns the step of a journal whose owner is dead, or nil if there is nothing to do for it.
func (g *Gatherer) takeOver(ctx context.Context, path string) (*Step, error) {
	if !g.options.Resident && g.options.LateExit == nil && g.isDaemons(path) {
		return nil, nil // exits that were left for the daemon would be lost
	}
	j, err := lockJournal(path, 0, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errSwept) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p, err := j.reread(g.spareOf(path))
	switch {
	case err != nil:
		j.close()
		return nil, err
	case p.begin == nil:
		j.remove()
		return nil, nil
	}
	if p.cgroups == nil && p.begin.Boot == g.host.boot {
		for _, path := range slices.Backward(p.intended) {
			hierarchy.Abandon(path)
		}
		if len(p.order) == 0 && (len(p.intended) > 0 || p.begin.Spec.Origin == record.OriginExec) {
			j.remove() // Begin never returned, and ranks that joined this step would get no cgroups
			return nil, nil
		}
	}
	s, err := g.rebuild(ctx, j, p)
	if err != nil {
		j.close()
		return nil, err
	}
	if err := g.admit(s); err != nil {
		s.detach()
		return nil, err
	}
	return s, nil
}

// finishEnded finishes the steps that are over and the ended tasks of the others, then lets go.
func (g *Gatherer) finishEnded(ctx context.Context, steps []*Step, recovery *Recovery) error {
	awaited := make([][]<-chan struct{}, len(steps))
	for i, s := range steps {
		tasks := s.Tasks()
		ended := slices.DeleteFunc(slices.Clone(tasks), func(t *Task) bool { return t.mainAlive() })
		over := s.previous != nil || (len(ended) == len(tasks) && !s.spec.Owner.Alive())
		if over {
			ended, awaited[i] = tasks, append(awaited[i], s.done)
		} else {
			ended = slices.DeleteFunc(ended, func(t *Task) bool { return !t.empty() })
		}
		for _, t := range ended {
			awaited[i] = append(awaited[i], t.done)
		}
		recovery.Finished, recovery.Running = recovery.Finished+len(ended), recovery.Running+len(tasks)-len(ended)
		s.resume(ended)
		for _, t := range ended {
			t.endUnseen()
		}
		if over {
			nudge(s.endCalled)
			s.start()
		}
	}
	for i, s := range steps {
		for _, done := range awaited[i] {
			select {
			case <-done:
			case <-ctx.Done():
				return g.whyLate(context.Cause(ctx))
			case <-g.ctx.Done():
				return ErrClosed
			}
		}
		if g.Step(s.id) == s {
			s.await(ctx, func() bool { return s.held == len(s.tasks) })
			s.checkpoint(time.Now(), true)
			s.detach()
			g.leftRunning.Store(true)
		}
	}
	recovery.Stuck = g.Health().StuckSteps
	return nil
}

// whyLate prefers the store's trouble, if it has any, as the cause of a wait that was given up.
func (g *Gatherer) whyLate(cause error) error {
	if _, err := g.commits.failing(); err != nil {
		return err
	}
	return cause
}

// mainAlive reports whether a task that was taken over may yet report its exit, or still runs.
func (t *Task) mainAlive() bool {
	if t.past != nil {
		return false
	}
	if t.entry.Process.PID == 0 { // its pid was never written down, or means nothing to us
		return t.cgroup != nil && t.cgroup.Occupied()
	}
	return t.entry.Process.Alive() || t.entry.Reporter.Alive()
}

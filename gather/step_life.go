package gather

// This file is the life of a step, in order: begin, await the end, deal with leftovers, finish the
// tasks, commit, release.

import (
	"context"
	"fmt"
	"time"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/record"
)

// Begin registers a step and makes its cgroups. Where none can be made, its tasks are measured
// through /proc, and [Step.Info] says why.
func (g *Gatherer) Begin(ctx context.Context, spec StepSpec) (*Step, error) {
	if err := completeSpec(&spec, &g.options); err != nil {
		return nil, err
	}
	j, err := g.claimRun(ctx, &spec)
	if err != nil {
		if g.role.refusesStep(err) {
			return nil, fmt.Errorf("the state directory cannot be written: %w", err)
		}
		g.journals.Lost(fmt.Sprintf("a step of job %s has no journal, and would not outlive a crash: %v", spec.Job, err))
	}
	j.Expect(g.options.Tasks)
	s := newStep(g, spec, j)
	if s.cgroups, err = makeCgroups(s); err != nil {
		s.workers.stop()
		j.Remove()
		return nil, err
	}
	s.cgroups.openMeters(s, record.Usage{})
	s.energy = g.energy.Open()
	if err := g.steps.add(s); err != nil {
		s.release((*hierarchy.Step).Discard)
		return nil, err
	}
	s.start()
	return s, nil
}

// start starts the goroutines of a step that has been listed.
func (s *Step) start() {
	if s.spec.MemLimitBytes.Known() && s.cgroups.kind == memoryCgroup {
		watchOOMKills(s)
	}
	// This one belongs to the gatherer and not to the step, because it ends by stopping the step's.
	s.g.workers.spawn(s.run)
	s.g.poller.reschedule()
}

// run takes the step through its phases. It returns early only if the gatherer closes.
func (s *Step) run() {
	ctx := s.workers.ctx
	if !s.awaitEnd(ctx) {
		return
	}
	s.refuseNewTasks()
	leftovers{s}.handle(ctx)
	if ctx.Err() != nil || !s.finishTasks(ctx) {
		return
	}
	s.cgroups.finalPoll(s.g.slots)
	s.pollEnergy(time.Now())
	s.energy.Close()
	final := s.records.finalRecord()
	if !final.State.Valid() { // no task ran and no state was imposed, so there is nothing to record
		s.release((*hierarchy.Step).Discard)
		return
	}
	receipt, err := s.g.commits.AddStep(final, s.way.commitDelay()).Await(ctx)
	if err != nil {
		return
	}
	if s.history != takenOverStored {
		s.journal.Append(journal.Entry{StepDone: &final})
	}
	if !s.tasks.await(ctx, taskCounts.allReleased) {
		return
	}
	s.life.result = Result{Steps: []record.Step{final}, Tasks: s.records.resultTasks(ctx)}
	s.release(func(dirs *hierarchy.Step) error { return dirs.Release(receipt) })
}

// awaitEnd waits until End is called, or until the owner and then the last task have exited. It
// returns false if ctx ends first.
func (s *Step) awaitEnd(ctx context.Context) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if s.spec.Owner.PID != 0 {
		s.workers.spawn(func() {
			if s.spec.Owner.await(ctx) == nil && s.tasks.await(ctx, taskCounts.noneRunning) {
				s.life.requestEnd()
			}
		})
	}
	select {
	case <-s.life.endRequested:
		return true
	case <-ctx.Done():
		return false
	}
}

// refuseNewTasks first lets a task that is on its way in finish entering.
func (s *Step) refuseNewTasks() {
	s.entering.Lock()
	defer s.entering.Unlock()
	s.life.advance(stepEnding)
	s.journal.Append(journal.Entry{Ending: true})
}

// finishTasks has every task take its final poll now, empty or not, and waits for that and for the
// inner steps. It returns false if ctx ends first.
func (s *Step) finishTasks(ctx context.Context) bool {
	for _, task := range s.Tasks() {
		task.endUnreported()
	}
	s.life.endTaskWait()
	for _, inner := range s.life.innerSteps() {
		if _, err := inner.End(ctx, ""); err != nil {
			return false
		}
	}
	return s.tasks.await(ctx, taskCounts.nonePolled)
}

// release removes the step's cgroups, with the given function, and then its journal. If a cgroup
// cannot be removed, the journal stays, and [Gatherer.Recover] tries again from that.
func (s *Step) release(remove func(*hierarchy.Step) error) {
	s.stop()
	if s.history != begunHere && s.cgroups.kind != noCgroup && s.tasks.counts().stuck == 0 {
		s.g.countUnrecorded(s.cgroups.dirs.RemoveUnknownTasks()) // the journal may have lost their lines
	}
	err := s.cgroups.release(s, remove)
	if err == nil && s.tasks.counts().stuck == 0 {
		s.g.steps.clearStuck(s.id)
		s.journal.Remove()
	} else {
		if s.g.steps.markStuck(s.id) {
			s.g.log.Warn(fmt.Sprintf("step %s.%s still has processes, so its cgroups stay until a later try",
				s.spec.Job, s.spec.Step))
		}
		s.journal.Close()
	}
	s.g.lastEnd.Store(new(time.Now()))
	s.g.steps.remove(s)
	close(s.life.done)
}

// detach lets go of a step that has not ended. Its cgroups and its journal stay for a later recovery.
func (s *Step) detach() {
	s.entering.Lock()
	defer s.entering.Unlock()
	s.stop()
	for _, task := range s.Tasks() {
		task.closeMeters()
		s.g.retries.forget(task)
	}
	if s.journal == nil && s.cgroups.kind != noCgroup { // nobody could come back for them
		s.g.countUnrecorded(s.cgroups.dirs.RemoveUnknownTasks())
		_ = s.cgroups.dirs.Discard()
	}
	s.cgroups.close()
	s.journal.Restore()
	s.journal.Close()
	s.g.steps.remove(s)
}

// stop ends the step's goroutines, and closes the meters of the step and its job.
func (s *Step) stop() {
	s.life.advance(stepStopped)
	s.workers.stop()
	s.cgroups.closeMeters()
	s.energy.Close()
}

package gather

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/acctd/acctd/record"
)

func (s *Step) start() {
	s.mu.Lock()
	if s.spec.MemLimitBytes.Known() && s.hasMemoryCgroup() {
		if alarm, err := s.cgroup.OOMAlarm(); err == nil {
			s.spawn(func() { s.timeOOMKills(alarm) })
		}
	}
	s.mu.Unlock()
	s.g.spawn(s.live)
	s.g.poller.reschedule()
}

// live is the life of a step. It returns early only if the gatherer closes.
func (s *Step) live() {
	if !s.awaitEnd() {
		return
	}
	s.drain()
	if s.ctx.Err() != nil || !s.finishTasks() {
		return
	}
	final, ran := s.finalRecord()
	if !ran {
		s.finish(s.discardCgroups)
		return
	}
	proof, err := s.g.commits.addStep(final, s.commitLinger()).await(s.ctx)
	if err != nil || !s.await(s.ctx, func() bool { return s.held == 0 }) {
		return
	}
	s.result = Result{Steps: []record.Step{final}, Tasks: s.tally.all()}
	s.finish(func() error { return s.cgroup.Release(proof) })
}

// commitLinger is nothing if a caller waits in End.
func (s *Step) commitLinger() time.Duration {
	if s.spec.KillLeftovers || s.spec.Watched != nil {
		return 0
	}
	return finalLinger
}

// awaitEnd waits for End, or for the owner and then the last task to exit.
func (s *Step) awaitEnd() bool {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	orphaned := make(chan struct{})
	if s.spec.Owner.PID != 0 {
		s.mu.Lock()
		s.spawn(func() {
			if s.spec.Owner.await(ctx) == nil && s.await(ctx, func() bool { return s.running == 0 }) {
				close(orphaned)
			}
		})
		s.mu.Unlock()
	}
	select {
	case <-s.endCalled:
	case <-orphaned:
	case <-ctx.Done():
		return false
	}
	s.placing.Lock()
	defer s.placing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.journal.note(entry{Ending: true})
	return true
}

// await waits for a condition on what s.mu guards, and reports whether it came true.
func (s *Step) await(ctx context.Context, done func() bool) bool {
	for {
		s.mu.Lock()
		if done() {
			s.mu.Unlock()
			return true
		}
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// countDown lowers one of the step's counts, and wakes those who wait for it to reach nothing.
// The caller holds s.mu.
func (s *Step) countDown(count *int) {
	if *count--; *count == 0 {
		s.wake()
	}
}

func (s *Step) wake() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// finishTasks has every task take its final poll now, empty or not, and waits for that.
func (s *Step) finishTasks() bool {
	for _, task := range s.Tasks() {
		task.endUnseen()
	}
	s.cut()
	for _, nested := range s.nested {
		if _, err := nested.End(s.ctx, ""); err != nil {
			return false
		}
	}
	return s.await(s.ctx, func() bool { return len(s.tasks) == 0 })
}

// nest notes a step whose cgroups lie in this one's, and which must therefore end first.
func (s *Step) nest(inner *Step) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrEnded
	}
	s.nested = append(slices.DeleteFunc(s.nested, (*Step).hasEnded), inner)
	return nil
}

func (s *Step) hasEnded() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

func (s *Step) discardCgroups() error { return s.cgroup.Discard() }

// finish releases the step and takes it off the list.
func (s *Step) finish(remove func() error) {
	s.release(remove)
	s.unlist()
	close(s.done)
}

// release removes the step's cgroups and journal. If a cgroup will not go, the journal stays for
// [Gatherer.Recover] to try again.
func (s *Step) release(remove func() error) {
	s.stop()
	var err error
	if s.cgroup != nil {
		s.g.inSlot(func() { err = remove() })
		if err == nil {
			s.g.sampler.Forget(s.cgroup.View())
		}
		if s.cgroup.JobGone() || (s.spec.Watched != nil && !s.g.watchesJobOf(s)) {
			s.g.sampler.Forget(s.cgroup.JobView())
		}
		s.cgroup.Close()
	}
	stuck := err != nil || s.leaked
	if s.g.markStuck(s.id, stuck) {
		s.g.log.Warn(fmt.Sprintf("step %s.%s still has processes, so its cgroups stay until a later try", s.spec.Job, s.spec.Step))
	}
	if stuck {
		s.journal.close()
	} else {
		s.journal.remove()
	}
}

// stop ends the step's goroutines and closes its meters.
func (s *Step) stop() {
	s.mu.Lock()
	s.closed, s.stopped = true, true
	s.mu.Unlock()
	s.cancel()
	s.goroutines.Wait()
	for _, g := range []*gauge{s.gauge, s.jobGauge} {
		if g != nil {
			g.close()
		}
	}
}

// detach lets go of a step that has not ended.
func (s *Step) detach() {
	s.placing.Lock()
	defer s.placing.Unlock()
	s.stop()
	for _, task := range s.Tasks() {
		task.gauge.close()
	}
	if s.cgroup != nil {
		s.cgroup.Close()
	}
	s.journal.close()
	s.unlist()
}

func (s *Step) unlist() {
	s.g.mu.Lock()
	defer s.g.mu.Unlock()
	if s.g.steps[s.id] == s {
		delete(s.g.steps, s.id)
	}
}

// watchesJobOf reports whether another step belongs to the same job as s.
func (g *Gatherer) watchesJobOf(s *Step) bool {
	return slices.ContainsFunc(g.Steps(), func(other *Step) bool { return other != s && other.spec.JobKey == s.spec.JobKey })
}

// markStuck reports whether the step has newly become stuck.
func (g *Gatherer) markStuck(id string, stuck bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, was := g.stuck[id]
	if stuck {
		g.stuck[id] = struct{}{}
	} else {
		delete(g.stuck, id)
	}
	return stuck && !was
}

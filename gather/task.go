package gather

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// Task is a task whose final record is not yet on disk.
type Task struct {
	step     *Step
	id       string
	cgroup   *hierarchy.Task // nil if it is measured through /proc alone
	gauge    *gauge
	done     chan struct{}
	told     sync.Once
	launcher *Task  // see findLauncher
	past     *Exit  // what an earlier process knew of its end
	offer    *offer // see expectAgain

	// Guarded by step.mu.
	entry     taskEntry
	exit      *Exit // nil while the main process runs
	unwatch   context.CancelFunc
	lingering bool
	polling   taskPolling
}

// ID returns the id of the task's record.
func (t *Task) ID() string { return t.id }

// Done is closed when the task's final record is on disk, or when it has been abandoned.
func (t *Task) Done() <-chan struct{} { return t.done }

// Exited tells how the task's main process ended. Only the first call counts.
func (t *Task) Exited(exit Exit) {
	s := t.step
	exit.At = cmp.Or(exit.At, record.At(time.Now()))
	if t.past == nil { // else the process that first heard of it has
		t.told.Do(func() { t.tellLauncher(exit) })
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.exit != nil || s.stopped {
		return
	}
	s.journal.note(entry{Exit: &exitEntry{t.id, exit}})
	t.markEnded(exit)
	s.spawn(func() { t.finish(exit) })
}

// markEnded is called with step.mu held.
func (t *Task) markEnded(exit Exit) {
	t.exit = &exit
	if t.offer != nil {
		t.step.g.unanswered.CompareAndDelete(*t.offer, t)
	}
	if t.unwatch != nil {
		t.unwatch()
	}
	t.step.countDown(&t.step.running)
}

// finish is the life of a task after its main process. Each stage waits for the one before, and if
// the gatherer closes in between, the cgroup and the journal let its successor go on from there.
func (t *Task) finish(exit Exit) {
	s := t.step
	t.awaitEmpty()
	if s.ctx.Err() != nil {
		return
	}
	final, last := t.finalPoll(exit)
	proof, err := t.submit(final, last).await(s.ctx)
	if err != nil {
		return
	}
	t.release(func() error { return t.cgroup.Release(proof) })
}

// awaitEmpty waits until no process is left, or until the step stops waiting. A watched cgroup's
// owner may yet run an epilog in it, so there only the step's end counts.
func (t *Task) awaitEmpty() {
	s := t.step
	if s.spec.Watched == nil && (t.empty() || within(s.cutoff, 20*time.Millisecond, t.empty)) {
		return
	}
	s.mu.Lock()
	t.lingering = true
	s.mu.Unlock()
	if s.spec.Watched == nil {
		until(s.cutoff, t.empty)
	} else {
		<-s.cutoff.Done()
	}
}

func (t *Task) finalPoll(exit Exit) (record.Task, record.Sample) {
	s, now := t.step, time.Now()
	s.mu.Lock()
	ranks := t.entry.Absorbed
	s.mu.Unlock()
	if t.gauge.discount(ranks); ranks.Ranks > 0 {
		exit.Used.MaxRSSBytes = record.Int{} // it is that of the largest rank
	}
	inTime := false
	s.g.inSlot(func() {
		inTime = t.gauge.final(now, func(m meter) {
			if exit.Used != (sampler.Exit{}) {
				m.Exited(exit.Used)
			}
		})
	})
	if !inTime {
		t.flag(record.PollMissed)
		s.g.mu.Lock()
		s.g.missed++
		s.g.mu.Unlock()
	}
	last := t.gauge.read()
	last.sample.At = record.At(now)

	s.mu.Lock()
	final := t.record(last)
	s.mu.Unlock()
	final.State, final.ExitCode, final.Signal = stateOf(exit, last), exit.Code, exit.Signal
	final.End, final.Flags = exit.At.Max(final.Start), final.Flags.With(exit.Flags...)
	final.FirstOOMAt = firstOOM(final)
	return final, last.sample
}

// record returns the task's record as if it were running. The caller holds step.mu.
func (t *Task) record(from reading) record.Task {
	return record.Task{
		ID: t.id, StepKey: t.step.spec.StepKey, Rank: t.entry.Rank, Request: t.step.spec.Request, Usage: from.usage,
		Outcome: record.Outcome{State: record.Running, Start: t.entry.Start, Flags: t.entry.Flags.With(from.flags...)},
	}
}

// stateOf tells an OOM kill of the main process from one of its children, and from a plain SIGKILL.
func stateOf(exit Exit, last reading) record.State {
	state := record.Failed
	// A victim takes about a second for each GiB to die.
	dying := 2*time.Second + time.Duration(last.usage.MaxRSSBytes.Or(0)>>30)*time.Second
	switch {
	case !exit.Status().Known():
		state = record.Unknown
	case exit.Status() == record.Known(0):
		state = record.Completed
	case exit.Signal == record.Known(int64(unix.SIGKILL)) && exit.At.Time().Sub(last.lastOOM) < dying:
		state = record.OutOfMemory
	}
	if exit.State.Final() {
		return state.Over(exit.State)
	}
	return state
}

// firstOOM keeps a kill that only the final poll saw from being dated after the victim's end.
func firstOOM(task record.Task) record.Time {
	if task.State == record.OutOfMemory {
		return task.FirstOOMAt.Min(task.End)
	}
	return task.FirstOOMAt
}

// submit hands the final record to the committer, and moves the task to the step's tally.
func (t *Task) submit(final record.Task, last record.Sample) *ticket {
	s := t.step
	s.mu.Lock()
	defer s.mu.Unlock()
	sample := record.TaskSample{ID: t.id, Rank: final.Rank, Final: true, Sample: last}
	s.g.commits.addPoll(record.Poll{StepKey: s.spec.StepKey, Name: s.spec.Name, JobRaw: s.spec.JobRaw, Tasks: []record.TaskSample{sample}}, finalLinger)
	s.tally.add(final, t.cgroup == nil)
	t.unlist()
	return s.g.commits.addTask(final)
}

// unlist ends the task's polls. The caller holds step.mu.
func (t *Task) unlist() {
	s := t.step
	if at := slices.Index(s.tasks, t); at >= 0 {
		if s.tasks = slices.Delete(s.tasks, at, at+1); len(s.tasks) == 0 {
			s.wake()
		}
	}
}

func (t *Task) release(remove func() error) {
	s := t.step
	var err error
	if t.cgroup != nil {
		s.g.inSlot(func() { err = remove() })
		if err == nil {
			s.g.sampler.Forget(t.cgroup.View())
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaked = s.leaked || err != nil
	delete(s.byID, t.id)
	s.countDown(&s.held)
	close(t.done)
}

// Abandon withdraws a task whose process was ended before it ran its program. It gets no record.
func (t *Task) Abandon() {
	s := t.step
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.exit != nil || s.stopped {
		return
	}
	s.journal.note(entry{Drop: t.id})
	t.markEnded(Exit{})
	announced := t.polling.announced
	if announced { // its RUNNING row needs an end
		s.spawn(func() { t.finish(Exit{At: record.At(time.Now()), State: record.Cancelled}) })
		return
	}
	t.unlist()
	s.spawn(func() {
		t.gauge.close()
		within(s.ctx, readTimeout, func() bool { return t.cgroup == nil || t.cgroup.Empty() })
		t.release(func() error { return t.cgroup.Discard() })
	})
}

// endUnseen ends a task whose exit nobody has reported.
func (t *Task) endUnseen() {
	t.step.mu.Lock()
	ended := t.exit != nil
	t.step.mu.Unlock()
	if !ended {
		exit, _ := t.lateExit()
		t.Exited(exit)
	}
}

func (t *Task) lateExit() (Exit, bool) {
	if ask := t.step.g.options.LateExit; ask != nil {
		return ask(t.id)
	}
	return Exit{}, false
}

// watchReporter ends the task without a report if the process that owes one exits. The caller holds step.mu.
func (t *Task) watchReporter() {
	ctx, cancel := context.WithCancel(t.step.ctx)
	t.unwatch = cancel
	reporter, main, fresh := t.entry.Reporter, t.entry.Process, !t.entry.Flags.Has(record.Recovered)
	t.step.spawn(func() {
		// A short task has reported before it is worth opening a pidfd. One that was taken over may be long gone.
		if (fresh && sleep(ctx, 200*time.Millisecond) != nil) || reporter.await(ctx) != nil {
			return
		}
		if exit, left := t.lateExit(); left {
			t.Exited(exit)
		} else if main.await(ctx) == nil {
			t.endUnseen()
		}
	})
}

func (t *Task) flag(flag record.Flag) {
	t.step.mu.Lock()
	defer t.step.mu.Unlock()
	if flag != record.Leftovers || t.exit != nil { // else what is left is the main process itself
		t.entry.Flags = t.entry.Flags.With(flag)
	}
}

func (t *Task) empty() bool {
	if t.cgroup != nil {
		return t.cgroup.Empty()
	}
	// An orphan can appear, or turn into a zombie with unread figures, between a sweep and a look.
	for range 2 {
		t.step.g.orphans.sweep(t.step.g)
		if pids, listed := t.gauge.processes(); !listed || len(pids) > 0 {
			return false
		}
	}
	return true
}

func (t *Task) occupied() bool {
	if t.cgroup != nil {
		return t.cgroup.Occupied()
	}
	return !t.empty()
}

package gather

// This file is the life of a task, in order:
//
//	register → create → attach → run, polled → empty → final poll → commit → release
//
// It opens with the three ways in, which differ only in how they create and attach.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/gather/internal/launch"
	"github.com/acctd/acctd/internal/base/procfile"
	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
	"github.com/acctd/acctd/store"
)

// launchTask starts a program that is born in a new task's cgroup. It needs [stepCgroups.canFork].
func (s *Step) launchTask(spec TaskSpec, command launch.Command) (*Task, *launch.Process, error) {
	var child *launch.Process
	task, err := s.enter(spec, func(t *Task) error {
		if err := t.createAndAttach(forkInto(command, &child)); err != nil {
			return err
		}
		t.main = ProcessNow(child.PID)
		return nil
	})
	return task, child, err
}

// Adopt moves a waiting process into a new task's cgroup. If that would lift it out of a limit, it
// stays where it is, is measured through /proc, and is flagged. A process from one of the step's own
// tasks makes that task a launcher, whose rank is null.
func (s *Step) Adopt(spec TaskSpec) (*Task, error) {
	s.g.retries.abandonEarlierTry(s, spec)
	return s.enter(spec, (*Task).adoptProcess)
}

func (t *Task) adoptProcess() error {
	s := t.step
	if t.main.PID == 0 { // it could not be started
		return nil
	}
	if !t.main.Alive() {
		return fmt.Errorf("process %d: %w", t.main.PID, os.ErrProcessDone)
	}
	currentLeaf, movable := s.cgroups.admits(s.g.host.layout, t.main.PID)
	t.launcher = linkToLauncher(t, currentLeaf)
	if movable {
		err := t.createAndAttach(hierarchy.Process{PID: t.main.PID})
		if err == nil || t.hasCgroup() {
			return err
		}
		s.g.log.Warn("a task gets no cgroup", "job", s.spec.Job, "error", err)
	}
	// A gatherer that launches its own tasks without cgroups has said so once, and flags none of them.
	// The journal does not keep Under, so after a restart the origin tells of another launcher.
	if s.cgroups.kind != noCgroup || s.spec.Under != 0 || s.spec.Origin == record.OriginExec {
		t.state.flag(record.NotMoved)
	}
	return nil
}

// Watch reads a cgroup that another program made for a task, given its directory in each hierarchy
// where it has one. With none it is measured through /proc. The step must be [Watched]. The final poll comes when the step ends.
func (s *Step) Watch(spec TaskSpec, cgroup []string) (*Task, error) {
	if s.way != wayWatch {
		return nil, errors.New("the step was not begun as a watched one")
	}
	return s.enter(spec, func(t *Task) error {
		if len(cgroup) == 0 {
			return nil
		}
		found, err := s.cgroups.dirs.WatchTask(s.g.host.layout, cgroup, t.id)
		if err == nil {
			t.measure(found, sampler.Target{Foreign: true, Late: true})
		}
		return err
	})
}

// enter is where the three ways in meet. It registers a task, lets attach give it a cgroup and a
// process, writes it to the journal, and has it polled.
func (s *Step) enter(spec TaskSpec, attach func(*Task) error) (*Task, error) {
	s.entering.Lock()
	defer s.entering.Unlock()
	if s.life.currentPhase() != stepOpen {
		return nil, ErrEnded
	}
	t := s.register(spec)
	if err := attach(t); err != nil {
		t.undoCreate()
		return nil, err
	}
	if !t.hasCgroup() {
		t.openMeters(sampler.Target{}, 0, false)
	}
	if t.main.PID != 0 {
		t.meter.follow(t.main.PID)
	}
	t.save()
	s.records.addTask(t)
	if t.reporter.PID != 0 {
		t.watchReporter(reportWait)
	}
	return t, nil
}

// register gives a task its identity. A rank may come twice, and then only the start tells the ids apart.
func (s *Step) register(spec TaskSpec) *Task {
	start := runs.FirstFree(cmp.Or(spec.Start, record.At(time.Now())), func(start record.Time) bool {
		return s.tasks.find(s.spec.TaskID(spec.Rank, start)) != nil
	})
	return &Task{
		step: s, id: s.spec.TaskID(spec.Rank, start), start: start, main: spec.Process, reporter: spec.Reporter,
		state: taskState{rank: spec.Rank}, done: make(chan struct{}),
	}
}

// createAndAttach names the task's cgroup in the journal, makes it, starts to measure it, and only
// then lets the process in.
func (t *Task) createAndAttach(process hierarchy.Process) error {
	name := "launcher"
	if rank := t.state.currentRank(); rank.Known() {
		name = "task_" + rank.String()
	}
	return t.step.cgroups.dirs.PlaceTask(hierarchy.Placement{
		Name: name, RecordID: t.id, Process: process,
		BeforeMkdir: func(address hierarchy.Address) {
			line := t.identity()
			line.Cgroup = address
			t.step.journal.Append(journal.Entry{Task: &line})
		},
		Register: func(cgroup *hierarchy.Task) { t.measure(cgroup, sampler.Target{Newborn: process.PID == 0}) },
	})
}

// measure gives the task its cgroup, and starts to measure it and what is inside.
func (t *Task) measure(cgroup *hierarchy.Task, target sampler.Target) {
	target.Cgroup = cgroup.View()
	target.Parent = t.step.cgroups.taskParent
	t.cgroup = cgroup
	t.address = cgroup.Address()
	// Slurm lets its tasks start if the daemon is late.
	started := target.Late && t.main.PID != 0 && procfile.HasCalledExec(t.main.PID)
	t.openMeters(target, target.Cgroup.Memory.Inode, started)
}

// undoCreate removes the cgroup of a task that was never listed, if it has one.
func (t *Task) undoCreate() {
	if !t.hasCgroup() {
		return
	}
	t.closeMeters()
	if err := t.cgroup.Discard(); err == nil {
		t.logRelease()
	} else {
		t.step.tasks.countStuck()
	}
	t.step.g.sampler.Forget(t.cgroup.View())
}

// The task now runs, and the poller reads it, until its end is reported or noticed.

// reportWait is how long a new task runs before its reporter is watched. Most short tasks have been
// reported by then, and never cost a pidfd.
const reportWait = 200 * time.Millisecond

// watchReporter ends the task if its reporter exits without having reported. It starts to look after delay.
func (t *Task) watchReporter(delay time.Duration) {
	ctx := t.state.whileRunning(t.step.workers.ctx)
	t.step.workers.spawn(func() {
		if sleep(ctx, delay) != nil || t.reporter.await(ctx) != nil {
			return
		}
		if exit, ok := t.lateExit(); ok {
			t.Exited(exit)
		} else if t.main.await(ctx) == nil {
			t.endUnreported()
		}
	})
}

// endUnreported ends a task whose exit nobody has reported. It does nothing to one that has ended.
func (t *Task) endUnreported() {
	if t.state.currentStage() == taskRunning {
		exit, _ := t.lateExit()
		t.Exited(exit)
	}
}

// Exited tells how the task's main process ended. Only the first call counts.
func (t *Task) Exited(exit Exit) {
	exit.At = cmp.Or(exit.At, record.At(time.Now()))
	t.end(func() {
		t.launcher.chargeRank(t.step, exit.Used)
		t.acceptExit(exit)
	})
}

// Abandon withdraws a task whose process was ended before it ran its program. It gets no record.
func (t *Task) Abandon() {
	t.end(func() {
		s := t.step
		s.journal.Append(journal.Entry{Drop: t.id})
		t.markEnded()
		if s.records.dropTask(t) {
			s.workers.spawn(func() { t.discard(s.workers.ctx) })
			return
		}
		// It lived long enough to get a RUNNING row, and that row needs an end.
		exit := Exit{At: record.At(time.Now()), State: record.Cancelled}
		s.workers.spawn(func() { t.finish(s.workers.ctx, exit) })
	})
}

// end runs how if this is the first word of the task's end, and if the step still takes reports.
func (t *Task) end(how func()) {
	t.ending.Do(func() {
		if t.step.life.currentPhase() != stepStopped {
			how()
		}
	})
}

// lateExit returns the exit that the task's reporter left elsewhere, if it left one.
func (t *Task) lateExit() (Exit, bool) {
	if ask := t.step.g.options.LateExit; ask != nil {
		return ask(t.id)
	}
	return Exit{}, false
}

// acceptExit writes the exit to the journal, and starts the rest of the task's life.
func (t *Task) acceptExit(exit Exit) {
	s := t.step
	s.journal.Append(journal.Entry{Exit: &journal.TaskExit{ID: t.id, Exit: journal.Exit(exit)}})
	t.markEnded()
	s.workers.spawn(func() { t.finish(s.workers.ctx, exit) })
}

func (t *Task) markEnded() {
	t.state.advance(taskEnded)
	t.step.g.retries.forget(t)
	t.step.tasks.countEnded()
}

// finish is the life of a task after its main process. Each stage waits for the one before. If the
// gatherer closes in between, the cgroup and the journal let its successor go on from there.
func (t *Task) finish(ctx context.Context, exit Exit) {
	t.awaitEmpty()
	if ctx.Err() != nil {
		return
	}
	final, last := t.finalPoll(exit)
	receipt, err := t.step.records.commitTask(t, final, last).Await(ctx)
	if err != nil {
		return
	}
	t.step.journal.Append(journal.Entry{Done: &journal.Done{Record: final, HadCgroup: t.hasCgroup()}})
	t.release(func() error { return t.cgroup.Release(receipt) })
}

// awaitEmpty waits until no process is left, or until the step stops waiting.
func (t *Task) awaitEmpty() {
	wait := t.step.life.taskWait
	if t.step.way == wayWatch {
		// The cgroup's owner may yet run an epilog in it, so only the end of the step counts.
		t.state.advance(taskOutlived)
		<-wait.Done()
		return
	}
	if t.empty() || within(wait, 20*time.Millisecond, t.empty) {
		return
	}
	t.state.advance(taskOutlived)
	until(wait, t.empty)
}

// finalPoll reads the task for the last time, and returns its final record and sample.
func (t *Task) finalPoll(exit Exit) (record.Task, record.Sample) {
	g := t.step.g
	now := time.Now()
	inTime := false
	g.slots.run(func() { inTime = t.meter.final(now, exit.Used) })
	if !inTime {
		t.state.flag(record.PollMissed)
		g.missedFinalPolls.Add(1)
		g.countLoss(store.LostFinalPolls, 1, "a task of job "+t.step.spec.Job+" could not be read at its end")
	}
	last := t.meter.latestReading()
	last.sample.At = record.At(now)

	final := t.runningRecord(last)
	final.State = exit.finalState(last)
	final.ExitCode = exit.Code
	final.Signal = exit.Signal
	final.End = exit.At.Max(final.Start)
	final.Flags = final.Flags.With(exit.Flags...)
	if final.State == record.OutOfMemory {
		// A kill that only the final poll saw would be dated after its victim's end.
		final.FirstOOMAt = final.FirstOOMAt.Min(final.End)
	}
	final.Flags = final.Flags.With(t.ranks.finish(final)...)
	return final, last.sample
}

// discard takes the place of finish for a task that gets no record.
func (t *Task) discard(ctx context.Context) {
	t.closeMeters()
	if t.hasCgroup() {
		within(ctx, readTimeout, t.cgroup.Empty)
	}
	t.release(func() error { return t.cgroup.Discard() })
}

// release removes the task's cgroup, if it has one, with the given function. The step then forgets the task.
func (t *Task) release(remove func() error) {
	s := t.step
	var err error
	if t.hasCgroup() {
		s.g.slots.run(func() { err = remove() })
	}
	if err == nil {
		if t.hasCgroup() {
			s.g.sampler.Forget(t.cgroup.View())
		}
		t.logRelease()
	} else {
		s.tasks.countStuck()
	}
	s.tasks.remove(t)
	close(t.done)
}

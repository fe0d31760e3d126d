package gather

import (
	"cmp"
	"context"
	"time"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// rebuiltStep is a step that has been put together again, and has yet to be set going.
type rebuiltStep struct {
	step       *Step
	exits      map[*Task]Exit // of the tasks that are known to have ended
	unreleased []unreleasedTask
}

// unreleasedTask is a task whose final record is in the store, and whose cgroup is still there.
type unreleasedTask struct {
	task  *Task
	final record.Task
}

// stepRemains is what is left of a step whose process died, apart from its cgroups.
type stepRemains struct {
	replay   *journal.Replay
	stored   storedStep
	rebooted bool // its cgroups and its processes are gone
	samePIDs bool // the journal's pids mean to us what they meant to its writer
}

// rebuildStep puts a step together again from its journal, the store and whatever cgroups remain.
func rebuildStep(ctx context.Context, g *Gatherer, j *journal.Journal, replay *journal.Replay) (*rebuiltStep, error) {
	begin := replay.Begin
	from := &stepRemains{replay: replay, rebooted: begin.Boot != g.host.boot}
	from.samePIDs = !from.rebooted && begin.PIDSpace == g.host.pidSpace
	var err error
	from.stored, err = readStoredStep(ctx, g.options.Store, replay, from.rebooted || replay.Damaged)
	// A store that cannot be read must not keep the step's tasks from being measured. A journal of the first
	// format needs it, though, to tell which of them are finished.
	if ctx.Err() != nil || (err != nil && begin.Version < 2) {
		return nil, cmp.Or(err, ctx.Err())
	}
	if from.takeInCommits() || replay.Damaged {
		j.Replace(replay)
	}

	spec := specFromJournal(&begin.Spec)
	onlyWriterCouldEnd := spec.Owner.PID == 0 && !begin.Resident
	if !from.samePIDs || onlyWriterCouldEnd {
		spec.Owner = goneProcess() // so the step ends with its last task
	}
	s := newStep(g, spec, j)
	s.history = takenOver
	s.life.impose(replay.State)
	replay.Finished.Keep = s.records.finished.Keep
	s.records.finished = replay.Finished
	var rowUsage record.Usage
	switch row := cmp.Or(replay.StepDone, from.stored.step); {
	case row == nil:
	case row.State.Final():
		s.history = takenOverStored
		s.records.stored = *row
	default:
		rowUsage = row.Usage
		s.life.impose(record.Completed) // its RUNNING row needs an end, even if no task gives it a state
	}
	if replay.Ending || s.history == takenOverStored {
		s.life.requestEnd()
	}

	prior := priorUsage(replay, s.id, rowUsage, record.Sample{})
	s.records.sampledPeak = prior.MaxRSSBytes
	if replay.Cgroups != nil && !from.rebooted {
		s.cgroups = newStepCgroups(hierarchy.Reopen(*replay.Cgroups, s.id))
		s.cgroups.openMeters(s, prior)
	}
	rebuilt := &rebuiltStep{step: s, exits: map[*Task]Exit{}}
	for _, id := range replay.TaskIDs {
		rebuilt.addTask(replay.Tasks[id], from)
	}
	return rebuilt, nil
}

// takeInCommits adds to the replay the final records that only the store knows of, and reports whether
// the journal should be written anew. The owner died just after their commit, or wrote the first format.
func (from *stepRemains) takeInCommits() (found bool) {
	replay := from.replay
	for id, row := range from.stored.tasks {
		if _, done := replay.Done[id]; row.State.Final() && !done {
			replay.Done[id] = journal.Done{Record: row, HadCgroup: len(replay.Tasks[id].Cgroup) > 0}
			found = true
		}
	}
	if row := from.stored.step; row != nil && row.State.Final() && replay.StepDone == nil {
		replay.StepDone = row
		found = true
	}
	return found || replay.Begin.Version < 2
}

// addTask rebuilds one task. The step is not listed yet, so its records need no lock.
func (r *rebuiltStep) addTask(line journal.Task, from *stepRemains) {
	s := r.step
	t := reopenTask(s, line, from.samePIDs)
	row, inStore := from.stored.tasks[t.id]
	if done, ok := from.replay.Done[t.id]; ok {
		s.records.finished.Add(done.Record, done.HadCgroup)
		if t.hasCgroup() {
			r.unreleased = append(r.unreleased, unreleasedTask{task: t, final: done.Record})
		} else {
			t.logRelease()
		}
		return
	}

	last := from.stored.lastSamples[t.id]
	t.reopenMeter(priorUsage(from.replay, t.id, row.Usage, last), line.Children, from.memoryInode(t))
	t.ranks.resume(from.replay.Repeats[t.id], from.stored.ranks[t.id])
	if !line.Placed && !inStore && !t.mayHaveRun() {
		if !t.hasCgroup() {
			t.logRelease()
		}
		t.undoCreate()
		t.closeMeters()
		return
	}
	t.state.flag(record.Recovered)
	t.state.flag(row.Flags...)
	if t.lostCgroup() && !from.rebooted {
		t.state.flag(record.CgroupLost)
	}
	if inStore {
		t.published.row = rowCurrent
	}

	if exit, ok := from.replay.Exits[t.id]; ok {
		r.exits[t] = Exit(exit)
	} else if from.rebooted {
		r.exits[t] = Exit{State: record.NodeFail, At: cmp.Or(last.At, t.start)}
	}
	_, ended := r.exits[t]
	if !ended {
		// The process that heard of a task's exit has charged it to its launcher, which must not happen twice.
		t.launcher = launcherLink{id: line.Launcher}
	}
	s.records.addTask(t)
	if !ended && t.reporter.PID != 0 && s.g.role == roleDaemon {
		s.g.retries.expect(t)
	}
}

// memoryInode returns the number under which the tracker knows a task, or 0. That outlives the task's cgroup, which
// Slurm may have removed while no daemon ran.
func (from *stepRemains) memoryInode(t *Task) uint64 {
	if from.rebooted {
		return 0
	}
	return t.address.MemoryInode()
}

// reopenTask returns the task of a journal's line, with its cgroup if that is still there.
func reopenTask(s *Step, line journal.Task, samePIDs bool) *Task {
	t := &Task{
		step: s, id: line.ID, start: line.Start, address: line.Cgroup,
		state: taskState{rank: line.Rank, flags: line.Flags}, done: make(chan struct{}),
	}
	if samePIDs {
		t.main = Process(line.Process)
		t.reporter = Process(line.Reporter)
	}
	if s.cgroups.kind != noCgroup && len(t.address) > 0 {
		if cgroup := s.cgroups.dirs.ReopenTask(t.address, t.id); cgroup.Exists() {
			t.cgroup = cgroup
		}
	}
	return t
}

// lostCgroup reports whether the task had a cgroup that is no longer there.
func (t *Task) lostCgroup() bool { return !t.hasCgroup() && len(t.address) > 0 }

func (t *Task) reopenMeter(prior record.Usage, children journal.ChildUsage, memoryInode uint64) {
	s := t.step
	target := sampler.Target{Parent: s.cgroups.taskParent, Late: true, Foreign: s.way == wayWatch, Prior: prior}
	if t.hasCgroup() {
		target.Cgroup = t.cgroup.View()
	}
	t.openMeters(target, memoryInode, true)
	t.meter.restore(prior, children)
	if t.main.Alive() {
		t.meter.follow(t.main.PID)
	} else if t.lostCgroup() { // nothing is left to read
		t.meter.close()
	}
}

// mayHaveRun is for a task that the journal shows on its way into its cgroup, and no further. A launched
// process runs from its birth, so it may have. An adopted one, which has a reporter, waits for the answer
// to its adopt, and that is sent only after the journal's next line.
func (t *Task) mayHaveRun() bool {
	if !t.hasCgroup() || t.reporter.PID != 0 {
		return false
	}
	return t.cgroup.Occupied() || t.Poll(readTimeout).Task.CPUUS().Or(0) > 0
}

// mayStillRun reports whether a task's main process is alive, or its reporter may yet tell of its exit.
func (r *rebuiltStep) mayStillRun(t *Task) bool {
	if _, ended := r.exits[t]; ended {
		return false
	}
	if t.main.PID == 0 { // its pid was never written down, or means nothing to us
		return t.hasCgroup() && t.cgroup.Occupied()
	}
	return t.main.Alive() || t.reporter.Alive()
}

// resume sets the given tasks going again, and releases those that were committed. Call it once.
func (r *rebuiltStep) resume(tasks []*Task) {
	s := r.step
	for _, t := range tasks {
		if exit, ok := r.exits[t]; ok {
			t.Exited(exit)
		}
	}
	for _, t := range tasks {
		// The exit of a watched task is reported when its step ends.
		if t.state.currentStage() == taskRunning && s.way != wayWatch {
			t.watchReporter(0) // the reporter may be long gone
		}
	}
	for _, u := range r.unreleased {
		s.tasks.countUnreleased()
		pending := s.g.commits.AddTask(u.final) // this yields the receipt, and changes no record
		s.workers.spawn(func() {
			receipt, err := pending.Await(s.workers.ctx)
			if err != nil {
				return
			}
			within(s.workers.ctx, 200*time.Millisecond, u.task.cgroup.Empty)
			u.task.release(func() error { return u.task.cgroup.Release(receipt) })
		})
	}
}

package gather

import (
	"context"
	"sync"
	"time"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// Task is a task whose final record is not yet on disk.
type Task struct {
	// These never change once the task is listed.
	step     *Step
	id       string
	start    record.Time
	main     Process
	reporter Process
	cgroup   *hierarchy.Task   // nil if the task is measured through /proc alone
	address  hierarchy.Address // where its cgroup is, or was before it was lost
	launcher launcherLink
	done     chan struct{}

	// Each of these parts guards its own state.
	state taskState
	meter *guardedMeter
	ranks *taskRanks

	published taskPublished // guarded by the step's [stepRecords]

	ending   sync.Once  // the first of Exited and Abandon counts, and later calls wait for it
	saving   sync.Mutex // keeps the task's lines in the journal in order; see save
	released bool       // guarded by saving
}

// ID returns the id of the task's record.
func (t *Task) ID() string { return t.id }

// Done is closed when the task's final record is on disk, or when it has been abandoned.
func (t *Task) Done() <-chan struct{} { return t.done }

// Poll reads the task now, and returns it as of its last poll if that takes longer than limit.
func (t *Task) Poll(limit time.Duration) LiveTask {
	t.meter.pollWithin(time.Now(), limit)
	return t.live()
}

// PollPeak is [Task.Poll] for a caller that needs only the peak to be current, which is far cheaper
// where peaks are exact.
func (t *Task) PollPeak(limit time.Duration) record.Usage {
	t.meter.pollPeakWithin(time.Now(), limit)
	return t.meter.latestReading().usage
}

// poll takes a periodic sample of the task, and of the ranks inside it.
func (t *Task) poll(now time.Time) {
	t.meter.poll(now)
	t.ranks.poll(now)
}

// openMeters begins to measure a task, and the ranks inside it. With started, its program may be running already.
func (t *Task) openMeters(target sampler.Target, memoryInode uint64, started bool) {
	meter := t.step.g.sampler.Meter(target)
	t.meter = newGuardedMeter(meter)
	t.ranks = newTaskRanks(t, meter, memoryInode, started)
}

// closeMeters lets go of a task that gets no final poll.
func (t *Task) closeMeters() {
	t.meter.close()
	t.ranks.close()
}

// live returns the task as of its last poll.
func (t *Task) live() LiveTask {
	latest := t.meter.latestReading()
	return LiveTask{Task: t.runningRecord(latest), Now: latest.sample, Ranks: t.ranks.live()}
}

// runningRecord returns the task's record as if it were running.
func (t *Task) runningRecord(from reading) record.Task {
	rank, flags := t.state.rankAndFlags()
	described := t.step.described.Load()
	described.amend(&from.usage)
	return record.Task{
		ID: t.id, StepKey: t.step.spec.StepKey, Rank: rank, Request: described.Request, Usage: from.usage,
		Outcome: record.Outcome{State: record.Running, Start: t.start, Flags: flags.With(from.flags...)},
	}
}

// identity returns the task's line in the journal, without what holds only once it has been placed.
func (t *Task) identity() journal.Task {
	rank, flags := t.state.rankAndFlags()
	return journal.Task{
		ID: t.id, Rank: rank, Start: t.start, Process: journal.Process(t.main), Reporter: journal.Process(t.reporter),
		Cgroup: t.address, Flags: flags, Launcher: t.launcher.id,
	}
}

// save writes a task that has been placed to the journal. The last line of a task replaces the earlier
// ones, so the lock covers both the look at the task and the write.
func (t *Task) save() {
	t.saving.Lock()
	defer t.saving.Unlock()
	if t.released { // a line would bring it back, as when a launcher's rank outlives it
		return
	}
	line := t.identity()
	line.Placed = true
	line.Children = t.meter.childUsage()
	t.step.journal.Append(journal.Entry{Task: &line})
}

// logRelease writes the task's last line, after which the journal keeps only its part of the step's sums.
func (t *Task) logRelease() {
	t.saving.Lock()
	defer t.saving.Unlock()
	t.released = true
	t.step.journal.Append(journal.Entry{Released: t.id})
}

func (t *Task) hasCgroup() bool { return t.cgroup != nil }

// empty reports whether no process is left in the task.
func (t *Task) empty() bool {
	if t.hasCgroup() {
		return t.cgroup.Empty()
	}
	// An orphan can appear, or turn into a zombie with unread figures, between a sweep and a look.
	for range 2 {
		t.step.g.subreaper.sweep()
		pids, listed := t.meter.processes()
		if !listed || len(pids) > 0 {
			return false
		}
	}
	return true
}

// occupied reports whether the task has a process that is not already exiting.
func (t *Task) occupied() bool {
	if t.hasCgroup() {
		return t.cgroup.Occupied()
	}
	return !t.empty()
}

// taskStage says whether a task's main process has ended, and what the task then waits for.
type taskStage uint8

const (
	// taskRunning has a main process whose end has not been reported.
	taskRunning taskStage = iota
	// taskEnded is on its way to the store.
	taskEnded
	// taskOutlived has ended, and had to wait for other processes in it, or for the end of its step.
	taskOutlived
)

// taskState is what changes in a task, apart from its figures.
type taskState struct {
	mu           sync.Mutex
	stage        taskStage
	rank         record.Int
	flags        record.Flags
	stopWatching context.CancelFunc // ends the wait for the task's reporter; may be nil
}

func (s *taskState) currentStage() taskStage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stage
}

// advance moves a task beyond taskRunning, where its reporter no longer matters.
func (s *taskState) advance(to taskStage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stage = to
	if s.stopWatching != nil {
		s.stopWatching()
	}
}

// whileRunning returns a context that ends when the task leaves taskRunning. Call it at most once.
func (s *taskState) whileRunning(ctx context.Context) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, s.stopWatching = context.WithCancel(ctx)
	if s.stage != taskRunning {
		s.stopWatching()
	}
	return ctx
}

func (s *taskState) rankAndFlags() (record.Int, record.Flags) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rank, s.flags
}

func (s *taskState) currentRank() record.Int {
	rank, _ := s.rankAndFlags()
	return rank
}

// clearRank makes the rank unknown, and reports whether it was known.
func (s *taskState) clearRank() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.rank.Known()
	s.rank = record.Int{}
	return known
}

func (s *taskState) flag(flags ...record.Flag) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flags = s.flags.With(flags...)
}

package gather

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/acctd/acctd/gather/internal/commit"
	"github.com/acctd/acctd/gather/internal/sums"
	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/record"
)

// stepRecords makes the records and samples of a step, and hands them to the committer. All of them
// pass under its lock, and a task is listed and unlisted only under it. So each task counts once in a
// step's sums, as running or as finished, and nothing of a task is sent after its final record.
//
// Nothing that is done under the lock waits for the kernel or for a disk.
type stepRecords struct {
	step   *Step
	stored record.Step // the final record of a step whose history is takenOverStored

	mu          sync.Mutex
	finished    sums.Finished
	total       record.Sample // of the last poll
	sampledPeak record.Int    // the most memory that one poll saw in all tasks
	savedPeak   savedPeak     // the step's last peak in the journal
	schedule    checkpointSchedule
	polled      []*Task // scratch space for polledTasks
}

// taskPublished is what the store and the journal have been told of a running task.
type taskPublished struct {
	row       rowState
	savedPeak savedPeak      // its last peak in the journal
	waiting   record.Waiting // as of its last poll
	unsaved   bool           // its usage has changed since that was last compared with savedPeak
}

// polledTasks returns the tasks without a final record, in a slice that the next call reuses. The
// caller holds r.mu.
func (r *stepRecords) polledTasks() []*Task {
	clear(r.polled)
	r.polled = r.step.tasks.appendPolled(r.polled[:0])
	return r.polled
}

// addTask lists a task, which is polled from then on.
func (r *stepRecords) addTask(t *Task) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.step.tasks.add(t)
	if r.schedule.firstRowAt.IsZero() {
		r.schedule.firstRowAt = time.Now().Add(firstRowAge)
		r.step.g.poller.reschedule()
	}
}

// dropTask ends the polls of a task that is to get no record. It refuses one that has a RUNNING row.
func (r *stepRecords) dropTask(t *Task) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t.published.row != noRow {
		return false
	}
	r.step.tasks.stopPolling(t)
	return true
}

// commitTask ends a task's polls, and hands its last sample and its final record to the committer.
func (r *stepRecords) commitTask(t *Task, final record.Task, last record.Sample) *commit.Pending {
	commits := r.step.g.commits
	sample := record.TaskSample{ID: t.id, Rank: final.Rank, Final: true, Sample: last}
	r.mu.Lock()
	defer r.mu.Unlock()
	commits.AddPoll(r.poll(record.Sample{}, []record.TaskSample{sample}), commit.RecordDelay)
	r.finished.Add(final, t.hasCgroup())
	r.step.tasks.stopPolling(t)
	return commits.AddTask(final)
}

func (r *stepRecords) poll(total record.Sample, tasks []record.TaskSample) record.Poll {
	spec := &r.step.spec
	return record.Poll{StepKey: spec.StepKey, Name: spec.Name, JobRaw: spec.JobRaw, Total: total, Tasks: tasks}
}

// live returns the step as of its last poll.
func (r *stepRecords) live() LiveStep {
	r.mu.Lock()
	defer r.mu.Unlock()
	live := LiveStep{Step: r.runningRecord(), Now: r.total}
	for _, t := range r.polledTasks() {
		live.Tasks = append(live.Tasks, t.live())
	}
	return live
}

// runningRecord returns the step's record so far. The caller holds r.mu.
func (r *stepRecords) runningRecord() record.Step {
	step := r.sum(r.polledTasks())
	step.Outcome = record.Outcome{State: record.Running, Start: step.Start, Flags: step.Flags}
	return step
}

// finalRecord returns the record of a step whose tasks and cgroups have had their final polls, and hands
// its last sample to the committer. The record has no state if nothing happened in the step.
func (r *stepRecords) finalRecord() record.Step {
	s := r.step
	if s.history == takenOverStored {
		return r.stored
	}
	now := record.At(time.Now())
	r.mu.Lock()
	defer r.mu.Unlock()
	final := r.sum(nil)
	final.State = final.State.Over(s.life.imposedState())
	final.End = cmp.Or(final.End, now)
	final.JobPeak = jobPeak(&s.cgroups, final.Peak)
	if r.finished.Count > 0 {
		total := r.finished.Counters
		total.At = now
		total.MaxRSSBytes, total.CPUEnergyJoules = final.MaxRSSBytes, final.CPUEnergyJoules
		s.g.commits.AddPoll(r.poll(total, nil), commit.RecordDelay)
	}
	return final
}

// resultTasks returns the records for [Result.Tasks], once all are in the store.
func (r *stepRecords) resultTasks(ctx context.Context) []record.Task {
	r.mu.Lock()
	tasks := r.finished.Sorted()
	foldedInJournal := len(tasks) < r.finished.Count && r.finished.Count <= r.finished.Keep
	r.mu.Unlock()
	if foldedInJournal {
		tasks, _ = storedTasksOf(ctx, r.step.g.options.Store, &r.step.spec, false) // the result is only a courtesy
	}
	return tasks
}

// ranks returns the ranks of the step's tasks, finished or not.
func (r *stepRecords) ranks() runs.Ranks {
	r.mu.Lock()
	defer r.mu.Unlock()
	ranks := slices.Clone(r.finished.Ranks)
	for _, t := range r.polledTasks() {
		ranks.Add(t.state.currentRank())
	}
	return ranks
}

// sum returns the step's record from its finished tasks and the given running ones. The caller holds r.mu.
func (r *stepRecords) sum(running []*Task) record.Step {
	s := r.step
	tasks := slices.Grow(slices.Clip(r.finished.Records), len(running))
	outsideCgroup := r.finished.OutsideCgroup
	for _, t := range running {
		tasks = append(tasks, t.runningRecord(t.meter.latestReading()))
		outsideCgroup = outsideCgroup || !t.hasCgroup()
	}
	step := record.Step{StepKey: s.spec.StepKey}
	if len(tasks) > 0 {
		step = sums.Tasks(tasks)
	}
	described := s.described.Load()
	step.Request, step.Allocation = described.Request, described.Allocation
	step.ID = s.id
	step.Start = s.spec.Start
	step.Tasks = r.finished.Count + len(running)
	var shared bool
	if step.CPUEnergyJoules, shared = s.energy.Joules(); shared {
		step.Flags = step.Flags.With(record.EnergyShared)
	}
	if s.history != begunHere {
		step.Flags = step.Flags.With(record.Recovered)
	}
	if s.cgroups.kind == memoryCgroup && !outsideCgroup {
		takeCgroupPeaks(&step, s)
		return step
	}
	// No cgroup saw all the memory, so the polls' sums are the best that is known.
	step.MaxRSSBytes = step.MaxRSSBytes.Max(r.sampledPeak)
	if step.MaxRSSHighBytes.Known() {
		step.MaxRSSBytes = step.MaxRSSBytes.Min(step.MaxRSSHighBytes)
	}
	return step
}

// takeCgroupPeaks replaces the peaks that follow from a step's tasks with those of the step's own cgroup.
func takeCgroupPeaks(step *record.Step, s *Step) {
	whole := s.cgroups.stepMeter.latestReading()
	if !whole.usage.MaxRSSBytes.Known() || whole.flags.Has(record.CgroupLost) {
		return
	}
	// Besides its tasks, the cgroup may have held prologs, inner steps, its owner's helpers, or tasks that
	// a crash hid from us.
	heldOthers := s.cgroups.dirs.HasAux() || len(s.life.innerSteps()) > 0 || s.way == wayWatch || s.history != begunHere
	step.Peak = sums.NarrowPeak(whole.usage.Peak, step.Peak, heldOthers)
	step.MaxSharedBytes = cmp.Or(whole.usage.MaxSharedBytes, step.MaxSharedBytes)
	step.MaxNeededBytes = cmp.Or(whole.usage.MaxNeededBytes, step.MaxNeededBytes)
	step.MaxMappedBytes = cmp.Or(whole.usage.MaxMappedBytes, step.MaxMappedBytes)
	step.MaxChargedBytes = cmp.Or(whole.usage.MaxChargedBytes, step.MaxChargedBytes)
	step.Flags = step.Flags.With(whole.flags...)
}

// jobPeak returns the peak of the job's cgroup, if both that and the step's are exact.
func jobPeak(c *stepCgroups, step record.Peak) record.JobPeak {
	if c.jobMeter == nil {
		return record.JobPeak{}
	}
	usage := c.jobMeter.latestReading().usage
	job := usage.Peak
	if job.MaxRSSSource != record.Exact || step.MaxRSSSource != record.Exact {
		return record.JobPeak{}
	}
	job = sums.NarrowPeak(job, step, true)
	return record.JobPeak{
		JobCgroup: c.dirs.JobIdentity(), JobMaxRSSBytes: job.MaxRSSBytes, JobMaxRSSSource: job.MaxRSSSource,
		JobMaxRSSLowBytes: job.MaxRSSLowBytes, JobMaxRSSHighBytes: job.MaxRSSHighBytes,
		JobMaxNeededBytes: usage.MaxNeededBytes,
	}
}

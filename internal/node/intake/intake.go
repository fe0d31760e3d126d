// Package intake holds the steps and tasks that clients have handed to a collector, until their
// records are on disk. It counts them against each user's limit, gives them their start times, and
// makes and removes their exit notes.
package intake

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/internal/node/notes"
	"github.com/acctd/acctd/internal/node/quota"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// Options is what an [Intake] works with.
type Options struct {
	Gatherer *gather.Gatherer
	Notes    *notes.Dir // may be nil
	Log      *slog.Logger
	// MaxPerUser returns how many tasks a user may have at once. They may have as many steps.
	MaxPerUser func() int
}

// Intake is the one way by which a client's step or process reaches the gatherer.
type Intake struct {
	gatherer   *gather.Gatherer
	notes      *notes.Dir
	log        *slog.Logger
	maxPerUser func() int

	starts               runs.Starts
	stepCount, taskCount quota.Counter
	accepted             atomic.Int64

	// Each open step and task has a goroutine that waits for its record. All return when ctx ends.
	ctx     context.Context
	cancel  context.CancelFunc
	waiters sync.WaitGroup

	mu    sync.Mutex
	tasks map[string]openTask // by id
}

// openTask is a task whose final record is not yet on disk.
type openTask struct {
	task *gather.Task
	uid  uint32
}

// New returns an empty Intake, which the caller must close.
func New(options Options) *Intake {
	in := &Intake{
		gatherer: options.Gatherer, notes: options.Notes, log: options.Log, maxPerUser: options.MaxPerUser,
		tasks: map[string]openTask{},
	}
	in.ctx, in.cancel = context.WithCancel(context.Background())
	return in
}

// Close stops waiting for records. Running tasks and their notes stay, for the next daemon.
func (in *Intake) Close() {
	in.cancel()
	in.waiters.Wait()
}

// Resume takes on the clients' steps that the gatherer found left by an earlier daemon, with their
// tasks, and returns them, oldest first. They count against the limits, but none is refused.
func (in *Intake) Resume() []*gather.Step {
	steps := slices.DeleteFunc(in.gatherer.Steps(), func(step *gather.Step) bool {
		return step.Spec().Origin == record.OriginSlurm
	})
	slices.SortFunc(steps, func(a, b *gather.Step) int { return a.Spec().Start.Time().Compare(b.Spec().Start.Time()) })
	for _, step := range steps {
		uid := step.Spec().UID
		in.stepCount.Take(uid, quota.Unlimited)
		in.holdStep(step)
		for _, task := range step.Tasks() {
			in.taskCount.Take(uid, quota.Unlimited)
			in.holdTask(step, task)
		}
	}
	return steps
}

// SweepNotes removes the notes that an earlier daemon left of steps and tasks that are not open.
func (in *Intake) SweepNotes() {
	in.notes.Sweep(func(id string) bool {
		_, open := in.lookUp(id)
		return open || in.gatherer.Step(id) != nil
	})
}

// CheckRoom refuses a step of so many tasks that the user could not start them all. It reserves nothing.
func (in *Intake) CheckRoom(uid uint32, tasks int) error {
	if limit := in.maxPerUser(); !in.taskCount.HasRoom(uid, tasks, limit) {
		return wire.Errorf(wire.Limit,
			"%d more tasks would take uid %d past the limit of %d (max_tasks_per_user)", tasks, uid, limit)
	}
	return nil
}

// BeginStep begins a step, unless its user has too many.
func (in *Intake) BeginStep(ctx context.Context, spec gather.StepSpec) (*gather.Step, error) {
	if limit := in.maxPerUser(); !in.stepCount.Take(spec.UID, limit) {
		return nil, wire.Errorf(wire.Limit,
			"uid %d already has %d steps, the limit (max_tasks_per_user)", spec.UID, limit)
	}
	spec.Start = in.starts.OfStep(spec.StepKey)
	step, err := in.gatherer.Begin(ctx, spec)
	if err != nil {
		in.stepCount.Release(spec.UID)
		return nil, err
	}
	in.holdStep(step)
	return step, nil
}

// holdStep keeps a step counted until its record is on disk.
func (in *Intake) holdStep(step *gather.Step) {
	info := step.Info()
	in.log.Debug("step begins", "job", info.Job, "step", info.Step, "uid", info.UID, "notices", info.Notices)
	in.waiters.Go(func() {
		select {
		case <-step.Done():
			in.log.Debug("step is recorded", "job", info.Job, "step", info.Step, "uid", info.UID)
			in.stepCount.Release(info.UID)
		case <-in.ctx.Done():
		}
	})
}

// StartEnding tells a step to end, and does not wait for it.
func StartEnding(step *gather.Step) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_, _ = step.End(ended, "")
}

// Placed is a task, and the step that it was put in.
type Placed struct {
	Step *gather.Step
	Task *gather.Task
}

// Accept makes a client's process a task, unless its user has too many. Only then does it call place,
// which chooses or begins the step, and ends with [Intake.Place]. The caller passes the task's exit
// note to the client and closes it. The note is nil if none could be made.
func (in *Intake) Accept(uid uint32, place func() (Placed, error)) (_ Placed, note *os.File, err error) {
	if limit := in.maxPerUser(); !in.taskCount.Take(uid, limit) {
		return Placed{}, nil, wire.Errorf(wire.Limit,
			"uid %d already has %d tasks, the limit (max_tasks_per_user)", uid, limit)
	}
	placed, err := place()
	if err != nil {
		in.taskCount.Release(uid)
		return Placed{}, nil, err
	}
	note = in.notes.Create(placed.Task.ID())
	in.accepted.Add(1)
	in.holdTask(placed.Step, placed.Task)
	return placed, note, nil
}

// Place gives a task its start, and moves its waiting process into a step. It is for the function
// that [Intake.Accept] calls.
func (in *Intake) Place(step *gather.Step, spec gather.TaskSpec) (Placed, error) {
	stepSpec := step.Spec()
	spec.Start = in.starts.OfTask(stepSpec.StepKey, stepSpec.Start, spec.Rank)
	task, err := step.Adopt(spec)
	return Placed{Step: step, Task: task}, err
}

// holdTask keeps a task listed and counted, and keeps its note, until its record is on disk.
func (in *Intake) holdTask(step *gather.Step, task *gather.Task) {
	info := step.Info()
	in.log.Debug("task begins", "job", info.Job, "step", info.Step, "uid", info.UID, "task", task.ID())
	in.mu.Lock()
	in.tasks[task.ID()] = openTask{task: task, uid: info.UID}
	in.mu.Unlock()
	in.waiters.Go(func() {
		select {
		case <-task.Done():
		case <-in.ctx.Done():
			return
		}
		in.log.Debug("task is recorded", "job", info.Job, "step", info.Step, "uid", info.UID, "task", task.ID())
		in.notes.Remove(task.ID())
		in.taskCount.Release(info.UID)
		in.mu.Lock()
		defer in.mu.Unlock()
		delete(in.tasks, task.ID())
	})
}

// Task returns a user's open task, or nil if the user has none with this id.
func (in *Intake) Task(uid uint32, id string) *gather.Task {
	if open, ok := in.lookUp(id); ok && open.uid == uid {
		return open.task
	}
	return nil
}

func (in *Intake) lookUp(id string) (openTask, bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	open, ok := in.tasks[id]
	return open, ok
}

// Accepted returns how many tasks [Intake.Accept] has accepted.
func (in *Intake) Accepted() int64 { return in.accepted.Load() }

// OpenSteps returns how many steps count against their users' limits.
func (in *Intake) OpenSteps() int { return in.stepCount.Total() }

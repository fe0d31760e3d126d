// Package slurm is the daemon's side of the Slurm plugin: it turns the plugin's reports into records.
//
// Slurm makes and removes the cgroups, so the daemon only watches them. The plugin reports a step when
// it starts, asks for figures while it runs, and sends a final report when it ends. That report comes
// over the socket, through the spool directory if the daemon did not answer, or both ways, and leads
// to the same records each time. docs/internals/protocol.md lists the keys of a report.
package slurm

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/pidspace"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// pollTimeout is how long one task may keep Slurm waiting before its last reading is the answer.
const pollTimeout = 100 * time.Millisecond

// Backend takes the plugin's reports. It trusts the identities and paths in them, so its caller must
// make sure that they come from root.
type Backend struct {
	gatherer *gather.Gatherer
	store    *store.Store
	log      *slog.Logger
	spools   spoolList
	// steps keeps a final report from overtaking the request to watch its step.
	steps stepLocks
}

// New returns a Backend. [Backend.Run] takes in the spools.
func New(gatherer *gather.Gatherer, records *store.Store, log *slog.Logger) *Backend {
	b := &Backend{gatherer: gatherer, store: records, log: log}
	b.spools.add(filepath.Join(filepath.Dir(records.Dir()), defaultSpoolName))
	return b
}

// Sender is the slurmstepd that asks for a step to be watched.
type Sender struct {
	PID    int         // 0 if it is outside the daemon's PID namespace
	GaveUp func() bool // reports whether it has stopped waiting for the answer
}

// process returns the process behind one of our pids. There is none for a sender that we cannot see.
func (s Sender) process(pid int) gather.Process {
	if pid <= 0 || s.PID == 0 {
		return gather.Process{}
	}
	return gather.ProcessNow(pid)
}

var (
	errGaveUp     = errors.New("the plugin has stopped waiting")
	errNotWatched = wire.Errorf(wire.NotFound, "no such step is being watched")
)

// WatchReply answers a request to watch a step.
type WatchReply struct {
	ID string `json:"id"` // of the step
}

// Watch starts to read the cgroups of a step. It may be asked again, and then adds the tasks that it lacks.
func (b *Backend) Watch(ctx context.Context, report *Report, sender Sender) (WatchReply, error) {
	if filepath.IsAbs(report.Spool) {
		b.spools.add(filepath.Clean(report.Spool))
	}
	unlock := b.steps.lock(report.id())
	defer unlock()
	if sender.GaveUp() { // the step may be over and recorded by now
		return WatchReply{}, errGaveUp
	}
	step := b.gatherer.Step(report.id())
	if step == nil {
		var err error
		step, err = b.gatherer.Begin(ctx, report.stepSpec(sender.process(sender.PID)))
		if err != nil {
			return WatchReply{}, err
		}
	}
	step.Revise(report.Request, report.Allocation)
	ourPID := pidspace.Translator(sender.PID, pidspace.Children) // a job can have a namespace of its own
	for i := range report.Tasks {
		task := &report.Tasks[i]
		spec := gather.TaskSpec{Rank: task.Rank, Start: report.Start, Process: sender.process(ourPID(task.PID))}
		dirs := report.taskDirs(task)
		if len(dirs) == 0 && spec.Process.PID == 0 || step.Task(report.taskID(task)) != nil {
			continue
		}
		if _, err := step.Watch(spec, dirs); err != nil {
			return WatchReply{}, err
		}
	}
	return WatchReply{ID: step.Info().ID}, nil
}

// Revise takes what has changed in a step that is being watched, such as its time limit.
func (b *Backend) Revise(report *Report) (WatchReply, error) {
	step := b.gatherer.Step(report.id())
	if step == nil {
		return WatchReply{}, errNotWatched
	}
	step.Revise(report.Request, report.Allocation)
	return WatchReply{ID: report.id()}, nil
}

// PollRequest asks for the current figures of some ranks of a watched step.
type PollRequest struct {
	ID    string  `json:"id"`
	Ranks []int64 `json:"ranks"`
	// PeakOnly is for tasks that have exited, whose I/O the plugin knows better.
	PeakOnly bool `json:"peak_only"`
}

// PollRow is the figures of one rank that the plugin cannot read from a cgroup's files.
type PollRow struct {
	Rank           int64      `json:"rank"`
	MaxRSSBytes    record.Int `json:"max_rss_bytes"`
	MaxRSSLowBytes record.Int `json:"max_rss_low_bytes"`
	ReadBytes      record.Int `json:"read_bytes"`
	WriteBytes     record.Int `json:"write_bytes"`
}

// Poll reads the given ranks, and skips those that it does not know. Its cost does not depend on the
// step's other tasks.
func (b *Backend) Poll(request PollRequest) (iter.Seq[PollRow], error) {
	step := b.gatherer.Step(request.ID)
	if step == nil || step.Spec().Watched == nil {
		return nil, errNotWatched
	}
	spec := step.Spec()
	return func(yield func(PollRow) bool) {
		for _, rank := range request.Ranks {
			task := step.Task(spec.TaskID(record.Known(rank), spec.Start))
			if task != nil && !yield(pollTask(task, rank, request.PeakOnly)) {
				return
			}
		}
	}, nil
}

func pollTask(task *gather.Task, rank int64, peakOnly bool) PollRow {
	var usage record.Usage
	if peakOnly {
		usage = task.PollPeak(pollTimeout)
	} else {
		usage = task.Poll(pollTimeout).Task.Usage
	}
	return PollRow{
		Rank: rank, MaxRSSBytes: usage.MaxRSSBytes, MaxRSSLowBytes: usage.MaxRSSLowBytes,
		ReadBytes: usage.ReadBytes, WriteBytes: usage.WriteBytes,
	}
}

// End takes a final report, and returns once the step's records are on disk. Slurm removes the
// step's cgroups next. The step need not have been watched, and a second End changes nothing.
func (b *Backend) End(ctx context.Context, report *Report) error {
	if err := report.checkFinal(); err != nil {
		return wire.Errorf(wire.BadRequest, "%v", err)
	}
	unlock := b.steps.lock(report.id())
	step := b.gatherer.Step(report.id())
	unlock()
	if step == nil {
		return b.reconcile(ctx, report)
	}
	step.Revise(report.Request, report.Allocation)
	for i := range report.Tasks {
		reported := &report.Tasks[i]
		if task := step.Task(report.taskID(reported)); task != nil {
			task.Exited(report.exit(reported))
		}
	}
	result, err := step.End(ctx, "")
	if err != nil {
		return err
	}
	if len(result.Steps) == 1 && watchedThroughout(&result.Steps[0], report) {
		return nil
	}
	return b.reconcile(ctx, report)
}

// watchedThroughout reports whether the daemon saw every task of a step from start to end, so that
// the final report can add nothing to its records.
func watchedThroughout(ours *record.Step, report *Report) bool {
	return ours.Tasks == len(report.Tasks) && !report.Missed && intact(ours.Flags) && !ours.Flags.Has(record.Recovered)
}

// stepLocks has one lock for each step id, so that a step that is slow to begin delays no other.
type stepLocks struct {
	mu   sync.Mutex
	held map[string]chan struct{} // each is closed when its lock is released
}

func (l *stepLocks) lock(id string) (unlock func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.held[id] != nil {
		released := l.held[id]
		l.mu.Unlock()
		<-released
		l.mu.Lock()
	}
	if l.held == nil {
		l.held = map[string]chan struct{}{}
	}
	released := make(chan struct{})
	l.held[id] = released
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, id)
		close(released)
	}
}

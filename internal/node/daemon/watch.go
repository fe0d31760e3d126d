package daemon

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// watchPollLimit is how long one task may keep Slurm waiting before its last reading is the answer.
const watchPollLimit = 100 * time.Millisecond

// watcher is the daemon's side of the Slurm plugin. Each step ends with the plugin's final report,
// which comes by socket, by spool, or by both, and leads to the same records each time.
type watcher struct {
	gatherer *gather.Gatherer
	store    *store.Store
	log      *slog.Logger

	// entering keeps a final report from overtaking the request to watch its step.
	entering sync.Mutex
	spools   []string // guarded by entering

	intake  sync.Mutex
	trouble map[string]string // the last error of each spool; guarded by intake
}

func newWatcher(gatherer *gather.Gatherer, records *store.Store, log *slog.Logger) *watcher {
	return &watcher{
		gatherer: gatherer, store: records, log: log,
		spools: []string{filepath.Join(filepath.Dir(records.Dir()), slurmSpoolName)}, trouble: map[string]string{},
	}
}

// authorize admits slurmstepd. A watched step's identity and paths are taken on trust.
func (w *watcher) authorize(c *call) error {
	if c.peer.UID != 0 {
		return wire.Errorf(wire.Denied, "only root may report Slurm's steps")
	}
	return nil
}

func (w *watcher) attachedReport(c *call) (*stepReport, error) {
	if err := w.authorize(c); err != nil {
		return nil, err
	}
	if len(c.fds) != 1 {
		return nil, wire.Errorf(wire.BadRequest, "the report must come as one descriptor")
	}
	file := os.NewFile(uintptr(c.fds[0]), "report")
	c.fds = nil
	defer file.Close()
	report, err := readStepReport(io.NewSectionReader(file, 0, maxReportBytes+1))
	if err != nil {
		return nil, wire.Errorf(wire.BadRequest, "%v", err)
	}
	return report, nil
}

type watchReply struct {
	ID string `json:"id"`
}

// watch starts to read a step's cgroups. It may be asked again, and then adds what is missing.
func (w *watcher) watch(ctx context.Context, c *call) (any, error) {
	report, err := w.attachedReport(c)
	if err != nil {
		return nil, err
	}
	if report.MemoryDir == "" {
		return nil, wire.Errorf(wire.BadRequest, `the report has no "memory_dir"`)
	}
	w.entering.Lock()
	defer w.entering.Unlock()
	if filepath.IsAbs(report.Spool) && !slices.Contains(w.spools, filepath.Clean(report.Spool)) {
		w.spools = append(w.spools, filepath.Clean(report.Spool))
	}
	if c.conn.HungUp() { // the plugin gave up on us, and the step may be over and recorded
		return nil, errGaveUp
	}

	// Pids mean nothing to us if the caller is in another namespace.
	process := func(pid int) gather.Process {
		if pid <= 0 || c.peer.PID == 0 {
			return gather.Process{}
		}
		return gather.ProcessNow(pid)
	}
	step := w.gatherer.Step(report.id())
	if step == nil {
		watched := &gather.Watched{Step: report.dirs("")}
		if report.JobDir != "" {
			watched.Job = []string{report.JobDir}
		}
		spec := gather.StepSpec{StepKey: report.StepKey, Request: report.Request, Start: report.Start, Owner: process(c.peer.PID), Watched: watched}
		if step, err = w.gatherer.Begin(ctx, spec); err != nil {
			return nil, err
		}
	}
	for i := range report.Tasks {
		task := &report.Tasks[i]
		if task.Dir == "" || step.Task(report.taskID(task)) != nil {
			continue
		}
		if _, err := step.Watch(gather.TaskSpec{Rank: task.Rank, Start: report.Start, Process: process(task.PID)}, report.dirs(task.Dir)); err != nil {
			return nil, err
		}
	}
	return watchReply{step.Info().ID}, nil
}

type watchPollRequest struct {
	ID    string  `json:"id"`
	Ranks []int64 `json:"ranks"`
	// PeakOnly is for tasks that have exited, whose I/O the plugin knows better.
	PeakOnly bool `json:"peak_only"`
}

// watchPollRow is what the plugin cannot read from a cgroup's files.
type watchPollRow struct {
	Rank           int64      `json:"rank"`
	MaxRSSBytes    record.Int `json:"max_rss_bytes"`
	MaxRSSLowBytes record.Int `json:"max_rss_low_bytes"`
	ReadBytes      record.Int `json:"read_bytes"`
	WriteBytes     record.Int `json:"write_bytes"`
}

// poll reads the given ranks now. Its cost does not depend on the step's other tasks.
func (w *watcher) poll(_ context.Context, c *call) (any, error) {
	var request watchPollRequest
	if err := errors.Join(w.authorize(c), c.decode(&request)); err != nil {
		return nil, err
	}
	step := w.gatherer.Step(request.ID)
	if step == nil || step.Spec().Watched == nil {
		return nil, wire.Errorf(wire.NotFound, "no such step is being watched")
	}
	spec := step.Spec()
	for _, rank := range request.Ranks {
		task := step.Task(spec.TaskID(record.Known(rank), spec.Start))
		if task == nil {
			continue
		}
		var usage record.Usage
		if request.PeakOnly {
			usage = task.PollPeak(watchPollLimit)
		} else {
			usage = task.Poll(watchPollLimit).Task.Usage
		}
		if err := c.row(watchPollRow{rank, usage.MaxRSSBytes, usage.MaxRSSLowBytes, usage.ReadBytes, usage.WriteBytes}); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// end answers once the step's records are on disk. Slurm removes its cgroups next.
func (w *watcher) end(ctx context.Context, c *call) (any, error) {
	report, err := w.attachedReport(c)
	if err != nil {
		return nil, err
	}
	if err := report.checkFinal(); err != nil {
		return nil, wire.Errorf(wire.BadRequest, "%v", err)
	}
	return nil, w.finish(ctx, report)
}

// finish gives a step its final records. Doing so again changes nothing.
func (w *watcher) finish(ctx context.Context, report *stepReport) error {
	w.entering.Lock()
	step := w.gatherer.Step(report.id())
	w.entering.Unlock()
	if step == nil {
		return w.reconcile(ctx, report)
	}
	for i := range report.Tasks {
		if task := step.Task(report.taskID(&report.Tasks[i])); task != nil {
			task.Exited(report.exit(&report.Tasks[i]))
		}
	}
	result, err := step.End(ctx, "")
	if err != nil {
		return err
	}
	if len(result.Steps) == 1 {
		final := &result.Steps[0]
		if final.Tasks == len(report.Tasks) && !report.Missed && intact(final.Flags) && !final.Flags.Has(record.Recovered) {
			return nil
		}
	}
	return w.reconcile(ctx, report)
}

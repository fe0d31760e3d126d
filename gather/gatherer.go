// Package gather runs the life of steps and tasks:
//
//	register → create → attach → run, polled → empty → final poll → commit → release
//
// There are three ways in. [Gatherer.Run] launches a job's tasks itself. [Step.Adopt] takes over a
// process that another launcher started, and [Step.Watch] reads a cgroup that another program owns.
// Whichever it is, a task gets one final record in the store, and its cgroup stays until that record
// is on disk. What a killed process leaves behind is finished by [Gatherer.Recover].
package gather

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
	"github.com/acctd/acctd/store"
)

// MinInterval is the shortest time between polls.
const MinInterval = 10 * time.Millisecond

// gcPercent is for a process that only gathers. Its memory is taken from the node's jobs, and since
// polls allocate nothing, a smaller heap costs little CPU.
const gcPercent = 40

// Options configures a [Gatherer]. Only Store and Node are required.
type Options struct {
	Store   *store.Store
	Cluster string // "local" by default
	Node    string

	Interval time.Duration // between polls; 1 s by default
	Peak     PeakMode
	// Grace is the time from SIGTERM to SIGKILL for leftovers; 5 s by default. A cgroup that is not
	// empty twice that time after SIGKILL gives flagged records.
	Grace time.Duration
	// Stream commits every poll at once, for sinks to pass on. Otherwise polls are stored in batches.
	Stream bool
	// Tasks is the most tasks that will be launched at once, if that is known. It decides how the
	// descriptor limit is shared out.
	Tasks int
	// Dedicated says that the process does nothing but gather. It may then be moved to a cgroup from
	// which memory can be measured, and without a cgroup it becomes the parent of its tasks' orphans.
	Dedicated bool
	// Resident is for a daemon. Its steps are left to its successor, Open picks up the running steps
	// of its predecessor, and a full disk does not stop it from taking new ones.
	Resident bool
	// LateExit is asked for a task's exit if its reporter ended without calling [Task.Exited].
	LateExit func(taskID string) (Exit, bool)
	// SpareDir is a private directory on another file system. While the store's disk is full, what a
	// successor must know of running steps goes there, in files whose names contain ".jsonl".
	SpareDir string
	// Logger is told of trouble that no call can return. By default nothing is logged.
	Logger *slog.Logger
}

// Gatherer measures the tasks of one node. Its methods may be called from several goroutines.
type Gatherer struct {
	options Options
	log     *slog.Logger
	host    host
	sampler *sampler.Sampler
	tracker *sampler.Tracker // nil if peaks are estimated
	commits *committer
	poller  *poller
	orphans *orphanage    // nil unless we keep orphans
	slots   chan struct{} // bounds the threads that wait in the kernel for tasks that have ended
	leave   func()

	ctx     context.Context
	cancel  context.CancelFunc
	workers errgroup.Group

	recovering  sync.Mutex
	sweepDue    bool        // guarded by recovering
	leftRunning atomic.Bool // recovery found tasks that still run
	unanswered  sync.Map    // *Task by offer; see expectAgain

	mu     sync.Mutex
	closed bool
	steps  map[string]*Step
	stuck  map[string]struct{} // steps whose cgroups could not be removed yet
	missed int64               // final polls
}

// ErrClosed is returned for work that [Gatherer.Close] cut short or that came after it.
var ErrClosed = errors.New("the gatherer is closed")

// Open starts a gatherer. It uses the best way to measure that the host allows; see [Gatherer.Level].
func Open(ctx context.Context, options Options) (*Gatherer, error) {
	if err := options.complete(); err != nil {
		return nil, err
	}
	g := &Gatherer{
		options: options, log: options.Logger, slots: make(chan struct{}, 2), leave: func() {},
		steps: map[string]*Step{}, stuck: map[string]struct{}{},
	}
	if err := os.MkdirAll(g.journalDir(), 0o700); err != nil {
		return nil, fmt.Errorf("preparing the state directory: %w", err)
	}
	g.host = identifyHost(options.Store.Dir())
	if options.Dedicated {
		g.host.site, g.leave = g.host.layout.Settle(ctx)
	} else {
		g.host.site = g.host.layout.Locate(os.Getpid())
	}
	if err := g.openTracker(ctx); err != nil {
		g.leave()
		return nil, err
	}
	if options.Dedicated && !options.Resident && !g.host.site.Usable() {
		g.orphans = newOrphanage()
	}
	if (options.Dedicated || options.Resident) && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	g.sampler = sampler.New(sampler.Options{Tracker: g.tracker, MaxHeld: heldDescriptors(options.Tasks)})
	g.commits = newCommitter(options.Store, g.log)
	g.poller = newPoller(g)
	g.ctx, g.cancel = context.WithCancel(context.WithoutCancel(ctx))
	g.spawn(func() { g.commits.run(g.ctx) })
	g.spawn(func() { g.poller.run(g.ctx) })
	if options.Resident {
		g.recoverRegularly(ctx)
	}
	return g, nil
}

func (o *Options) complete() error {
	o.Cluster = cmp.Or(o.Cluster, "local")
	o.Interval = cmp.Or(o.Interval, time.Second)
	o.Grace = cmp.Or(o.Grace, defaultGrace)
	o.Peak = cmp.Or(o.Peak, PeakAuto)
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	if o.Store == nil {
		return errors.New("a gatherer needs a store")
	}
	return cmp.Or(checkInterval(o.Interval), o.Peak.Check(), record.CheckID("cluster", o.Cluster), record.CheckID("node", o.Node))
}

func checkInterval(interval time.Duration) error {
	if interval < MinInterval {
		return fmt.Errorf("the interval %v is below the least, %v", interval, MinInterval)
	}
	return nil
}

func (g *Gatherer) journalDir() string { return filepath.Join(g.options.Store.Dir(), "open") }

// spawn runs work in a goroutine that Close waits for. Work must return once g.ctx has ended.
func (g *Gatherer) spawn(work func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.workers.Go(func() error { work(); return nil })
	}
	return !g.closed
}

// inSlot runs work that waits in the kernel. Thousands of tasks can end at once, and each such call
// would take a thread only to queue for the kernel's one cgroup lock.
func (g *Gatherer) inSlot(work func()) {
	g.slots <- struct{}{}
	defer func() { <-g.slots }()
	work()
}

// Steps returns the steps that have not ended.
func (g *Gatherer) Steps() []*Step {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.steps))
}

// Step returns the step whose record has this id, or nil if there is none or it has ended.
func (g *Gatherer) Step(id string) *Step {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.steps[id]
}

// Close stops gathering. Tasks that are still running go on, with their cgroups, and the next
// gatherer on this store picks them up.
func (g *Gatherer) Close() error {
	g.mu.Lock()
	again := g.closed
	g.closed = true
	g.mu.Unlock()
	if again {
		return nil
	}
	g.cancel()
	_ = g.workers.Wait()
	unfinished := g.Steps()
	for _, step := range unfinished {
		step.checkpoint(time.Now(), true)
		step.detach()
	}
	g.commits.flush()
	err := g.closeTracker(len(unfinished) > 0 || g.leftRunning.Load())
	g.leave()
	return err
}

// siteOf returns where cgroups for a process's tasks can be made. Pid 0 is this process.
func (g *Gatherer) siteOf(pid int) hierarchy.Site {
	if pid == 0 {
		return g.host.site
	}
	site := g.host.layout.Locate(pid)
	if !site.HasMemory() {
		site.Home, site.Bases = nil, nil // moving another launcher's process is not worth CPU time alone
	}
	return site
}

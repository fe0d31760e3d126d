package gather

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/gather/internal/commit"
	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/internal/base/energy"
	"github.com/acctd/acctd/internal/base/pidfd"
	"github.com/acctd/acctd/internal/base/statedir"
	"github.com/acctd/acctd/internal/base/sysfile"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
	"github.com/acctd/acctd/store"
)

// gcPercent is for a process that only gathers. Its memory is taken from the node's jobs, and since
// polls allocate nothing, a smaller heap costs little CPU.
const gcPercent = 40

// ErrClosed is returned for work that [Gatherer.Close] cut short or that came after it.
var ErrClosed = errors.New("the gatherer is closed")

// Gatherer measures the tasks of one node. Its methods may be called from several goroutines.
type Gatherer struct {
	// These never change after Open.
	options       Options
	role          role
	log           *slog.Logger
	host          host
	journals      journal.Dirs
	tracker       peakTracker
	sampler       *sampler.Sampler
	lastEnd       atomic.Pointer[time.Time] // of a step; nil before the first
	energy        energy.Meter
	checkSampling func() error // tries it once

	// Each of these parts guards its own state.
	steps     stepTable
	workers   *workerGroup
	slots     kernelSlots
	commits   *commit.Committer
	poller    *poller
	recoverer recoverer
	retries   adoptRetries
	subreaper *subreaper // nil unless this process is the parent of its tasks' orphans

	missedFinalPolls atomic.Int64
}

// Open starts a gatherer. It uses the best way to measure that the host allows; see [Gatherer.Level].
func Open(ctx context.Context, options Options) (*Gatherer, error) {
	if err := options.complete(); err != nil {
		return nil, err
	}
	if err := pidfd.CheckKernel(); err != nil {
		return nil, err
	}
	g := &Gatherer{
		options: options, role: options.role(), log: options.Logger, slots: newKernelSlots(),
		journals: journal.Dirs{Main: statedir.JournalDir(options.Store.Dir()), Spare: options.SpareDir},
	}
	g.journals.Lost = func(detail string) { options.Store.CountLoss(store.Loss{Kind: store.LostJournal, Detail: detail}) }
	if err := os.MkdirAll(g.journals.Main, 0o700); err != nil && !statedir.IsFull(err) {
		return nil, fmt.Errorf("preparing the state directory: %w", err)
	}
	g.host = openHost(ctx, options.Store.Dir(), options.Dedicated)
	g.tracker = g.openTracker(ctx)
	if !g.tracker.loaded() && options.Peak == PeakExact {
		g.host.moveBack()
		return nil, fmt.Errorf("exact peaks cannot be had: %w", g.tracker.whyNot)
	}
	if options.Dedicated && g.role == roleTemporary && !g.host.parent.Usable() {
		g.subreaper = newSubreaper(&g.steps)
	}
	if (options.Dedicated || g.role == roleDaemon) && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	g.sampler = sampler.New(sampler.Options{
		Tracker: g.tracker.Tracker, MaxHeld: heldDescriptors(options.Tasks), NoSampling: options.NoSampling,
	})
	g.energy.Root = sysfile.Root()
	g.checkSampling = sync.OnceValue(sampler.CheckSampling)
	g.commits = commit.New(options.Store, g.log)
	g.poller = newPoller(g)
	g.recoverer.g = g
	g.workers = newWorkerGroup(context.WithoutCancel(ctx))
	g.workers.spawn(func() { g.commits.Run(g.workers.ctx) })
	g.workers.spawn(func() { g.poller.run(g.workers.ctx) })
	g.workers.spawn(func() { g.keepFiles(g.workers.ctx) })
	if g.role == roleDaemon {
		g.recoverer.runRegularly(ctx)
	}
	return g, nil
}

// keepFiles brings back the journals and the store if they are deleted, for as long as the gatherer is open.
func (g *Gatherer) keepFiles(ctx context.Context) {
	// It keeps time with the polls, so that both share one wake of the process.
	for sleep(ctx, statedir.CheckInterval-time.Since(g.poller.epoch)%statedir.CheckInterval) == nil {
		for _, s := range g.steps.all() {
			s.journal.Restore()
		}
		g.restTracker()
		_ = g.options.Store.Repair(ctx) // a fault that lasts shows in the next commit
	}
}

// countLoss counts and logs the loss of so many items.
func (g *Gatherer) countLoss(kind store.LossKind, items int, detail string) {
	g.options.Store.CountLoss(store.Loss{Kind: kind, Items: record.Known(int64(items)), Detail: detail})
}

// Steps returns the steps that have not ended.
func (g *Gatherer) Steps() []*Step { return g.steps.all() }

// Step returns the step whose record has this id, or nil if there is none or it has ended.
func (g *Gatherer) Step(id string) *Step { return g.steps.find(id) }

// Close stops gathering. Tasks that are still running go on, with their cgroups, and the next
// gatherer on this store picks them up.
func (g *Gatherer) Close() error {
	if !g.steps.close() {
		return nil
	}
	g.workers.stop()
	unfinished := g.steps.all()
	for _, step := range unfinished {
		step.records.checkpointAll(time.Now())
		step.detach()
	}
	g.sampler.Close()
	g.commits.Flush()
	err := g.tracker.close(len(unfinished) > 0 || g.recoverer.leftRunning.Load())
	g.host.moveBack()
	return err
}

// whyLate returns the cause to report for a wait that was given up. If commits fail, their error
// tells the user more than the given one.
func (g *Gatherer) whyLate(cause error) error {
	if err := g.commits.Status().Err; err != nil {
		return err
	}
	return cause
}

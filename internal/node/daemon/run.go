package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/metrics"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

// stopLimit is how long a stopping daemon waits for its sinks. What they lack stays in the store.
const stopLimit = 2 * time.Second

// Options is what the daemon needs from the program around it.
type Options struct {
	Version string
	// Load reads the configuration afresh, with the state directory filled in.
	Load    func() (config.Config, error)
	Deliver func(config.Config, *store.Store, *slog.Logger) (*sinks.Delivery, error)
	Reloads <-chan os.Signal
	Stderr  io.Writer
}

// daemon is a running acctd serve.
type daemon struct {
	*Server
	options  Options
	logbook  *logbook
	delivery *sinks.Delivery
	started  time.Time

	config      atomic.Pointer[config.Config] // in force
	reloadError atomic.Pointer[string]
	retainNow   chan struct{}
}

// Run is the daemon. When ctx ends it returns, and leaves running tasks to the next one.
func Run(ctx context.Context, options Options) error {
	c, rules, err := load(options.Load)
	if err != nil {
		return err
	}
	beThrifty()
	d := &daemon{options: options, logbook: &logbook{stderr: options.Stderr}, started: time.Now(), retainNow: make(chan struct{}, 1)}
	d.config.Store(&c)
	if err := d.logbook.apply(&c.Daemon); err != nil {
		return err
	}
	defer d.logbook.swap(nil)
	log := d.logbook.logger(c.LogFormat)

	// The socket comes first: ranks that start meanwhile wait in its queue, and are not lost.
	socket, err := listen(c.Socket)
	if err != nil {
		return err
	}
	defer socket.remove()
	records, err := store.Open(ctx, c.StateDir, c.Node)
	if err != nil {
		return err
	}
	defer records.Close()
	lock, err := lockStore(ctx, records.Dir())
	if err != nil {
		return fmt.Errorf("the state directory %s: %w", c.StateDir, err)
	}
	defer lock.Close()
	if d.delivery, err = options.Deliver(c, records, log); err != nil {
		return err
	}
	notes, err := openNotebook(records.Dir())
	if err != nil {
		log.Warn("exits that occur while the daemon is down will be unknown", "error", err)
	}
	defer notes.close()
	g, err := gather.Open(ctx, notes.lend(gather.Options{
		Store: records, Cluster: c.Cluster, Node: c.Node, Interval: c.Interval.Duration, Peak: gather.PeakMode(c.Peak),
		Stream: len(c.Sinks) > 0, Dedicated: true, Resident: true, Logger: log,
	}))
	if err != nil {
		return err
	}
	d.Server = newServer(g, records, log, rules)
	d.hello = wire.Hello{Version: options.Version, Cluster: c.Cluster, Node: c.Node, StateDir: absolute(c.StateDir), Config: absolute(c.Path)}
	d.notes, d.Server.describe = notes, d.describe
	return errors.Join(d.work(ctx, socket), g.Close())
}

func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil && path != "" {
		return full
	}
	return path
}

// load returns a configuration only if all of it can be applied.
func load(read func() (config.Config, error)) (config.Config, Rules, error) {
	c, err := read()
	if err != nil {
		return c, Rules{}, err
	}
	c.Socket = cmp.Or(c.Socket, config.DefaultSocket)
	// Without root, the daemon could neither move nor read other users' processes.
	rules := Rules{Private: os.Geteuid() != 0, MaxConnectionsPerUser: c.MaxConnectionsPerUser, MaxTasksPerUser: c.MaxTasksPerUser}
	rules.OperatorGIDs, err = lookupGroup(c.OperatorGroup)
	return c, rules, err
}

func (d *daemon) work(ctx context.Context, socket *socket) error {
	c := d.config.Load()
	perTask := func() bool { return d.config.Load().MetricsPerTask }
	exporter, err := metrics.Listen(c.MetricsAddress, metrics.Source{Live: d.gatherer.Live, Status: d.currentStatus, PerTask: perTask}, d.log)
	if err != nil {
		return err
	}
	d.resume(ctx)
	level, health := d.gatherer.Level(), d.gatherer.Health()
	d.log.Info("ready", "version", d.options.Version, "socket", c.Socket, "state_dir", c.StateDir, "peak", level.Source, "resumed_tasks", health.Tasks)
	if level.Source != record.Exact && c.Peak != string(gather.PeakEstimate) {
		d.log.Warn("peaks will not be exact", "reason", level.Reason, "fix", level.Fix)
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return d.serve(ctx, socket.UnixListener) })
	group.Go(func() error { return d.deliver(ctx) })
	group.Go(func() error { return exporter.Serve(ctx) })
	group.Go(func() error { return d.slurm.run(ctx) })
	group.Go(func() error { d.retain(ctx); return nil })
	group.Go(func() error { d.reloadOnSignal(ctx); return nil })
	group.Go(func() error { d.reportToSystemd(ctx); return nil })
	err = group.Wait()
	d.log.Info("stopping", "running_tasks", d.gatherer.Health().Tasks)
	return err
}

// deliver feeds the sinks, and at the end gives them what has only just finished.
func (d *daemon) deliver(ctx context.Context) error {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var delivering errgroup.Group
	delivering.Go(func() error { return d.delivery.Run(running) })
	<-ctx.Done()
	d.settle(running, settleLimit)
	last, cancel := context.WithTimeout(running, stopLimit)
	defer cancel()
	_ = d.delivery.Settle(last)
	stop()
	return delivering.Wait()
}

func (d *daemon) describe(ctx context.Context, status *wire.Status) {
	status.Started, status.IntervalMS = record.At(d.started), d.config.Load().Interval.Milliseconds()
	status.Sinks = append([]sinks.Status{}, d.delivery.Status(ctx)...)
	if failure := d.reloadError.Load(); failure != nil {
		status.ReloadError = *failure
	}
}

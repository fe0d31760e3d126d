// Package daemon is "acctd serve": it starts a node's collector, puts it behind a Unix socket, and
// decides who may ask what of it.
//
// [Run] opens the parts in order and runs them. A server reads requests, and passes each to the
// handler that service.ops lists for it. The handlers, in the files ops_*.go, check the caller and
// leave the work to the packages intake, launches, slurm and view. docs/internals/daemon.md has a map.
package daemon

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/internal/node/cluster"
	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/daemon/logoutput"
	"github.com/acctd/acctd/internal/node/daemon/retention"
	"github.com/acctd/acctd/internal/node/daemon/stale"
	"github.com/acctd/acctd/internal/node/daemon/systemd"
	"github.com/acctd/acctd/internal/node/metrics"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

// stopTimeout is how long a stopping daemon waits for its last commits, and then again for its sinks.
// What they lack stays in the store.
const stopTimeout = 2 * time.Second

// Options is what the daemon needs from the program around it.
type Options struct {
	Version string
	// Load reads the configuration afresh, with the state directory filled in.
	Load    func() (config.Config, error)
	Deliver func(config.Config, *store.Store, *slog.Logger) (*sinks.Delivery, error)
	Reloads <-chan os.Signal
	Stderr  io.Writer
}

// daemon is a running "acctd serve".
type daemon struct {
	options  Options
	started  time.Time
	log      *slog.Logger
	state    *state
	former   []string // see formerNames
	gatherer *gather.Gatherer
	delivery *sinks.Delivery
	service  *service
	pruner   *retention.Pruner
	reloader *reloader
}

// Run is the daemon. When ctx ends it returns, and leaves running tasks to the next daemon.
func Run(ctx context.Context, options Options) error {
	c, rules, err := load(options.Load)
	if err != nil {
		return err
	}
	tuneRuntime()
	d := &daemon{options: options, started: time.Now()}
	logOutput := logoutput.New(options.Stderr)
	if err := logOutput.Reopen(c.LogFile, c.Level()); err != nil {
		return err
	}
	defer logOutput.Close()
	d.log = logOutput.Logger(c.LogFormat)

	// The socket comes first: ranks that start meanwhile wait in its queue, and are not lost.
	socket, err := listen(c.Socket)
	if err != nil {
		return err
	}
	defer socket.remove()
	d.state, err = openState(ctx, &c, d.log)
	if err != nil {
		return err
	}
	defer d.state.close()
	d.former = formerNames(&c)
	records, noteDir := d.state.records, d.state.notes
	d.delivery, err = options.Deliver(c, records, d.log)
	if err != nil {
		return err
	}
	d.gatherer, err = gather.Open(ctx, noteDir.Configure(gather.Options{
		Store: records, Cluster: c.Cluster, Node: c.Node, Interval: c.Interval.Duration, Peak: gather.PeakMode(c.Peak),
		NoSampling: !c.Sampling,
		Stream:     len(c.Sinks) > 0, Dedicated: true, Resident: true, Logger: d.log,
	}))
	if err != nil {
		return err
	}
	former := d.openFormerStores(ctx, c.StateDir)
	if former != nil {
		defer former.Close()
	}
	var database *cluster.Shared
	if c.DatabaseURLFile != "" {
		database = &cluster.Shared{URL: c.DatabaseURL}
	}
	d.service = newService(serviceOptions{
		database: database, queryTimeLimit: func() time.Duration { return d.reloader.current().QueryTimeLimit.Duration },
		gatherer: d.gatherer, store: records, former: former, log: d.log, rules: rules, notes: noteDir, describe: d.describe,
		hello: wire.Hello{
			Version: options.Version, Cluster: c.Cluster, Node: c.Node,
			StateDir: absolute(c.StateDir), Config: absolute(c.Path), ReadsCluster: database != nil,
		},
	})
	d.pruner = retention.New(records, d.log, retentionLimits(&c))
	d.reloader = newReloader(c, options.Load, logOutput, d.log, d.reconfigure)

	err = d.run(ctx, socket)
	d.service.close()
	return errors.Join(err, d.gatherer.Close())
}

func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil && path != "" {
		return full
	}
	return path
}

func retentionLimits(c *config.Config) retention.Limits {
	return retention.Limits{Age: c.RetentionAge.Duration, Bytes: c.RetentionSize.Bytes}
}

// run takes over from the previous daemon, and then runs all the parts until ctx ends or one fails.
func (d *daemon) run(ctx context.Context, socket *socket) error {
	c := d.reloader.current()
	exporter, err := metrics.Listen(c.MetricsAddress, metrics.Source{
		Live:    d.gatherer.Live,
		Status:  d.service.status,
		PerTask: func() bool { return d.reloader.current().MetricsPerTask },
	}, d.log)
	if err != nil {
		return err
	}
	d.service.resume()
	level := d.gatherer.Level()
	d.log.Info("ready", "version", d.options.Version, "socket", c.Socket, "state_dir", c.StateDir,
		"peak", level.Source, "resumed_tasks", d.gatherer.Health().Tasks)
	if level.Source != record.Exact && c.Peak != string(gather.PeakEstimate) {
		d.log.Warn("peaks will not be exact", "reason", level.Reason, "fix", level.Fix)
	}

	fallible, ctx := errgroup.WithContext(ctx)
	fallible.Go(func() error { return d.deliver(ctx) })
	fallible.Go(func() error { return exporter.Serve(ctx) })
	var others sync.WaitGroup
	others.Go(func() { d.service.serve(ctx, socket.UnixListener) })
	others.Go(func() { d.service.slurm.Run(ctx) })
	others.Go(func() { d.pruner.Run(ctx) })
	others.Go(func() { d.keepDatabase(ctx) })
	for _, sink := range c.Sinks {
		if sink.Type == config.SQL {
			others.Go(func() { d.beat(ctx, sink) })
		}
	}
	others.Go(func() { d.state.keep(ctx) })
	others.Go(func() { d.finishFormerStores(ctx, d.former) })
	others.Go(func() { stale.Close(ctx, c, d.state.records) })
	others.Go(func() { d.reloader.run(ctx, d.options.Reloads) })
	others.Go(func() { systemd.Report(ctx, d.log, d.checkAlive) })
	err = fallible.Wait()
	others.Wait()
	d.log.Info("stopping", "running_tasks", d.gatherer.Health().Tasks)
	return err
}

// deliver feeds the sinks until ctx ends, and then gives them a moment for what has only just finished.
func (d *daemon) deliver(ctx context.Context) error {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var delivering errgroup.Group
	delivering.Go(func() error { return d.delivery.Run(running) })
	<-ctx.Done()
	d.service.records.AwaitCommits(running, stopTimeout)
	last, cancel := context.WithTimeout(running, stopTimeout)
	defer cancel()
	_ = d.delivery.Settle(last)
	stop()
	return delivering.Wait()
}

// reconfigure passes a reloaded configuration to the parts that it concerns.
func (d *daemon) reconfigure(c *config.Config, rules rules) error {
	if err := d.gatherer.SetInterval(c.Interval.Duration); err != nil {
		return err
	}
	d.service.reconfigure(rules)
	d.pruner.SetLimits(retentionLimits(c))
	return nil
}

// checkAlive succeeds if the daemon answers on its own socket and no step is stuck. A full disk or a
// dead sink does not count, since a restart would cure neither.
func (d *daemon) checkAlive(ctx context.Context) error {
	self := client.Client{Socket: d.reloader.current().Socket}
	if _, err := self.Hello(ctx); err != nil {
		return err
	}
	d.gatherer.Health() // takes the lock of every step, and so hangs if one is stuck
	return nil
}

// describe adds to a status what the service does not know.
func (d *daemon) describe(ctx context.Context, status *wire.Status) {
	status.Started = record.At(d.started)
	status.IntervalMS = d.reloader.current().Interval.Milliseconds()
	status.Sinks = append([]sinks.Status{}, d.delivery.Status(ctx)...) // never null in JSON
	status.Losses = append([]store.Loss{}, d.state.records.Losses()...)
	status.ReloadError = d.reloader.lastError()
}

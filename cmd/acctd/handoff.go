package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/daemon"
	"github.com/acctd/acctd/internal/node/exec"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/store"
)

// daemon returns a client for the socket of the flag, the environment or the file, else the default.
func (g *globals) daemon() (client.Client, error) {
	if g.socket != "" {
		return client.Client{Socket: g.socket}, nil
	}
	c, err := g.config()
	return client.Client{Socket: cmp.Or(c.Socket, config.DefaultSocket)}, err
}

// keeper is a daemon that keeps this user's records.
type keeper struct {
	client.Client
	wire.Hello
}

// findKeeper returns nil if there is no daemon, or if the user has named a state directory. One in
// the configuration counts too, unless it is the daemon's own.
func (g *globals) findKeeper(ctx context.Context) (*keeper, error) {
	if g.stateDir != "" {
		return nil, nil
	}
	c, err := g.config()
	if err != nil {
		return nil, err
	}
	var k keeper
	if k.Client, err = g.daemon(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, client.StartDeadline)
	defer cancel()
	k.Hello, err = k.Client.Hello(ctx)
	switch {
	case client.Absent(err), c.StateDir != "" && (err != nil || !samePath(c.StateDir, k.StateDir)):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return &k, nil
}

func samePath(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return a == b || (errFirst == nil && errSecond == nil && os.SameFile(first, second))
}

// withDaemon returns the records in dir, and those that the daemon keeps for this user.
func (g *globals) withDaemon(ctx context.Context, dir string) (store.Reader, error) {
	k, err := g.findKeeper(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w; to read without it, give --state-dir %s", err, dir)
	}
	own, err := store.OpenAll(ctx, dir)
	switch {
	case k == nil:
		return own, err
	case err == nil:
		return store.Merge(k.Client, own), nil
	case samePath(dir, k.StateDir): // which only the daemon can read
		return k.Client, nil
	}
	return nil, err
}

// handOff runs a job with the daemon as its gatherer. If there is none that takes it, nothing has run.
func handOff(ctx context.Context, g *globals, f *runFlags, job gather.Job, stderr io.Writer) (result gather.Result, handed bool, err error) {
	if f.peak == gather.PeakEstimate { // the daemon has one mode for all
		return result, false, nil
	}
	c, err := g.config()
	if err != nil {
		return result, true, err
	}
	k, err := g.findKeeper(ctx)
	if k != nil {
		accountant := &client.Accountant{Client: k.Client, Exact: f.peak == gather.PeakExact, Warn: func(err error) {
			warn(stderr, "the job goes on, but its records may be late or incomplete: "+err.Error())
		}}
		job.Begun = announceStep(k.Socket, stderr)
		stepBack := gather.StepAside(ctx)
		result, err = gather.RunWith(ctx, job, accountant)
		stepBack()
		handed = accountant.Begun()
	}
	switch {
	case !handed && err != nil:
		warn(stderr, "keeping the records without the daemon: "+err.Error())
	case handed && len(c.Sinks) > 0 && !samePath(c.Path, k.Config):
		warn(stderr, fmt.Sprintf("the daemon has the records, so the sinks in %s do not get them; give --state-dir to use those", c.Path))
	}
	if handed && err == nil && !f.quiet {
		summarize(ctx, stderr, k.Client, result)
	}
	return result, handed, err
}

// announceStep shows a step's notices, and tells an acctd exec among its tasks where to turn.
func announceStep(socket string, stderr io.Writer) func(gather.StepInfo) []string {
	return func(step gather.StepInfo) []string {
		showNotices(stderr, step)
		return exec.Variables(socket, step)
	}
}

// serveRanks stands in for a daemon while a job runs. A job that cannot have that runs without it.
func serveRanks(ctx context.Context, gatherer *gather.Gatherer, records *store.Store, stderr io.Writer) (socket string, stop func()) {
	socket, stop, err := daemon.ServePrivately(ctx, gatherer, records, slog.New(warnings{to: stderr}))
	if err != nil {
		warn(stderr, "'acctd exec' cannot reach this run: "+err.Error())
		return "", func() {}
	}
	return socket, stop
}

// standInForDaemon is [daemon.StandIn] for this node's store. Errors show when that is opened.
func (g *globals) standInForDaemon() (options gather.Options, done func()) {
	c, _ := g.config()
	dir, _ := g.storeDir()
	return daemon.StandIn(filepath.Join(dir, c.Node))
}

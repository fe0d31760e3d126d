package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/destination"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

// newDelivery registers the configured sinks with the store. Call it before the first commit.
func newDelivery(c config.Config, from *store.Store, log *slog.Logger) (*sinks.Delivery, error) {
	from.SetBacklogLimit(c.BacklogSize.Bytes)
	return sinks.New(from, log, destination.Targets(c.Sinks)...)
}

// startDelivery delivers until stop, which must come before the store is closed. It logs nothing,
// since Flush and Settle say what went wrong.
func (g *globals) startDelivery(ctx context.Context, from *store.Store) (delivery *sinks.Delivery, stop func(), err error) {
	c, err := g.config()
	if err == nil {
		delivery, err = newDelivery(c, from, nil)
	}
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var group errgroup.Group
	group.Go(func() error { return delivery.Run(ctx) })
	return delivery, func() {
		cancel()
		_ = group.Wait() // Run has no errors but those that it retries
	}, nil
}

// settleWait is what a job's end may be delayed by. With the clean-up after it, it makes a second.
const settleWait = 900 * time.Millisecond

// deliverBeside delivers while a job runs, and never fails it. The function that it returns gives the
// sinks a last moment, and warns of each that has not had everything.
func (g *globals) deliverBeside(ctx context.Context, from *store.Store, stderr io.Writer) (finish func()) {
	delivery, stop, err := g.startDelivery(ctx, from)
	if err != nil {
		warn(stderr, err.Error())
		return func() {}
	}
	return func() {
		defer stop()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleWait)
		defer cancel()
		if err := delivery.Settle(ctx); err != nil {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				warn(stderr, line)
			}
			warn(stderr, "what is still to deliver is kept for the next run or 'acctd flush'")
		}
	}
}

// flushSinks returns nil once all that the store holds has arrived. It mentions earlier losses, which
// no flush can mend and so fail none.
func (g *globals) flushSinks(ctx context.Context, from *store.Store, stderr io.Writer) error {
	delivery, stop, err := g.startDelivery(ctx, from)
	if err != nil {
		return err
	}
	defer stop()
	if err := delivery.Flush(ctx); err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	for _, s := range delivery.Status(ctx) {
		if n := s.SetAside.Or(0); n > 0 {
			warn(stderr, fmt.Sprintf("sink %s: %s set aside earlier: %d; the last reason: %s", s.Name, s.Unit, n, s.LastRejection))
		}
		if n := s.Dropped.Or(0); n > 0 {
			warn(stderr, fmt.Sprintf("sink %s: %s dropped earlier, past backlog_size: %d", s.Name, s.Unit, n))
		}
	}
	return nil
}

// checkWait is how long doctor waits for the servers.
const checkWait = 10 * time.Second

// diagnoseSinks names the configuration and tries each of its sinks.
func diagnoseSinks(ctx context.Context, g *globals) []diagnosis {
	c, _ := g.config() // doctor has reported its error
	all := []diagnosis{{subject: "config", detail: cmp.Or(c.Path, "no file; the defaults are in force")}}
	for _, what := range c.Withheld {
		all = append(all, diagnosis{subject: "config", detail: "passed over: " + what, fix: "none is needed if that is meant for the daemon alone"})
	}
	ctx, cancel := context.WithTimeout(ctx, checkWait)
	defer cancel()
	for i, err := range destination.Check(ctx, c.Sinks) {
		d := diagnosis{subject: "sink", detail: c.Sinks[i].Name + " at " + c.Sinks[i].Address(), broken: err != nil}
		if err != nil {
			d.detail += ": " + err.Error()
		}
		all = append(all, d)
	}
	return all
}

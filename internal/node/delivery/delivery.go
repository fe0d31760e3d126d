// Package delivery connects a node's store to the sinks in its configuration.
package delivery

import (
	"context"
	"log/slog"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/destination"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

// New registers the configured sinks with the store. Call it before the first commit, because the
// store keeps a backlog only for the sinks that it knows. The logger may be nil.
func New(c config.Config, from *store.Store, log *slog.Logger) (*sinks.Delivery, error) {
	from.SetBacklogLimit(c.BacklogSize.Bytes)
	return sinks.New(from, log, destination.Targets(c.Sinks)...)
}

// Background is a delivery that runs for as long as one command does.
type Background struct {
	*sinks.Delivery
	cancel  context.CancelFunc
	running errgroup.Group
}

// Start delivers until [Background.Stop], even if ctx ends earlier: a cancelled job still has records
// to send. It logs nothing, because the calls that wait for the sinks return what went wrong.
func Start(ctx context.Context, c config.Config, from *store.Store) (*Background, error) {
	delivery, err := New(c, from, nil)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	b := &Background{Delivery: delivery, cancel: cancel}
	b.running.Go(func() error { return delivery.Run(ctx) })
	return b, nil
}

// Stop ends the delivery. Call it before the store is closed.
func (b *Background) Stop() {
	b.cancel()
	_ = b.running.Wait() // Run retries after every error, so it has none to report.
}

package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/internal/config"
	"github.com/acctd/acctd/internal/destination"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

// newDelivery registers the configured sinks with the store. Call it before the first commit.
func newDelivery(c config.Config, from *store.Store, log *slog.Logger) (*sinks.Delivery, error) {
	from.SetBacklogLimit(c.BacklogSize.Bytes)
	return sinks.New(from, log, destination.Targets(c.Sinks)...)
}

// background is a delivery that runs beside a command's own work.
type background struct {
	*sinks.Delivery
	stop func() // must be called before the store is closed
}

// startDelivery delivers until stop, and logs nothing: Flush and Settle say what went wrong.
func startDelivery(ctx context.Context, c config.Config, from *store.Store) (background, error) {
	delivery, err := newDelivery(c, from, slog.New(slog.DiscardHandler))
	if err != nil {
		return background{}, err
	}
	// The records of a job that is interrupted still go out.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var group errgroup.Group
	group.Go(func() error { return delivery.Run(ctx) })
	return background{delivery, func() {
		cancel()
		_ = group.Wait() // Run has no error but those that it retries
	}}, nil
}

// settleWait is what a job's end may be delayed by. With the clean-up after it, it makes a second.
const settleWait = 900 * time.Millisecond

// settle gives the sinks a moment at the end of a run, and warns of each that has not had everything.
func (b background) settle(ctx context.Context, stderr io.Writer) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleWait)
	defer cancel()
	if err := b.Settle(ctx); err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintf(stderr, "acctd: %s (see 'acctd flush')\n", line)
		}
	}
}

// Package maintain looks after stored records outside any job: it finishes what a killed collector
// left, delivers and reports the backlog, and deletes old records.
package maintain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/daemon"
	"github.com/acctd/acctd/internal/node/delivery"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

// Flush recovers the steps that a killed collector has left, and then delivers the backlog, which by then
// includes their records. It calls recovered between the two. It returns nil only if all has arrived.
func Flush(ctx context.Context, locator *locate.Locator, log *slog.Logger, recovered func(gather.Recovery)) error {
	c, err := locator.Config()
	if err != nil {
		return err
	}
	dir, err := locator.StoreDir()
	if err != nil {
		return err
	}
	// If the store is that of a daemon that is down, recovery needs the exits that were noted for it.
	options, release := daemon.StandIn(filepath.Join(dir, c.Node))
	defer release()
	options.Logger = log
	records, gatherer, closeStore, err := locator.OpenGatherer(ctx, options)
	if err != nil {
		return err
	}
	defer closeStore()
	recovery, err := gatherer.Recover(ctx)
	err = errors.Join(err, gatherer.Close())
	recovered(recovery)
	return errors.Join(err, deliverBacklog(ctx, c, records, log))
}

// deliverBacklog returns nil once all that the store holds has reached the sinks. Earlier losses are only
// warnings, because no flush can mend them.
func deliverBacklog(ctx context.Context, c config.Config, from *store.Store, log *slog.Logger) error {
	background, err := delivery.Start(ctx, c, from)
	if err != nil {
		return err
	}
	defer background.Stop()
	if err := background.Flush(ctx); err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	for _, s := range background.Status(ctx) {
		if s.SetAside.Or(0) > 0 {
			log.Warn(fmt.Sprintf("sink %s: %s set aside earlier: %s; the last reason: %s",
				s.Name, s.Unit, s.SetAside, s.LastRejection))
		}
		if s.Dropped.Or(0) > 0 {
			log.Warn(fmt.Sprintf("sink %s: %s dropped earlier, past backlog_size: %s", s.Name, s.Unit, s.Dropped))
		}
	}
	return nil
}

// OwnStatus returns what the user's own store has yet to deliver to each sink, and what it has lost. It
// makes no store unless there are sinks, and leaves out what cannot be read.
func OwnStatus(ctx context.Context, locator *locate.Locator) ([]sinks.Status, []store.Loss) {
	c, err := locator.Config()
	if err != nil {
		return nil, nil
	}
	records, err := locator.NewStore()
	if err != nil {
		return nil, nil
	}
	defer records.Close()
	if len(c.Sinks) == 0 || records.Repair(ctx) != nil {
		return nil, records.Losses()
	}
	idle, err := delivery.New(c, records, nil)
	if err != nil {
		return nil, records.Losses()
	}
	return idle.Status(ctx), records.Losses()
}

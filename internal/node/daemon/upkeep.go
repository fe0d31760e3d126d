package daemon

import (
	"context"
	"time"

	"github.com/acctd/acctd/internal/node/cluster"
	"github.com/acctd/acctd/internal/node/config"
)

const upkeepInterval = 5 * time.Minute

// keepDatabase rolls up and prunes the cluster's database until ctx ends, whenever the configuration says so.
func (d *daemon) keepDatabase(ctx context.Context) {
	for ticks := time.Tick(upkeepInterval); ; {
		if c := d.reloader.current(); c.UpkeepURLFile != "" {
			if err := d.keepDatabaseOnce(ctx, c); err != nil && ctx.Err() == nil {
				d.log.Warn("the upkeep of the cluster's database failed", "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (d *daemon) keepDatabaseOnce(ctx context.Context, c *config.Config) error {
	url, err := c.UpkeepURL()
	if err != nil {
		return err
	}
	db, err := cluster.Open(ctx, url)
	if err != nil {
		return err
	}
	defer db.Close()
	pruned, err := db.Upkeep(ctx, cluster.Retention{Records: c.KeepRecords.Duration, Histories: c.KeepHistories.Duration})
	if pruned.Tasks+pruned.Steps > 0 {
		d.log.Info("pruned the cluster's database", "tasks", pruned.Tasks, "steps", pruned.Steps)
	}
	return err
}

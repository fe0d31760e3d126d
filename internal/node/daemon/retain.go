package daemon

import (
	"context"
	"time"

	"github.com/acctd/acctd/store"
)

const retainEvery = 10 * time.Minute

// retain prunes the store at the start, after a reload, and regularly. The store spares what a sink
// has not had yet.
func (d *daemon) retain(ctx context.Context) {
	for ticks, held := time.Tick(retainEvery), false; ; {
		c := d.config.Load()
		retention := store.Retention{MaxBytes: c.RetentionSize.Bytes}
		if c.RetentionAge.Duration > 0 {
			retention.Before = time.Now().Add(-c.RetentionAge.Duration)
		}
		pruned, err := d.store.Prune(ctx, retention)
		if err != nil && ctx.Err() == nil {
			d.log.Warn("cannot prune the store", "error", err)
		}
		if pruned.Tasks+pruned.Steps > 0 {
			d.log.Info("pruned the store", "tasks", pruned.Tasks, "steps", pruned.Steps)
		}
		if pruned.Undelivered > 0 && !held {
			d.log.Warn("records are kept past retention until the sinks have them", "records", pruned.Undelivered)
		}
		held = pruned.Undelivered > 0
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		case <-d.retainNow:
		}
	}
}

package cluster

import (
	"context"
	"time"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// Prune is [sqldb.DB.Prune] that first saves the usage of what it deletes. It also forgets the nodes that have
// not been heard of since.
func (d *Database) Prune(ctx context.Context, before time.Time) (store.Pruned, error) {
	if d.handle.Version >= tablesSince {
		if _, err := d.RollUp(ctx); err != nil {
			return store.Pruned{}, err
		}
		if err := d.exec(ctx, "DELETE FROM nodes WHERE contact_ms<?", before.UnixMilli()); err != nil {
			return store.Pruned{}, err
		}
	}
	return d.DB.Prune(ctx, before)
}

// Retention says how long records and histories are kept. A zero field keeps them for good.
type Retention struct{ Records, Histories time.Duration }

// Upkeep rolls up the usage, and deletes what is past its retention.
func (d *Database) Upkeep(ctx context.Context, keep Retention) (pruned store.Pruned, err error) {
	if keep.Records > 0 {
		pruned, err = d.Prune(ctx, time.Now().Add(-keep.Records))
	} else {
		_, err = d.RollUp(ctx)
	}
	if err == nil && keep.Histories > 0 {
		err = d.pruneHistories(ctx, time.Now().Add(-keep.Histories))
	}
	return pruned, err
}

// pruneHistories goes through the ends of the records once, a little at a time, and so needs no index on the histories.
// A history that arrives after its time has been passed goes with its record.
func (d *Database) pruneHistories(ctx context.Context, before time.Time) error {
	const slice = 10 * time.Minute
	dialect := d.handle.Dialect
	var doneMS int64
	if err := d.get(ctx, "SELECT COALESCE(MAX(histories_before_ms),0) FROM acctd_schema", nil, &doneMS); err != nil {
		return err
	}
	for {
		// A found rank lies within a task, and is taken with the first slice that ends after it.
		var next record.Time
		done := record.AtUnixMilli(record.Known(doneMS))
		err := d.get(ctx, "SELECT MIN(ended_at) FROM tasks WHERE ended_at>=?", []any{dialect.Time(done)}, schema.TimeTarget(&next))
		if err != nil || !next.Known() || !next.Time().Before(before) {
			return err
		}
		until := record.At(next.Time().Add(slice)).Min(record.At(before))
		for _, table := range [][3]string{{"histories", "task_id", "tasks"}, {"rank_histories", "rank_id", "ranks"}} {
			statement := "DELETE FROM " + table[0] + " WHERE " + table[1] + " IN (SELECT id FROM " + table[2] + " WHERE ended_at>=? AND ended_at<?)"
			if dialect == schema.MariaDB { // which would scan all histories for that
				statement = "DELETE h FROM " + table[2] + " JOIN " + table[0] + " h ON " + table[1] + "=id WHERE ended_at>=? AND ended_at<?"
			}
			if err := d.exec(ctx, statement, dialect.Time(done), dialect.Time(until)); err != nil {
				return err
			}
		}
		doneMS = until.UnixMilli().Or(0)
		if err := d.exec(ctx, "UPDATE acctd_schema SET histories_before_ms=?", doneMS); err != nil {
			return err
		}
	}
}

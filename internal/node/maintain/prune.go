package maintain

import (
	"context"
	"time"

	"github.com/acctd/acctd/internal/node/cluster"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/store"
)

// PruneStore deletes from this node's store the finished records that ended before a time, except those
// that a sink has yet to receive.
func PruneStore(ctx context.Context, locator *locate.Locator, before time.Time) (store.Pruned, error) {
	records, err := locator.OpenStore(ctx)
	if err != nil {
		return store.Pruned{}, err
	}
	defer records.Close()
	return records.Prune(ctx, store.Retention{Before: before})
}

// PruneDatabase deletes from the cluster's database the finished records that ended before a time.
func PruneDatabase(ctx context.Context, url string, before time.Time) (store.Pruned, error) {
	db, err := cluster.Open(ctx, url)
	if err != nil {
		return store.Pruned{}, err
	}
	defer db.Close()
	return db.Prune(ctx, before)
}

package locate

import (
	"context"
	"fmt"

	"github.com/acctd/acctd/sinks/sqldb"
	"github.com/acctd/acctd/store"
)

// OpenReader returns the records that the user may read: those in the cluster's database if its URL
// is given, and otherwise those in the state directory together with those that the daemon stores.
func (l *Locator) OpenReader(ctx context.Context, databaseURL string) (store.Reader, error) {
	if databaseURL != "" {
		db, err := sqldb.Open(ctx, databaseURL)
		if err != nil {
			return nil, err
		}
		return db, nil
	}
	dir, err := l.StoreDir()
	if err != nil {
		return nil, err
	}
	daemon, err := l.FindDaemon(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w; to read without it, give --state-dir %s", err, dir)
	}
	own, err := store.OpenAll(ctx, dir)
	switch {
	case daemon == nil:
		return own, err
	case err == nil:
		return store.Merge(daemon.Client, own), nil
	case samePath(dir, daemon.Hello.StateDir):
		// Only the daemon may open its own state directory, and it serves those records.
		return daemon.Client, nil
	}
	return nil, err
}

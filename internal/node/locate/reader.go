package locate

import (
	"context"
	"fmt"
	"iter"
	"sync"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks/sqldb"
	"github.com/acctd/acctd/store"
)

// Gaps is told why a reader's records may not be all that there are. Both functions must be set.
type Gaps struct {
	// NoDaemon is called if this node should have a daemon, and that could not be asked.
	NoDaemon func(error)
	// LeftOut is called once for each store that fails, at the start or in the middle of a stream.
	LeftOut func(error)
}

// OpenReader returns the records that the user may read: those in the cluster's database if its URL
// is given, and otherwise those in the state directory together with those that the daemon stores.
func (l *Locator) OpenReader(ctx context.Context, databaseURL string, gaps Gaps) (store.Reader, error) {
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
	daemon, unasked, err := l.askDaemon(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w; to read without it, give --state-dir %s", err, dir)
	}
	if unasked != nil && l.expectsDaemon() {
		gaps.NoDaemon(fmt.Errorf("records may be missing or out of date: %w", unasked))
	}
	sharesDir := daemon != nil && samePath(dir, daemon.Hello.StateDir)
	own, err := store.OpenReadable(ctx, dir, func(node string, cause error) {
		// Only the daemon may open its own store, and it serves those records.
		if !sharesDir || node != daemon.Hello.Node {
			gaps.LeftOut(leftOutError(node, cause))
		}
	})
	if daemon == nil {
		return own, err
	}
	served := &optionalDaemon{daemon: daemon, leftOut: gaps.LeftOut}
	switch {
	case err == nil:
		return store.Merge(served, own), nil
	case sharesDir:
		return served, nil
	}
	return nil, err
}

func leftOutError(node string, cause error) error {
	return fmt.Errorf("records of node %s are left out: %w", node, cause)
}

// optionalDaemon reads from a daemon whose failure must not hide the records that are stored elsewhere.
type optionalDaemon struct {
	daemon  *Daemon
	leftOut func(error)

	mu     sync.Mutex
	failed bool // it is not asked again, since one that hangs would cost a minute each time
}

func (o *optionalDaemon) Tasks(ctx context.Context, query record.Query) iter.Seq2[record.Task, error] {
	return untilFailure(ctx, o, o.daemon.Client.Tasks(ctx, query))
}

func (o *optionalDaemon) Steps(ctx context.Context, query record.Query) iter.Seq2[record.Step, error] {
	return untilFailure(ctx, o, o.daemon.Client.Steps(ctx, query))
}

func (o *optionalDaemon) FoundRanks(ctx context.Context, query record.Query) iter.Seq2[record.Rank, error] {
	return untilFailure(ctx, o, o.daemon.Client.FoundRanks(ctx, query))
}

func (o *optionalDaemon) Programs(ctx context.Context, query record.Query) iter.Seq2[record.Program, error] {
	return untilFailure(ctx, o, o.daemon.Client.Programs(ctx, query))
}

func (o *optionalDaemon) History(ctx context.Context, query record.Query) iter.Seq2[record.History, error] {
	return untilFailure(ctx, o, o.daemon.Client.History(ctx, query))
}

func (o *optionalDaemon) Close() error { return o.daemon.Client.Close() }

func (o *optionalDaemon) hasFailed() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.failed
}

// fail reports the daemon's first failure.
func (o *optionalDaemon) fail(cause error) {
	o.mu.Lock()
	first := !o.failed
	o.failed = true
	o.mu.Unlock()
	if first {
		o.leftOut(leftOutError(o.daemon.Hello.Node, cause))
	}
}

// untilFailure passes on the daemon's rows, and ends without an error if the daemon fails.
func untilFailure[T any](ctx context.Context, o *optionalDaemon, rows iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		if o.hasFailed() {
			return
		}
		for row, err := range rows {
			if err != nil && ctx.Err() == nil {
				o.fail(err)
				return
			}
			if !yield(row, err) {
				return
			}
		}
	}
}

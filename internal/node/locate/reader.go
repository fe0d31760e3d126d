package locate

import (
	"context"
	"fmt"
	"iter"
	"sync"

	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/internal/node/cluster"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// Gaps is told why a reader's records may not be all that there are. Both functions must be set.
type Gaps struct {
	// NoDaemon is called if this node should have a daemon, and that could not be asked.
	NoDaemon func(error)
	// LeftOut is called once for each store that fails, at the start or in the middle of a stream.
	LeftOut func(error)
}

// Records is all that a command may read.
type Records struct {
	store.RankReader
	// Cluster is nil unless the records include those of the cluster's database.
	Cluster cluster.Source
}

// Hint says how to read the whole cluster, to follow a message that something was not found. It is empty if the
// records are those of the whole cluster.
func (r *Records) Hint() string {
	if r.Cluster != nil {
		return ""
	}
	return "; this host has only its own records, so give --db URL, or ask your admin to run acctd here with database_url_file"
}

// OpenReader returns the records that the user may read: those in the cluster's database if its URL
// is given, and otherwise those in the state directory together with those that the daemon stores or reads.
func (l *Locator) OpenReader(ctx context.Context, databaseURL string, gaps Gaps) (*Records, error) {
	if databaseURL != "" {
		db, err := cluster.Open(ctx, databaseURL)
		if err != nil {
			return nil, err
		}
		return &Records{db, db}, nil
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
	var readers []store.Reader
	records := &Records{}
	if daemon != nil {
		readers = append(readers, &optionalReader{reader: daemon.Client, failed: func(cause error) {
			gaps.LeftOut(leftOutError(daemon.Hello.Node, cause))
		}})
	}
	if daemon != nil && daemon.Hello.ReadsCluster {
		whole := client.Cluster{Client: daemon.Client}
		records.Cluster = whole
		readers = append(readers, &optionalReader{reader: whole, failed: func(cause error) {
			gaps.LeftOut(fmt.Errorf("the records of other nodes are left out: %w", cause))
		}})
	}
	if err == nil {
		readers = append(readers, own)
	} else if !sharesDir {
		return nil, err
	}
	records.RankReader = store.Merge(readers...).(store.RankReader)
	return records, nil
}

func leftOutError(node string, cause error) error {
	return fmt.Errorf("records of node %s are left out: %w", node, cause)
}

// optionalReader reads from a daemon whose failure must not hide the records that are stored elsewhere.
type optionalReader struct {
	reader store.RankReader
	failed func(error)

	mu   sync.Mutex
	gone bool // it is not asked again, since one that hangs would cost a minute each time
}

func (o *optionalReader) Tasks(ctx context.Context, query record.Query) iter.Seq2[record.Task, error] {
	return untilFailure(ctx, o, o.reader.Tasks(ctx, query))
}

func (o *optionalReader) Steps(ctx context.Context, query record.Query) iter.Seq2[record.Step, error] {
	return untilFailure(ctx, o, o.reader.Steps(ctx, query))
}

func (o *optionalReader) FoundRanks(ctx context.Context, query record.Query) iter.Seq2[record.Rank, error] {
	return untilFailure(ctx, o, o.reader.FoundRanks(ctx, query))
}

func (o *optionalReader) Programs(ctx context.Context, query record.Query) iter.Seq2[record.Program, error] {
	return untilFailure(ctx, o, o.reader.Programs(ctx, query))
}

func (o *optionalReader) History(ctx context.Context, query record.Query) iter.Seq2[record.History, error] {
	return untilFailure(ctx, o, o.reader.History(ctx, query))
}

func (o *optionalReader) Close() error { return o.reader.Close() }

func (o *optionalReader) hasFailed() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.gone
}

// fail reports the daemon's first failure.
func (o *optionalReader) fail(cause error) {
	o.mu.Lock()
	first := !o.gone
	o.gone = true
	o.mu.Unlock()
	if first {
		o.failed(cause)
	}
}

// untilFailure passes on the daemon's rows, and ends without an error if the daemon fails.
func untilFailure[T any](ctx context.Context, o *optionalReader, rows iter.Seq2[T, error]) iter.Seq2[T, error] {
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

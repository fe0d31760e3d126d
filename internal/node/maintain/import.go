package maintain

import (
	"context"
	"iter"
	"os"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/sinks/sqldb"
	"github.com/acctd/acctd/store"
)

// ImportToDatabase has fill import into a scratch store, and then copies that to the cluster's database in one
// transaction. So the files have been read to their ends before the database is touched. Fill is given what is there already.
func ImportToDatabase(ctx context.Context, url string, fill func(ctx context.Context, into *store.Store, present store.Reader) error) error {
	sink, err := sqldb.NewSink(url, "")
	if err != nil {
		return err
	}
	defer sink.Rest()
	present, err := sink.Open(ctx)
	if err != nil {
		return err
	}
	defer present.Close()
	dir, err := os.MkdirTemp("", "acctd-import-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	scratch, err := store.Open(ctx, dir, "import")
	if err != nil {
		return err
	}
	defer scratch.Close()
	if err := fill(ctx, scratch, present); err != nil {
		return err
	}
	return sink.Import(ctx, func(yield func(sinks.Batch, error) bool) {
		if inBatches(scratch.Steps(ctx, record.Query{}), func(steps []record.Step, err error) bool { return yield(sinks.Batch{Steps: steps}, err) }) {
			inBatches(scratch.Tasks(ctx, record.Query{}), func(tasks []record.Task, err error) bool { return yield(sinks.Batch{Tasks: tasks}, err) })
		}
	})
}

// inBatches reports whether yield has taken them all.
func inBatches[T any](rows iter.Seq2[T, error], yield func([]T, error) bool) bool {
	const batchRows = 1024
	var batch []T
	for row, err := range rows {
		batch = append(batch, row)
		if err == nil && len(batch) < batchRows {
			continue
		}
		if !yield(batch, err) || err != nil {
			return false
		}
		batch = batch[:0]
	}
	return yield(batch, nil)
}

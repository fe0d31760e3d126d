package store

import (
	"context"
	"errors"
	"slices"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/internal/base/statedir"
)

// Find returns those of the tasks, steps and found ranks with the given ids that the store holds. Its cost does not
// depend on what else it holds.
func (s *Store) Find(ctx context.Context, ids []string) (found Batch, err error) {
	found.Tasks, err = findByID(ctx, s.db, schema.Tasks(), ids)
	if err != nil {
		return Batch{}, err
	}
	found.Steps, err = findByID(ctx, s.db, schema.Steps(), ids)
	if err != nil {
		return Batch{}, err
	}
	found.Ranks, err = findByID(ctx, s.db, schema.Ranks(), ids)
	return found, err
}

var errUnsalvaged = errors.New("the rows of a damaged or deleted store have yet to be copied")

// FindAfterRepair is [Store.Find] for a caller that acts on what is missing. During a repair, by any process, the
// store is empty for a while. So this waits for the writer, and fails if rows may still come back.
func (s *Store) FindAfterRepair(ctx context.Context, ids []string) (found Batch, err error) {
	w := s.w
	err = w.locked(ctx, func() error {
		if err := w.repair(ctx); err != nil {
			return err
		}
		if !w.unsalvaged.retryAt.IsZero() {
			return errUnsalvaged
		}
		found, err = s.Find(ctx, ids)
		if err == nil && !statedir.IsAt(w.file, w.path) {
			return errUnsalvaged
		}
		return err
	})
	return found, err
}

func findByID[T any](ctx context.Context, db *database, table *schema.Table[T], ids []string) (all []T, err error) {
	for some := range slices.Chunk(ids, maxPageRows) {
		args := make([]any, len(some))
		for i, id := range some {
			args[i] = id
		}
		statement := "SELECT seq," + table.Columns() + " FROM " + table.Name() + " WHERE id IN " + schema.Marks(len(some))
		all, err = appendRows(ctx, all, db, table, statement, args)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

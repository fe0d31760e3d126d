package store

import (
	"context"
	"slices"

	"github.com/acctd/acctd/internal/base/schema"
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

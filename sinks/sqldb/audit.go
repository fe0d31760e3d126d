package sqldb

// A node reads back three things: whether the database still has what it was given, which of the node's
// records are RUNNING there, and the beginning of a history that the node has lost.

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// query runs a statement on the sink's connection; see [schema.Source.Query].
func (s *Sink) query(ctx context.Context, statement string, args []any, read func(*sql.Rows) error) error {
	err := s.connect(ctx)
	if err == nil {
		err = readRows(ctx, s.conn, s.server.dialect.Bind(statement), args, read)
	}
	if err != nil {
		s.Rest()
	}
	return s.server.explain(err)
}

func readRows(ctx context.Context, conn *sql.Conn, statement string, args []any, read func(*sql.Rows) error) error {
	rows, err := conn.QueryContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	if err := read(rows); err != nil {
		return err
	}
	return rows.Err()
}

// Lacks implements [sinks.Auditor]. A task that [DB.Prune] was due to delete is not lacking.
func (s *Sink) Lacks(ctx context.Context, task record.Task) (bool, error) {
	var found, prunedBeforeMS int64
	const statement = "SELECT (SELECT COUNT(*) FROM tasks WHERE id=? AND state<>'RUNNING')," +
		" (SELECT COALESCE(MAX(pruned_before_ms),0) FROM acctd_schema)"
	err := s.query(ctx, statement, []any{task.ID}, func(rows *sql.Rows) error {
		if !rows.Next() {
			return nil
		}
		return rows.Scan(&found, &prunedBeforeMS)
	})
	endMS := task.End.Max(task.Start).UnixMilli().Or(0)
	return err == nil && found == 0 && endMS >= prunedBeforeMS, err
}

// RunningSteps returns the steps of one node that are RUNNING in the database.
func (s *Sink) RunningSteps(ctx context.Context, cluster, node string) ([]record.Step, error) {
	return selectRunning(ctx, s, schema.Steps(), "cluster=? AND node=?", cluster, node)
}

// RunningTasks returns the tasks of one step and node that are RUNNING in the database.
func (s *Sink) RunningTasks(ctx context.Context, key record.StepKey) ([]record.Task, error) {
	prefix := schema.StepPrefix(&key)
	return selectRunning(ctx, s, schema.Tasks(), "sort_key>? AND sort_key<? AND node=?",
		prefix, schema.Past(prefix), key.Node)
}

// RunningRanks returns the found ranks of one step and node that are RUNNING in the database.
func (s *Sink) RunningRanks(ctx context.Context, key record.StepKey) ([]record.Rank, error) {
	prefix := schema.AttemptPrefix(key.JobKey)
	return selectRunning(ctx, s, schema.Ranks(), "sort_key>? AND sort_key<? AND step=? AND node=?",
		prefix, schema.Past(prefix), key.Step, key.Node)
}

func selectRunning[T any](ctx context.Context, s *Sink, table *schema.Table[T], where string, args ...any) ([]T, error) {
	var all []T
	statement := "SELECT id," + table.Columns() + " FROM " + table.Name() + " WHERE state='RUNNING' AND " + where
	err := s.query(ctx, statement, args, func(rows *sql.Rows) error {
		for rows.Next() {
			row, err := table.Scan(rows, new(string))
			if err != nil {
				return err
			}
			all = append(all, row)
		}
		return nil
	})
	return all, err
}

// lateFirstSample is how long after its task's start a history may begin without a look at the stored one.
const lateFirstSample = time.Minute

// completeHistories returns a batch's histories, each with the earlier samples that only the database
// has. A node that has lost its store sends a history that lacks them, and that would replace the whole one.
func (s *Sink) completeHistories(
	ctx context.Context, histories []record.History, owners map[string]*record.Outcome,
) ([]record.History, error) {
	var stored []record.History
	var places []int
	for i, h := range histories {
		task := owners[h.ID]
		if len(h.Samples) > 0 && (task == nil || task.Flags.Has(record.Recovered) ||
			h.Samples[0].At.Time().Sub(task.Start.Time()) > lateFirstSample) {
			stored = append(stored, record.History{ID: h.ID, Launch: h.Launch})
			places = append(places, i)
		}
	}
	if len(stored) == 0 {
		return histories, nil
	}
	if err := fillHistories(ctx, s.query, stored); err != nil && !errors.Is(err, errBadHistory) {
		return nil, err
	}
	whole := slices.Clone(histories)
	for i, place := range places {
		h := &whole[place]
		earlier := slices.DeleteFunc(stored[i].Samples, func(sample record.Sample) bool {
			return !sample.At.Time().Before(h.Samples[0].At.Time())
		})
		if len(earlier) > 0 {
			h.Samples = schema.Thin(append(earlier, h.Samples...), max(schema.SentSamples, len(h.Samples)))
		}
	}
	return whole, nil
}

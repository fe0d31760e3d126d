package store

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

const (
	feedPage = 128 // records that are read at a time
	// maxChangedSamples ends a stretch early, so that long histories take about 3 MiB.
	maxChangedSamples = feedPage * schema.SentSamples
	// firstHistoryMS is the age from which a running task's history is sent.
	firstHistoryMS = 20_000
)

// nextRecords needs no snapshot: a row that changes meanwhile moves past the head, and comes later.
func (f *Feed) nextRecords(ctx context.Context, limit int, c *Changes) (err error) {
	db := f.store.db
	head := c.To
	nowMS := time.Now().UnixMilli()
	tasks, steps := schema.Tasks(), schema.Steps()
	maps.DeleteFunc(f.due, func(_ string, dueMS int64) bool { return dueMS <= nowMS })
	f.dueOnceDelivered = map[string]int64{}
	c.To = c.From
	for samples := 0; c.To < head && samples < maxChangedSamples && len(c.Tasks)+len(c.Steps) < limit; {
		from, known := c.To, len(c.Tasks)
		c.To = head
		// The page ends at the last of the wanted records, or at the head if there are fewer.
		wanted := min(limit-len(c.Tasks)-len(c.Steps), feedPage)
		err := db.get(ctx, `SELECT seq FROM tasks WHERE seq>?1 AND seq<=?2
			UNION ALL SELECT seq FROM steps WHERE seq>?1 AND seq<=?2
			ORDER BY seq LIMIT 1 OFFSET ?3`, []any{from, head, wanted - 1}, &c.To)
		if err != nil {
			return err
		}
		if c.Tasks, err = appendChanged(ctx, c.Tasks, db, tasks, from, c.To); err != nil {
			return err
		}
		if c.Steps, err = appendChanged(ctx, c.Steps, db, steps, from, c.To); err != nil {
			return err
		}
		histories, err := f.histories(ctx, c.Tasks[known:], nowMS)
		if err != nil {
			return err
		}
		for _, history := range histories {
			if len(history.Samples) > 0 {
				c.Histories = append(c.Histories, history)
				samples += len(history.Samples)
			}
		}
	}
	return nil
}

func appendChanged[T any](ctx context.Context, all []T, db *database, table *schema.Table[T],
	from, to Position) ([]T, error) {
	statement := "SELECT seq," + table.Columns() + " FROM " + table.Name() + " WHERE seq>? AND seq<=? ORDER BY seq"
	return appendRows(ctx, all, db, table, statement, []any{from, to})
}

// appendRows appends the records of a query that selects seq and then the table's columns.
func appendRows[T any](ctx context.Context, all []T, db *database, table *schema.Table[T],
	statement string, args []any) ([]T, error) {
	known := len(all)
	err := db.query(ctx, statement, args, func(rows *sql.Rows) error {
		var seq int64
		all = all[:known]
		return eachRow(rows, func(rows *sql.Rows) error {
			row, err := table.Scan(rows, &seq)
			if err != nil {
				return fmt.Errorf("%w: %w", errBadRow, err)
			}
			all = append(all, row)
			return nil
		})
	})
	return all, err
}

// histories returns the histories of the finished tasks, and of the running ones whose age has grown by
// half since theirs was last sent. A task that runs for a week so has its history sent some 25 times,
// however often its record changes.
func (f *Feed) histories(ctx context.Context, tasks []record.Task, nowMS int64) ([]record.History, error) {
	var all []record.History
	h := historyReader{db: f.store.db, limit: schema.SentSamples, lenient: true}
	h.logged.only = map[string]bool{}
	for i := range tasks {
		t := &tasks[i]
		ageMS := nowMS - t.Start.UnixMilli().Or(nowMS)
		switch {
		case t.State.Final():
			delete(f.due, t.ID)
		case ageMS >= firstHistoryMS && f.due[t.ID] == 0:
			f.dueOnceDelivered[t.ID] = nowMS + ageMS/2
		default:
			continue
		}
		all = append(all, record.History{ID: t.ID, StepKey: t.StepKey, Rank: t.Rank})
		h.logged.only[t.ID] = true
	}
	slices.SortStableFunc(all, func(a, b record.History) int {
		return cmp.Or(a.Compare(b.JobKey), cmp.Compare(a.Step, b.Step))
	})
	return all, h.fill(ctx, all)
}

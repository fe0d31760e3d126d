package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// A history is one row, with its samples as a JSON array of arrays, in the order of [schema.Slot]. So
// writing it again replaces it, which needs no right to delete, and it takes a fraction of the room of
// a row for each sample. The view "samples" shows it as such rows, for people's own queries.

// historyTable is a table of histories, with its column for the id and its view.
type historyTable struct{ name, id, view string }

// historiesOf returns the table for tasks, or the one for found ranks. Those are apart, so that a sum over the
// view "samples" counts nothing twice.
func historiesOf(foundRanks bool) historyTable {
	if foundRanks {
		return historyTable{"rank_histories", "rank_id", "rank_samples"}
	}
	return historyTable{"histories", "task_id", "samples"}
}

// upsert keeps, of two histories of one task, that with the later last sample.
func (t historyTable) upsert(d schema.Dialect, rows int) string {
	columns := []string{t.id, "uid", "last_ms", "samples"}
	statement := d.Insert(t.name, columns, []string{"text", "bigint", "bigint", "json"}, rows)
	if d == schema.MariaDB {
		return statement + " ON DUPLICATE KEY UPDATE samples=IF(VALUES(last_ms)>=last_ms,VALUES(samples),samples)," +
			" last_ms=GREATEST(last_ms,VALUES(last_ms))"
	}
	return statement + " ON CONFLICT (" + t.id + ") DO UPDATE SET samples=excluded.samples, last_ms=excluded.last_ms" +
		" WHERE excluded.last_ms>=" + t.name + ".last_ms AND excluded.samples::text<>" + t.name + ".samples::text"
}

func appendHistory(args []any, _ schema.Dialect, h *record.History) []any {
	var last record.Time
	text := append(make([]byte, 0, 96*len(h.Samples)+2), '[')
	for i := range h.Samples {
		if i > 0 {
			text = append(text, ',')
		}
		separator := byte('[')
		for slot := range schema.Slots() {
			text = append(text, separator)
			separator = ','
			if n, known := schema.Slot(&h.Samples[i], slot).Get(); known {
				text = strconv.AppendInt(text, n, 10)
			} else {
				text = append(text, "null"...)
			}
		}
		text = append(text, ']')
		last = last.Max(h.Samples[i].At)
	}
	return append(args, h.ID, int64(h.UID), last.UnixMilli().Or(0), string(append(text, ']')))
}

// fill adds the samples to histories. Figures that a newer acctd has added to a sample are ignored.
func (db *DB) fill(ctx context.Context, histories []record.History) error {
	return db.server.explain(fillHistories(ctx, db.query, histories))
}

type queryFunc func(ctx context.Context, statement string, args []any, read func(*sql.Rows) error) error

var errBadHistory = errors.New("is unreadable")

// fillHistories fills all that it can of some histories of one table. If some are
// unreadable, its error wraps errBadHistory.
func fillHistories(ctx context.Context, query queryFunc, histories []record.History) error {
	var unreadable error
	ids := make([]any, len(histories))
	byID := make(map[string]*record.History, len(histories))
	for i := range histories {
		ids[i] = histories[i].ID
		byID[histories[i].ID] = &histories[i]
	}
	var samples [][]record.Int // reused from one history to the next
	table := historiesOf(histories[0].Launch != "")
	statement := "SELECT " + table.id + ", samples FROM " + table.name + " WHERE " + table.id + " IN " + schema.Marks(len(ids))
	err := query(ctx, statement, ids, func(rows *sql.Rows) error {
		for rows.Next() {
			var id string
			var text sql.RawBytes
			if err := rows.Scan(&id, &text); err != nil {
				return err
			}
			h := byID[id]
			if err := json.Unmarshal(text, &samples); err != nil || h == nil {
				unreadable = fmt.Errorf("the history of task %q %w", id, errBadHistory)
				continue
			}
			h.Samples = make([]record.Sample, len(samples))
			for i := range samples {
				for slot, value := range samples[i] {
					schema.SetSlot(&h.Samples[i], slot, value)
				}
			}
		}
		return nil
	})
	return cmp.Or(err, unreadable)
}

package sqldb

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// A history is one row, with its samples as a JSON array of arrays. That makes it one idempotent
// write that needs no right to delete, at a fraction of the size of a row for each sample. The view
// "samples" spreads it out for people.

// upsertHistories lets the history that reaches further win.
func upsertHistories(d schema.Dialect, rows int) string {
	statement := d.Insert("histories", []string{"task_id", "uid", "last_ms", "samples"}, []string{"text", "bigint", "bigint", "json"}, rows)
	if d == schema.MariaDB {
		return statement + " ON DUPLICATE KEY UPDATE samples=IF(VALUES(last_ms)>=last_ms,VALUES(samples),samples), last_ms=GREATEST(last_ms,VALUES(last_ms))"
	}
	return statement + " ON CONFLICT (task_id) DO UPDATE SET samples=excluded.samples, last_ms=excluded.last_ms" +
		" WHERE excluded.last_ms>=histories.last_ms AND excluded.samples::text<>histories.samples::text"
}

func appendHistory(args []any, _ schema.Dialect, h *record.History) []any {
	var last record.Time
	text := append(make([]byte, 0, 96*len(h.Samples)+2), '[')
	for i := range h.Samples {
		if i > 0 {
			text = append(text, ',')
		}
		separator := byte('[')
		for _, figure := range schema.FiguresOf(&h.Samples[i]) {
			text, separator = append(text, separator), ','
			if n, known := figure.Get(); known {
				text = strconv.AppendInt(text, n, 10)
			} else {
				text = append(text, "null"...)
			}
		}
		text, last = append(text, ']'), last.Max(h.Samples[i].At)
	}
	return append(args, h.ID, int64(h.UID), last.UnixMilli().Or(0), string(append(text, ']')))
}

// fill adds the samples to histories. Figures that a newer acctd has added to a sample are ignored.
func (db *DB) fill(ctx context.Context, histories []record.History) error {
	ids, byID := make([]any, len(histories)), make(map[string]*record.History, len(histories))
	for i := range histories {
		ids[i], byID[histories[i].ID] = histories[i].ID, &histories[i]
	}
	return db.query(ctx, "SELECT task_id, samples FROM histories WHERE task_id IN "+schema.Marks(len(ids)), ids, func(rows *sql.Rows) error {
		for rows.Next() {
			var id string
			var text sql.RawBytes
			var samples []schema.Figures
			if err := rows.Scan(&id, &text); err != nil {
				return err
			}
			h := byID[id]
			if err := json.Unmarshal(text, &samples); err != nil || h == nil {
				return fmt.Errorf("the history of task %q is unreadable", id)
			}
			h.Samples = make([]record.Sample, len(samples))
			for i := range samples {
				h.Samples[i] = samples[i].Sample()
			}
		}
		return nil
	})
}

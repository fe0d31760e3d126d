package store

import (
	"context"
	"database/sql"
	"slices"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store/internal/blob"
)

// historyReader joins folded histories with the polls that are still in the log. It holds the polls of
// one step at a time.
type historyReader struct {
	db      *database
	step    int64
	read    int64 // the position up to which logged holds the step's polls
	logged  samplesByTask
	limit   int // of the samples in a history
	scratch []record.Sample
	// lenient keeps what can be read of a damaged blob. A feed sets it, because there an error would hold
	// up the delivery of records.
	lenient bool
}

// tolerate returns the error to report for a damaged blob, which is none if the reader is lenient.
func (h *historyReader) tolerate(damage error) error {
	if h.lenient {
		return nil
	}
	return damage
}

// fill adds the samples to histories, which should be in order of step.
func (h *historyReader) fill(ctx context.Context, histories []record.History) error {
	for len(histories) > 0 {
		first, n := &histories[0], 1
		for n < len(histories) && histories[n].JobKey == first.JobKey && histories[n].Step == first.Step {
			n++
		}
		// The log comes first: a poll that is folded meanwhile is then seen twice, and never missed.
		if err := h.readLog(ctx, stepHash(&first.StepKey)); err != nil {
			return err
		}
		if err := h.readFolded(ctx, histories[:n]); err != nil {
			return err
		}
		histories = histories[n:]
	}
	return nil
}

// readLog catches up with a step's polls, a few megabytes at a time to keep the lock short.
func (h *historyReader) readLog(ctx context.Context, step int64) error {
	if step != h.step {
		h.step = step
		h.read = 0
		h.logged.tasks = nil
	}
	for size := foldBytes; size >= foldBytes; {
		size = 0
		const statement = "SELECT seq, data FROM polls WHERE step=? AND seq>? ORDER BY seq"
		err := h.db.query(ctx, statement, []any{step, h.read}, func(rows *sql.Rows) error {
			return eachRow(rows, func(rows *sql.Rows) error {
				var data sql.RawBytes
				if size >= foldBytes {
					return errEnough
				}
				if err := rows.Scan(&h.read, &data); err != nil {
					return err
				}
				size += len(data)
				return h.tolerate(h.logged.add(data))
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (h *historyReader) readFolded(ctx context.Context, histories []record.History) error {
	ids := make([]any, len(histories))
	for i := range histories {
		ids[i] = histories[i].ID
	}
	folded := make(map[string][]byte, len(ids))
	statement := "SELECT task_id, data FROM histories WHERE task_id IN " + schema.Marks(len(ids))
	err := h.db.query(ctx, statement, ids, func(rows *sql.Rows) error {
		return eachRow(rows, func(rows *sql.Rows) error {
			var id string
			var data []byte
			err := rows.Scan(&id, &data)
			folded[id] = data
			return err
		})
	})
	if err != nil {
		return err
	}
	for i := range histories {
		h.scratch, err = blob.AppendSamples(h.scratch[:0], folded[histories[i].ID])
		if h.tolerate(err) != nil {
			return explain(h.db.path, err)
		}
		h.scratch = h.logged.after(h.scratch, histories[i].ID)
		histories[i].Samples = slices.Clone(schema.Thin(h.scratch, h.limit))
	}
	return nil
}

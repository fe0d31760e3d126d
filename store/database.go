package store

import (
	"context"
	"database/sql"
	"iter"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/acctd/acctd/internal/schema"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store/internal/blob"
)

const maxPageRows = 512

// database reads one node's file. It opens it at the first query.
type database struct {
	path   string
	db     *sql.DB
	source schema.Source
}

// newDatabase takes SQLite's mode, ro or rw, and the number of connections to keep between queries.
func newDatabase(path, mode string, idle, pageRows int) *database {
	d := &database{path: path, db: connect(path, "mode="+mode+"&_pragma=query_only(1)&_pragma=cache_size(-256)")}
	d.db.SetMaxOpenConns(4)
	d.db.SetMaxIdleConns(idle)
	d.source = schema.Source{Dialect: schema.SQLite, PageRows: pageRows, Query: d.query}
	return d
}

func (d *database) Close() error { return d.db.Close() }

// hotJournalTries bounds the wait for a journal that seems abandoned. It may be a commit in progress
// on a node whose locks this one cannot see.
const hotJournalTries = 400

func (d *database) query(ctx context.Context, statement string, args []any, read func(*sql.Rows) error) error {
	try := func() error {
		rows, err := d.db.QueryContext(ctx, statement, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		if err := read(rows); err != nil {
			return err
		}
		return rows.Err()
	}
	err := whileBusy(ctx, try)
	for tries := 0; code(err) == sqlite3.SQLITE_READONLY_ROLLBACK && tries < hotJournalTries && pause(ctx) == nil; tries++ {
		err = whileBusy(ctx, try)
	}
	return explain(d.path, err)
}

// get reads the one row of a query. If there is none, the targets keep their values.
func (d *database) get(ctx context.Context, statement string, args []any, targets ...any) error {
	return d.query(ctx, statement, args, func(rows *sql.Rows) error {
		return eachRow(rows, func(rows *sql.Rows) error { return rows.Scan(targets...) })
	})
}

func (d *database) findRuns(ctx context.Context, q record.Query, runs schema.Runs) error {
	return d.source.FindRuns(ctx, q, runs)
}

func (d *database) tasks(ctx context.Context, plan schema.Plan) iter.Seq2[record.Task, error] {
	return schema.Rows(ctx, d.source, schema.Tasks, plan)
}

func (d *database) steps(ctx context.Context, plan schema.Plan) iter.Seq2[record.Step, error] {
	return schema.Rows(ctx, d.source, schema.Steps, plan)
}

func (d *database) history(ctx context.Context, plan schema.Plan) iter.Seq2[record.History, error] {
	return func(yield func(record.History, error) bool) {
		h := historian{db: d}
		schema.Histories(ctx, d.source, plan, h.fill)(yield)
	}
}

// historian joins folded histories with the polls that are still in the log. It holds one step's polls.
type historian struct {
	db     *database
	step   int64
	read   int64 // the position up to which logged holds the step's polls
	logged series
	// lenient keeps what can be read of a damaged blob, where an error would hold up final records.
	lenient bool
}

func (h *historian) judge(damage error) error {
	if h.lenient {
		return nil
	}
	return damage
}

// fill adds the samples to histories, which should be in order of step.
func (h *historian) fill(ctx context.Context, histories []record.History) error {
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
func (h *historian) readLog(ctx context.Context, step int64) error {
	if step != h.step {
		h.step, h.read, h.logged.tasks = step, 0, nil
	}
	for size := foldBytes; size >= foldBytes; {
		size = 0
		err := h.db.query(ctx, "SELECT seq, data FROM polls WHERE step=? AND seq>? ORDER BY seq", []any{step, h.read}, func(rows *sql.Rows) error {
			return eachRow(rows, func(rows *sql.Rows) error {
				var data sql.RawBytes
				if size >= foldBytes {
					return errEnough
				}
				if err := rows.Scan(&h.read, &data); err != nil {
					return err
				}
				size += len(data)
				return h.judge(h.logged.add(data))
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (h *historian) readFolded(ctx context.Context, histories []record.History) error {
	ids := make([]any, len(histories))
	for i := range histories {
		ids[i] = histories[i].ID
	}
	folded := map[string][]record.Sample{}
	err := h.db.query(ctx, "SELECT task_id, data FROM histories WHERE task_id IN "+schema.Marks(len(ids)), ids, func(rows *sql.Rows) error {
		return eachRow(rows, func(rows *sql.Rows) (err error) {
			var id string
			var data sql.RawBytes
			if err := rows.Scan(&id, &data); err != nil {
				return err
			}
			folded[id], err = blob.AppendSamples(nil, data)
			return h.judge(err)
		})
	})
	for i := range histories {
		histories[i].Samples = h.logged.after(folded[histories[i].ID], histories[i].ID)
	}
	return err
}

package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"iter"
	"time"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

const pageRows = 512

// usageSince is the version of the schema that first has the table job_usage.
const usageSince = 5

// DB reads and prunes the records of all nodes. It implements [store.RankReader].
type DB struct {
	server *server
	db     *sql.DB
	source schema.Source
}

// Open connects to the database at a postgres:// or mysql:// URL. It never changes the schema: in a
// database that has not been migrated, the figures that came later are unknown.
func Open(ctx context.Context, url string) (*DB, error) {
	server, err := parse(url, "")
	if err != nil {
		return nil, err
	}
	return open(ctx, server)
}

// Open connects a reader with the sink's login.
func (s *Sink) Open(ctx context.Context) (*DB, error) { return open(ctx, s.server) }

// Handle exists for acctd's own commands. The type of its result is internal, and no release promises it.
func (db *DB) Handle() any {
	return schema.Handle{Source: db.source, DB: db.db, Explain: db.server.explain}
}

func open(ctx context.Context, server *server) (_ *DB, err error) {
	db := &DB{server: server}
	db.db, err = server.open()
	if err != nil {
		return nil, server.explain(err)
	}
	db.source = schema.Source{Dialect: server.dialect, PageRows: pageRows, Query: db.query}
	if err := db.readVersion(ctx); err != nil {
		_ = db.Close()
		return nil, server.explain(err)
	}
	return db, nil
}

func (db *DB) readVersion(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout) // a hung server still accepts connections
	defer cancel()
	conn, err := db.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	have, err := version(ctx, conn, len(migrations(db.server.dialect)))
	if err != nil {
		return err
	}
	if have == 0 {
		return errors.New("it has no acctd tables; check the URL, or make them with 'acctd migrate'")
	}
	// The columns decide what can be read, and not acctd_schema. On MariaDB users read through views,
	// which gain new columns only when the admin runs the script of roles again.
	readable, err := schema.VersionWith(func(table string) ([]string, error) { return columnsOf(ctx, conn, table) })
	db.source.Version = min(have, readable)
	return err
}

func columnsOf(ctx context.Context, conn *sql.Conn, table string) ([]string, error) {
	rows, err := conn.QueryContext(ctx, "SELECT * FROM "+table+" LIMIT 0")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	return rows.Columns()
}

// Close closes the connections.
func (db *DB) Close() error { return db.server.explain(db.db.Close()) }

func (db *DB) query(ctx context.Context, statement string, args []any, read func(*sql.Rows) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rows, err := db.db.QueryContext(ctx, db.server.dialect.Bind(statement), args...)
	if err != nil {
		return db.server.explain(err)
	}
	defer rows.Close()
	if err := read(rows); err != nil {
		cancel() // or Close would read all the rows that are left
		return db.server.explain(err)
	}
	return db.server.explain(rows.Err())
}

// Tasks implements [store.Reader].
func (db *DB) Tasks(ctx context.Context, q record.Query) iter.Seq2[record.Task, error] {
	return schema.Planned(ctx, q, db.source.Plan, func(plan schema.Plan) iter.Seq2[record.Task, error] {
		return schema.Rows(ctx, db.source, schema.Tasks, plan)
	})
}

// Steps implements [store.Reader].
func (db *DB) Steps(ctx context.Context, q record.Query) iter.Seq2[record.Step, error] {
	return schema.Planned(ctx, q, db.source.Plan, func(plan schema.Plan) iter.Seq2[record.Step, error] {
		return schema.Rows(ctx, db.source, schema.Steps, plan)
	})
}

// FoundRanks implements [store.RankReader].
func (db *DB) FoundRanks(ctx context.Context, q record.Query) iter.Seq2[record.Rank, error] {
	return schema.Planned(ctx, q, db.source.Plan, func(plan schema.Plan) iter.Seq2[record.Rank, error] {
		return schema.Rows(ctx, db.source, schema.Ranks, plan)
	})
}

// Programs implements [store.RankReader].
func (db *DB) Programs(ctx context.Context, q record.Query) iter.Seq2[record.Program, error] {
	return schema.Planned(ctx, q, db.source.Plan, func(plan schema.Plan) iter.Seq2[record.Program, error] {
		return schema.Rows(ctx, db.source, schema.Programs, plan)
	})
}

// History implements [store.Reader].
func (db *DB) History(ctx context.Context, q record.Query) iter.Seq2[record.History, error] {
	return schema.Planned(ctx, q, db.source.Plan, func(plan schema.Plan) iter.Seq2[record.History, error] {
		return schema.Histories(ctx, db.source, plan, db.fill)
	})
}

// Prune deletes the finished records that ended before an instant, and their histories. It works in
// small statements, so nodes go on writing, and after an interruption it can simply be run again.
func (db *DB) Prune(ctx context.Context, before time.Time) (pruned store.Pruned, err error) {
	// Without this note, a node whose newest record is deleted delivers all that it holds again. That is no
	// reason not to prune a database that is too old for the note, or as a user who may only delete.
	beforeMS := min(before.UnixMilli(), time.Now().UnixMilli())
	const note = "UPDATE acctd_schema SET pruned_before_ms=? WHERE COALESCE(pruned_before_ms,0)<?"
	_, _ = db.db.ExecContext(ctx, db.server.dialect.Bind(note), beforeMS, beforeMS)

	pruned.Tasks, err = db.prune(ctx, before, "tasks", "histories WHERE task_id")
	if err != nil {
		return pruned, err
	}
	pruned.Steps, err = db.prune(ctx, before, "steps")
	if err != nil || db.source.Version < schema.RanksSince {
		return pruned, err
	}
	if _, err := db.prune(ctx, before, "ranks", "rank_histories WHERE rank_id"); err != nil {
		return pruned, err
	}
	_, err = db.prune(ctx, before, "programs")
	return pruned, err
}

func (db *DB) prune(ctx context.Context, before time.Time, table string,
	dependents ...string) (count int64, err error) {
	d := db.server.dialect
	expired, args := d.Expired(record.At(before))
	if table == "steps" && db.source.Version >= usageSince {
		// The usage of a job is worked out from all its steps, for as long as it runs or more of them may come.
		expired += " AND NOT EXISTS (SELECT 1 FROM job_usage u WHERE u.job=steps.job AND u.cluster=steps.cluster AND u.run=steps.run" +
			" AND u.attempt=steps.attempt AND u.uid=steps.uid AND u.origin=steps.origin AND u.state='RUNNING')"
	}
	for {
		var ids []any
		err := db.query(ctx, "SELECT id FROM "+table+" WHERE "+expired+" LIMIT 1000", args, func(rows *sql.Rows) error {
			for rows.Next() {
				var id string
				if err := rows.Scan(&id); err != nil {
					return err
				}
				ids = append(ids, id)
			}
			return nil
		})
		if err != nil || len(ids) == 0 {
			return count, err
		}
		var deleted int64
		for _, from := range append(dependents, table+" WHERE id") {
			result, err := db.db.ExecContext(ctx, d.Bind("DELETE FROM "+from+" IN "+schema.Marks(len(ids))), ids...)
			if err == nil {
				deleted, err = result.RowsAffected()
			}
			if err != nil {
				return count, db.server.explain(err)
			}
		}
		count += deleted
		if deleted == 0 { // with row security, a DELETE that is not allowed succeeds and deletes nothing
			err := errors.New("this user may not delete records, or another prune is running")
			return count, db.server.explain(err)
		}
	}
}

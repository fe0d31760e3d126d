package store

import (
	"context"
	"database/sql"
	"iter"
	"sync/atomic"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

const maxPageRows = 512

// database reads one node's file. It opens it at the first query.
type database struct {
	path   string
	idle   int // how many connections to keep between queries
	pool   atomic.Pointer[sql.DB]
	source schema.Source
	// failed, if it is not nil, is told of each error of a query.
	failed func(error)
}

// newDatabase takes SQLite's mode, ro or rw, and the number of connections to keep between queries.
func newDatabase(path, mode string, idle, pageRows int) *database {
	d := &database{path: path, idle: idle}
	d.reconnect(mode)
	d.source = schema.Source{Dialect: schema.SQLite, PageRows: pageRows, Version: schema.Version(), Query: d.query}
	return d
}

// reconnect has later queries open the file that is at the path then.
func (d *database) reconnect(mode string) {
	pool := connect(d.path, "mode="+mode+"&_pragma=query_only(1)&_pragma=cache_size(-256)")
	pool.SetMaxOpenConns(4)
	pool.SetMaxIdleConns(d.idle)
	if old := d.pool.Swap(pool); old != nil {
		_ = old.Close()
	}
}

func (d *database) Close() error { return d.pool.Load().Close() }

// rollbackTries bounds the wait for a rollback journal that seems abandoned. It may belong to a commit
// in progress on a node whose locks this one cannot see.
const rollbackTries = 400

func (d *database) query(ctx context.Context, statement string, args []any, read func(*sql.Rows) error) error {
	var pool *sql.DB
	try := func() error {
		pool = d.pool.Load()
		rows, err := pool.QueryContext(ctx, statement, args...)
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
	for err != nil && pool != d.pool.Load() { // the error is of a file that has been replaced since
		err = whileBusy(ctx, try)
	}
	for range rollbackTries {
		if code(err) != sqlite3.SQLITE_READONLY_ROLLBACK || pause(ctx) != nil {
			break
		}
		err = whileBusy(ctx, try)
	}
	if err != nil && d.failed != nil {
		d.failed(err)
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

func (d *database) ranks(ctx context.Context, plan schema.Plan) iter.Seq2[record.Rank, error] {
	return schema.Rows(ctx, d.source, schema.Ranks, plan)
}

func (d *database) programs(ctx context.Context, plan schema.Plan) iter.Seq2[record.Program, error] {
	return schema.Rows(ctx, d.source, schema.Programs, plan)
}

func (d *database) history(ctx context.Context, plan schema.Plan) iter.Seq2[record.History, error] {
	return func(yield func(record.History, error) bool) {
		h := historyReader{db: d, limit: maxSamples}
		schema.Histories(ctx, d.source, plan, h.fill)(yield)
	}
}

package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

// Sink writes records to the database over one connection, which it holds only until Rest. It
// implements [sinks.Sink].
type Sink struct {
	server     *server
	migrations []migration
	db         *sql.DB
	conn       *sql.Conn
}

// NewSink returns the sink for a postgres:// or mysql:// URL, and does no I/O. A password that is not
// empty overrides the URL's.
func NewSink(url, password string) (*Sink, error) {
	server, err := parse(url, password)
	if err != nil {
		return nil, err
	}
	return &Sink{server: server, migrations: migrations(server.dialect)}, nil
}

// Takes implements [sinks.Sink].
func (*Sink) Takes() sinks.Content { return sinks.Records }

// Rest implements [sinks.Sink].
func (s *Sink) Rest() {
	if s.conn != nil {
		_ = s.conn.Close()
	}
	if s.db != nil {
		_ = s.db.Close()
	}
	s.db, s.conn = nil, nil
}

// connect checks the schema on each new connection, since it may have changed while this node was idle.
func (s *Sink) connect(ctx context.Context) (err error) {
	if s.conn != nil {
		return nil
	}
	s.db, err = s.server.open()
	if err == nil {
		s.conn, err = s.db.Conn(ctx)
	}
	if err == nil {
		err = migrate(ctx, s.conn, s.server.dialect, s.migrations)
	}
	if err != nil {
		s.Rest()
	}
	return err
}

// Write implements [sinks.Sink], in one transaction.
func (s *Sink) Write(ctx context.Context, batch sinks.Batch) (err error) {
	owners := make(map[string]*record.Outcome, len(batch.Tasks)+len(batch.Ranks))
	for i := range batch.Tasks {
		owners[batch.Tasks[i].ID] = &batch.Tasks[i].Outcome
	}
	for i := range batch.Ranks {
		owners[batch.Ranks[i].ID] = &batch.Ranks[i].Outcome
	}
	for _, histories := range [...]*[]record.History{&batch.Histories, &batch.RankHistories} {
		if *histories, err = s.completeHistories(ctx, *histories, owners); err != nil {
			return err
		}
	}
	return s.transact(ctx, batch, "COMMIT")
}

// Check implements [sinks.Sink]. It makes the tables if they are missing, then writes to each and
// rolls that back.
func (s *Sink) Check(ctx context.Context) error {
	const id = "acctd-check"
	err := s.transact(ctx, sinks.Batch{
		Tasks: []record.Task{{ID: id}}, Steps: []record.Step{{ID: id}}, Histories: []record.History{{ID: id}},
		Ranks: []record.Rank{{Task: record.Task{ID: id}}}, Programs: []record.Program{{ID: id}},
		RankHistories: []record.History{{ID: id}},
	}, "ROLLBACK")
	if errors.Is(err, sinks.ErrRejected) { // a constraint of the site's refused the rows, so the privileges are there
		return nil
	}
	return err
}

// Import writes many batches in one transaction, so that an error from them or from the server leaves nothing behind.
func (s *Sink) Import(ctx context.Context, batches iter.Seq2[sinks.Batch, error]) error {
	return s.inTransaction(ctx, "COMMIT", func() error {
		const markQuery = "SELECT COALESCE(MAX(rolled_up_ms),0) FROM acctd_schema"
		var mark int64
		if err := s.conn.QueryRowContext(ctx, markQuery).Scan(&mark); err != nil {
			return err
		}
		for batch, err := range batches {
			if err == nil {
				err = s.insertAll(ctx, batch)
			}
			if err != nil {
				return err
			}
		}
		// A roll-up of the usage may have passed the time at which these rows count as having arrived.
		return run(ctx, s.conn, fmt.Sprintf("UPDATE acctd_schema SET rolled_up_ms=%d WHERE rolled_up_ms>%[1]d", mark))
	})
}

func (s *Sink) transact(ctx context.Context, batch sinks.Batch, end string) error {
	return s.inTransaction(ctx, end, func() error { return s.insertAll(ctx, batch) })
}

// inTransaction spells out the transaction, because MariaDB's driver would wait for ever on a hung server
// in its own Commit and Rollback.
func (s *Sink) inTransaction(ctx context.Context, end string, work func() error) error {
	if err := s.connect(ctx); err != nil {
		return s.server.explain(err)
	}
	err := run(ctx, s.conn, "BEGIN")
	if err == nil {
		err = work()
	}
	if err == nil {
		err = run(ctx, s.conn, end)
	}
	if err != nil && (classify(err) != badData || run(ctx, s.conn, "ROLLBACK") != nil) {
		s.Rest()
	}
	return s.server.explainWrite(err)
}

func (s *Sink) insertAll(ctx context.Context, batch sinks.Batch) error {
	d := s.server.dialect
	tasks, steps, ranks, programs := schema.Tasks(), schema.Steps(), schema.Ranks(), schema.Programs()
	err := insert(ctx, s.conn, d, batch.Histories, historyRows, historiesOf(false).upsert, appendHistory)
	if err == nil {
		err = insert(ctx, s.conn, d, batch.RankHistories, historyRows, historiesOf(true).upsert, appendHistory)
	}
	if err == nil {
		err = insert(ctx, s.conn, d, batch.Ranks, recordRows, ranks.Upsert, ranks.AppendValues)
	}
	if err == nil {
		err = insert(ctx, s.conn, d, batch.Programs, recordRows, programs.Upsert, programs.AppendValues)
	}
	if err == nil {
		err = insert(ctx, s.conn, d, batch.Tasks, recordRows, tasks.Upsert, tasks.AppendValues)
	}
	if err == nil {
		err = insert(ctx, s.conn, d, batch.Steps, recordRows, steps.Upsert, steps.AppendValues)
	}
	return err
}

var errBadTime = errors.New("a time is outside the years 1 to 9999")

// The most rows in a statement. Histories are some 10 KB each, and MariaDB limits the size of a statement. PostgreSQL
// takes longer to plan one than to write dozens of rows.
const (
	recordRows   = 256
	historyRows  = 64
	postgresRows = 1024
)

func insert[T any](ctx context.Context, conn *sql.Conn, d schema.Dialect, rows []T, most int,
	upsert func(schema.Dialect, int) string, appendValues func([]any, schema.Dialect, *T) []any) error {
	if d == schema.PostgreSQL {
		most = postgresRows
	}
	var values []any
	for some := range slices.Chunk(rows, most) {
		values = appendValues(values[:0], d, &some[0])
		values = slices.Grow(values, len(values)*(len(some)-1))
		for i := 1; i < len(some); i++ {
			values = appendValues(values, d, &some[i])
		}
		if slices.ContainsFunc(values, isBadTime) {
			return errBadTime
		}
		statement := d.Bind(upsert(d, len(some)))
		if _, err := conn.ExecContext(ctx, statement, d.Arguments(values, len(some))...); err != nil {
			return err
		}
	}
	return nil
}

func isBadTime(arg any) bool {
	t, ok := arg.(time.Time)
	return ok && (t.Year() < 1 || t.Year() > 9999)
}

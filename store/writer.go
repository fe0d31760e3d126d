package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// writer is a process's one writing connection. Its statements take no context, because the driver
// starts a goroutine for each that does. Instead, the context is checked while waiting for a lock and
// between the statements of a long transaction.
type writer struct {
	path       string
	db         *sql.DB
	conn       *sql.Conn
	lock       chan struct{} // holds a token during a transaction; unlike a mutex, a context can end the wait
	statements map[string]*sql.Stmt
	durable    bool
	closed     bool
}

func journalMode(dir string) string {
	if isPrivate(dir) {
		return "wal"
	}
	return "truncate"
}

func openWriter(ctx context.Context, path, journalMode string) (*writer, error) {
	if err := create(ctx, path, journalMode); err != nil {
		return nil, err
	}
	// SQLite would open these read-only, and fail only when a job has run and is to be recorded.
	for _, p := range []string{filepath.Dir(path), path} {
		if err := unix.Faccessat(unix.AT_FDCWD, p, unix.W_OK, unix.AT_EACCESS); err != nil {
			return nil, &fs.PathError{Op: "write", Path: p, Err: err}
		}
	}
	w := &writer{
		path: path, lock: make(chan struct{}, 1), statements: map[string]*sql.Stmt{}, durable: true,
		db: connect(path,
			"mode=rw&_pragma=synchronous(FULL)&_pragma=cache_size(-1024)&_pragma=journal_size_limit(4194304)"),
	}
	err := whileBusy(ctx, func() (err error) {
		w.conn, err = w.db.Conn(ctx)
		return err
	})
	if err == nil {
		err = w.migrate(ctx, migrations())
	}
	if err == nil {
		err = w.setJournalMode(ctx, journalMode)
	}
	if err != nil {
		_ = w.close()
		return nil, err
	}
	return w, nil
}

// setJournalMode changes something only if the directory has been moved or exported since the last
// open. That needs the database to itself, so a busy one keeps its mode until a later open.
func (w *writer) setJournalMode(ctx context.Context, mode string) error {
	if _, err := w.conn.ExecContext(ctx, "PRAGMA journal_mode="+mode); !isBusy(err) {
		return err
	}
	return nil
}

func (w *writer) close() error {
	w.lock <- struct{}{}
	defer func() { <-w.lock }()
	if w.closed {
		return nil
	}
	w.closed = true
	for _, statement := range w.statements {
		_ = statement.Close()
	}
	if w.conn != nil {
		_ = w.conn.Close()
	}
	return explain(w.path, w.db.Close())
}

// whileBusy repeats try for as long as another connection is in its way.
func whileBusy(ctx context.Context, try func() error) error {
	for {
		if err := try(); !isBusy(err) {
			return err
		}
		if err := pause(ctx); err != nil {
			return fmt.Errorf("another process keeps it busy: %w", err)
		}
	}
}

// write runs change in a transaction. A durable one survives a power cut once write returns; any
// other survives the death of the process.
func (w *writer) write(ctx context.Context, durable bool, change func() error) error {
	return explain(w.path, w.transact(ctx, durable, change))
}

func (w *writer) transact(ctx context.Context, durable bool, change func() error) error {
	select {
	case w.lock <- struct{}{}:
		defer func() { <-w.lock }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if w.closed {
		return fs.ErrClosed
	}
	if durable != w.durable {
		// Not through a prepared statement: this pragma acts when it is compiled.
		pragma := "PRAGMA synchronous=NORMAL"
		if durable {
			pragma = "PRAGMA synchronous=FULL"
		}
		if _, err := w.conn.ExecContext(context.Background(), pragma); err != nil {
			return err
		}
		w.durable = durable
	}
	if err := whileBusy(ctx, func() error { return w.exec("BEGIN IMMEDIATE") }); err != nil {
		return err
	}
	committed := false
	defer func() {
		if !committed {
			_ = w.exec("ROLLBACK") // after some faults SQLite has done so itself
		}
	}()
	if err := change(); err != nil {
		return err
	}
	err := whileBusy(ctx, func() error { return w.exec("COMMIT") })
	committed = err == nil
	return err
}

// prepare returns a statement, which is compiled once for the life of the connection.
func (w *writer) prepare(text string) (*sql.Stmt, error) {
	if statement := w.statements[text]; statement != nil {
		return statement, nil
	}
	statement, err := w.conn.PrepareContext(context.Background(), text)
	if err == nil {
		w.statements[strings.Clone(text)] = statement
	}
	return statement, err
}

func (w *writer) exec(text string, args ...any) error {
	_, err := w.count(text, args...)
	return err
}

// count runs a statement and returns the number of rows that it changed.
func (w *writer) count(text string, args ...any) (int64, error) {
	statement, err := w.prepare(text)
	if err != nil {
		return 0, err
	}
	result, err := statement.Exec(args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// errEnough ends a walk over rows early.
var errEnough = errors.New("enough rows")

// each calls visit for every row of a query, or until it returns errEnough.
func (w *writer) each(text string, args []any, visit func(*sql.Rows) error) error {
	statement, err := w.prepare(text)
	if err != nil {
		return err
	}
	rows, err := statement.Query(args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	if err := eachRow(rows, visit); err != nil {
		return err
	}
	return rows.Err()
}

func eachRow(rows *sql.Rows, visit func(*sql.Rows) error) error {
	for rows.Next() {
		if err := visit(rows); errors.Is(err, errEnough) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

// get reads the one row of a query. If there is none, the targets keep their values.
func (w *writer) get(text string, args []any, targets ...any) error {
	return w.each(text, args, func(rows *sql.Rows) error { return rows.Scan(targets...) })
}

package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// connection is one connection to one database file. It serves one goroutine at a time.
//
// Its statements take no context, because the driver starts a goroutine for each that does. Instead, the
// context is checked while waiting for a lock and between the statements of a long transaction.
type connection struct {
	db         *sql.DB
	conn       *sql.Conn
	statements map[string]*sql.Stmt
	durable    bool
	// file tells whether the database has been deleted or moved. It is opened with O_PATH, because
	// closing any other kind of descriptor would drop the locks that SQLite holds on the file.
	file *os.File
}

// openConnection connects to an existing database file, and reads nothing of it.
func openConnection(ctx context.Context, path, options string) (*connection, error) {
	file, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	c := &connection{db: connect(path, options), statements: map[string]*sql.Stmt{}, durable: true, file: file}
	err = whileBusy(ctx, func() (err error) {
		c.conn, err = c.db.Conn(ctx)
		return err
	})
	if err != nil {
		_ = c.close()
		return nil, err
	}
	return c, nil
}

// openToWrite makes the database if there is none, connects to it, and brings it up to date.
func openToWrite(ctx context.Context, path, journalMode string) (*connection, error) {
	if err := create(ctx, path, journalMode); err != nil {
		return nil, err
	}
	// SQLite would open these read-only, and fail only when a job has run and is to be recorded.
	for _, p := range []string{filepath.Dir(path), path} {
		if err := unix.Faccessat(unix.AT_FDCWD, p, unix.W_OK, unix.AT_EACCESS); err != nil {
			return nil, &fs.PathError{Op: "write", Path: p, Err: err}
		}
	}
	const options = "mode=rw&_pragma=synchronous(FULL)&_pragma=cache_size(-1024)&_pragma=journal_size_limit(4194304)"
	c, err := openConnection(ctx, path, options)
	if err != nil {
		return nil, err
	}
	err = c.migrate(ctx, migrations())
	if err == nil {
		err = c.setJournalMode(ctx, journalMode)
	}
	if err != nil {
		_ = c.close()
		return nil, err
	}
	return c, nil
}

// setJournalMode changes something only if the directory has been moved or exported since the last
// open. That needs the database to itself, so a busy one keeps its mode until a later open.
func (c *connection) setJournalMode(ctx context.Context, mode string) error {
	if _, err := c.conn.ExecContext(ctx, "PRAGMA journal_mode="+mode); !isBusy(err) {
		return err
	}
	return nil
}

func (c *connection) close() error {
	for _, statement := range c.statements {
		_ = statement.Close()
	}
	if c.conn != nil {
		_ = c.conn.Close()
	}
	defer c.file.Close()
	return c.db.Close()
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

// transact runs change in a transaction. A durable one survives a power cut once transact returns; any
// other survives the death of the process.
func (c *connection) transact(ctx context.Context, durable bool, change func() error) error {
	if durable != c.durable {
		// Not through a prepared statement: this pragma acts when it is compiled.
		pragma := "PRAGMA synchronous=NORMAL"
		if durable {
			pragma = "PRAGMA synchronous=FULL"
		}
		if _, err := c.conn.ExecContext(context.Background(), pragma); err != nil {
			return err
		}
		c.durable = durable
	}
	if err := whileBusy(ctx, func() error { return c.exec("BEGIN IMMEDIATE") }); err != nil {
		return err
	}
	committed := false
	defer func() {
		if !committed {
			_ = c.exec("ROLLBACK") // after some faults SQLite has done so itself
		}
	}()
	if err := change(); err != nil {
		return err
	}
	err := whileBusy(ctx, func() error { return c.exec("COMMIT") })
	committed = err == nil
	return err
}

// prepare returns a statement, which is compiled once for the life of the connection.
func (c *connection) prepare(text string) (*sql.Stmt, error) {
	if statement := c.statements[text]; statement != nil {
		return statement, nil
	}
	statement, err := c.conn.PrepareContext(context.Background(), text)
	if err == nil {
		c.statements[strings.Clone(text)] = statement
	}
	return statement, err
}

func (c *connection) exec(text string, args ...any) error {
	_, err := c.count(text, args...)
	return err
}

// count runs a statement and returns the number of rows that it changed.
func (c *connection) count(text string, args ...any) (int64, error) {
	statement, err := c.prepare(text)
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
func (c *connection) each(text string, args []any, visit func(*sql.Rows) error) error {
	statement, err := c.prepare(text)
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
func (c *connection) get(text string, args []any, targets ...any) error {
	return c.each(text, args, func(rows *sql.Rows) error { return rows.Scan(targets...) })
}

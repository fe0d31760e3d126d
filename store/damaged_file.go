package store

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"os"
)

// openDamaged opens a damaged database for reading. The caller ends the use with discard.
//
// SQLite reads nothing of a file whose first page or list of tables is damaged, or that is shorter than its
// header says. A copy of such a file gets a new first page, and the list of tables from the sound
// database. That works because each table starts on the same page in all stores.
func openDamaged(ctx context.Context, path string, sound *connection) (_ *connection, discard func(), err error) {
	old, err := openConnection(ctx, path, "mode=ro")
	if err == nil {
		var tables int
		err = old.get("SELECT COUNT(*) FROM sqlite_schema WHERE name IN ('tasks','polls')", nil, &tables)
		if err == nil && tables == 2 {
			return old, func() { _ = old.close() }, nil
		}
		_ = old.close()
	}
	if err != nil && !isDamage(err) {
		return nil, nil, err
	}
	mended := path + ".mended"
	err = copyWithNewFirstPage(ctx, path, mended)
	if err == nil {
		old, err = openWithTablesOf(ctx, mended, sound)
	}
	if err != nil {
		_ = os.Remove(mended)
		return nil, nil, err
	}
	return old, func() {
		_ = old.close()
		_ = os.Remove(mended)
	}, nil
}

// scratchOptions are for a file that need not survive a crash.
const scratchOptions = "mode=rw&_pragma=journal_mode(OFF)&_pragma=synchronous(OFF)"

// copyWithNewFirstPage copies a database, but with the first page of an empty one.
// See https://sqlite.org/fileformat.html#the_database_header.
func copyWithNewFirstPage(ctx context.Context, from, to string) error {
	if err := os.WriteFile(to, nil, 0o600); err != nil {
		return err
	}
	empty := connect(to, scratchOptions)
	_, err := empty.ExecContext(ctx, "PRAGMA user_version=1") // any write makes the page
	if err := errors.Join(err, empty.Close()); err != nil {
		return err
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer target.Close()
	pageBytes, err := target.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if _, err := source.Seek(pageBytes, io.SeekStart); err != nil {
		return err
	}
	if _, err := io.Copy(target, source); err != nil {
		return err
	}
	// With zero as the count of pages, SQLite takes it from the size of the file.
	const pageCountOffset = 28
	_, err = target.WriteAt(make([]byte, 4), pageCountOffset)
	return err
}

// openWithTablesOf lists the tables and indexes of sound in the database at path, which lists none.
func openWithTablesOf(ctx context.Context, path string, sound *connection) (*connection, error) {
	c, err := openConnection(ctx, path, scratchOptions+"&_pragma=writable_schema(ON)")
	if err != nil {
		return nil, err
	}
	const list = "SELECT type, name, tbl_name, rootpage, sql FROM sqlite_schema WHERE rootpage>0 ORDER BY rowid"
	err = sound.each(list, nil, func(rows *sql.Rows) error {
		var kind, name, table string
		var page int64
		var statement sql.NullString
		if err := rows.Scan(&kind, &name, &table, &page, &statement); err != nil {
			return err
		}
		return c.exec("INSERT INTO sqlite_schema VALUES (?,?,?,?,?)", kind, name, table, page, statement)
	})
	if err := errors.Join(err, c.close()); err != nil {
		return nil, err
	}
	// With a writable schema, SQLite passes over a table that would start past the end of the file.
	return openConnection(ctx, path, "mode=ro&_pragma=writable_schema(ON)")
}

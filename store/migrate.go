package store

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/acctd/acctd/internal/base/schema"
)

// applicationID marks a database as ours. It spells "acct".
const applicationID = 0x61636374

//go:embed local_v1.sql
var localV1 string

// migrations returns the statements that lead to each version. A database's user_version counts
// those that it has had. Never change one that was released.
func migrations() [][]string {
	return [][]string{
		slices.Concat(schema.SQLite.RecordsV1(), schema.SQLite.Statements(localV1)),
	}
}

const versionQuery = "SELECT application_id, user_version FROM pragma_application_id, pragma_user_version"

func checkVersion(id, version, known int) error {
	if id != applicationID || version < 1 {
		return errNotOurs
	}
	if version > known {
		return fmt.Errorf("a newer acctd wrote it (schema version %d, and this one knows %d); upgrade acctd", version, known)
	}
	return nil
}

// migrate brings the database up to date, all or nothing. It takes no lock if there is nothing to do.
func (w *writer) migrate(ctx context.Context, all [][]string) error {
	var id, version int
	read := func() error {
		if err := w.conn.QueryRowContext(context.WithoutCancel(ctx), versionQuery).Scan(&id, &version); err != nil {
			return err
		}
		return checkVersion(id, version, len(all))
	}
	if err := whileBusy(ctx, read); err != nil || version == len(all) {
		return err
	}
	return w.transact(ctx, true, func() error {
		if err := read(); err != nil { // another process may have been faster
			return err
		}
		_, err := w.conn.ExecContext(ctx, script(all, version))
		return err
	})
}

func script(all [][]string, from int) string {
	return strings.Join(slices.Concat(all[from:]...), ";") + fmt.Sprintf(";PRAGMA user_version=%d", len(all))
}

// create makes the database unless it exists. It appears whole, by a rename, so nobody ever opens
// half of one, and a file without a schema can only be a damaged one.
func create(ctx context.Context, path, journalMode string) error {
	var lock *os.File
	for {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if lock != nil {
			return build(ctx, path, journalMode)
		}
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if err == nil {
			lock, err = tryLock(filepath.Join(filepath.Dir(path), "create.lock"))
		}
		if lock != nil {
			defer unlock(lock)
		} else if err == nil {
			err = pause(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func build(ctx context.Context, path, journalMode string) error {
	dir, draft := filepath.Dir(path), path+".new"
	defer func() { _ = os.Remove(draft) }()
	// SQLite gives its side files the mode of this one.
	if err := os.WriteFile(draft, nil, 0o600); err != nil {
		return err
	}
	db := connect(draft, "mode=rw&_pragma=journal_mode(OFF)&_pragma=synchronous(OFF)")
	_, err := db.ExecContext(ctx, fmt.Sprintf("PRAGMA auto_vacuum=INCREMENTAL;BEGIN;PRAGMA application_id=%d;%s;COMMIT;PRAGMA journal_mode=%s",
		applicationID, script(migrations(), 0), journalMode))
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	if err := syncPath(draft); err != nil {
		return err
	}
	// The log of a database that was moved away must not be replayed into this one, nor be lost.
	for _, side := range []string{"-wal", "-shm", "-journal"} {
		if err := os.Rename(path+side, path+side+".old"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	_ = syncPath(filepath.Dir(dir)) // the parent need not be readable
	return syncPath(dir)
}

// connect returns a handle that opens the file when it is first used.
func connect(path, options string) *sql.DB {
	escaped := strings.NewReplacer("%", "%25", "?", "%3f", "#", "%23").Replace(path)
	db, _ := sql.Open("sqlite", "file:"+escaped+"?_pragma=busy_timeout(100)&"+options) // fails only for an unknown driver
	return db
}

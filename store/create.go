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

	"github.com/acctd/acctd/internal/base/filelock"
)

// createLockName is the file that is locked while the database is made or set aside.
const createLockName = "create.lock"

// sideSuffixes returns what follows a database's name in those of SQLite's side files.
func sideSuffixes() []string { return []string{"-wal", "-shm", "-journal"} }

// create makes the database unless it exists. It appears whole, by a rename, so nobody ever opens
// half of one, and a file without a schema can only be a damaged one.
func create(ctx context.Context, path, journalMode string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	lock, err := awaitLock(ctx, filepath.Join(filepath.Dir(path), createLockName))
	if err != nil {
		return err
	}
	defer func() { _ = filelock.Close(lock) }()
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) { // another process may have been faster
		return err
	}
	return build(ctx, path, journalMode)
}

func build(ctx context.Context, path, journalMode string) error {
	dir, draft := filepath.Dir(path), path+".new"
	defer func() { _ = os.Remove(draft) }()
	// SQLite gives its side files the mode of this one.
	if err := os.WriteFile(draft, nil, 0o600); err != nil {
		return err
	}
	db := connect(draft, scratchOptions)
	_, err := db.ExecContext(ctx, fmt.Sprintf(
		"PRAGMA auto_vacuum=INCREMENTAL;BEGIN;PRAGMA application_id=%d;%s;COMMIT;PRAGMA journal_mode=%s",
		applicationID, script(migrations(), 0), journalMode))
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	if err := syncPath(draft); err != nil {
		return err
	}
	// If an earlier database was moved away, its side files may still be here. SQLite would replay them
	// into the new one, so they are set aside.
	for _, side := range sideSuffixes() {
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
	// This fails only for a driver that is not linked in.
	db, _ := sql.Open("sqlite", "file:"+escaped+"?_pragma=busy_timeout(100)&"+options)
	return db
}

package store

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/acctd/acctd/store/internal/blob"
)

var errNotOurs = errors.New("it is empty or was not made by acctd")

// code returns SQLite's extended result code, or 0. Its low byte is the primary code.
func code(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code()
	}
	return 0
}

func isBusy(err error) bool {
	return code(err)&0xff == sqlite3.SQLITE_BUSY || code(err)&0xff == sqlite3.SQLITE_PROTOCOL
}

// errBadRow is wrapped by the error for a row that SQLite can read, and that acctd cannot have written.
var errBadRow = errors.New("a row makes no sense")

// isDamage reports whether err says that the database file itself is damaged.
func isDamage(err error) bool {
	primary := code(err) & 0xff
	return primary == sqlite3.SQLITE_CORRUPT || primary == sqlite3.SQLITE_NOTADB ||
		errors.Is(err, errNotOurs) || errors.Is(err, errBadRow)
}

// explain says what went wrong with the database at path, and what to do about it.
func explain(path string, err error) error {
	if err == nil {
		return nil
	}
	dir, primary := filepath.Dir(path), code(err)&0xff
	fileFault := primary == sqlite3.SQLITE_IOERR || primary == sqlite3.SQLITE_CANTOPEN
	switch {
	case isDamage(err):
		return fmt.Errorf("the database %s is damaged (%w); the next job or 'acctd flush' on its node repairs it",
			path, err)
	case errors.Is(err, blob.ErrDamaged):
		return fmt.Errorf("a history in %s is damaged (%w); the records are not affected", path, err)
	case primary == sqlite3.SQLITE_FULL, errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT),
		fileFault && isFull(dir):
		return fmt.Errorf("the state directory %s is full: %w; free some space there or use another --state-dir",
			dir, unix.ENOSPC)
	case code(err) == sqlite3.SQLITE_READONLY_ROLLBACK:
		return fmt.Errorf("the database %s holds a commit that was cut short; run 'acctd flush' on its node", path)
	case code(err) == sqlite3.SQLITE_IOERR_LOCK, code(err) == sqlite3.SQLITE_IOERR_RDLOCK,
		errors.Is(err, unix.ENOLCK), errors.Is(err, unix.ENOSYS):
		return fmt.Errorf("the file system of %s has no working locks (%w); "+
			"mount it with flock or use another --state-dir", dir, err)
	case primary == sqlite3.SQLITE_READONLY, errors.Is(err, unix.EROFS), errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("the state directory %s is read-only or not yours (%w); use another --state-dir", dir, err)
	case code(err) == sqlite3.SQLITE_IOERR_WRITE, code(err) == sqlite3.SQLITE_IOERR_SHMSIZE:
		// SQLite reports a quota or a file size limit as it does a failing disk.
		return fmt.Errorf("cannot write to %s (%w); check the disk and your quota", path, err)
	default:
		return fmt.Errorf("store %s: %w", path, err)
	}
}

// isFull reports whether a file system has no inode left, or too little space for SQLite's side files.
func isFull(dir string) bool {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil {
		return false
	}
	return stat.Blocks > 0 && stat.Bavail*uint64(stat.Bsize) < 64<<10 || stat.Files > 0 && stat.Ffree == 0
}

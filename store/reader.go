package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/acctd/acctd/record"
)

// Reader streams records in the order of their Compare methods. A stream ends at its first error.
// Streams may be nested. They are not snapshots, but no record comes twice.
type Reader interface {
	Tasks(context.Context, record.Query) iter.Seq2[record.Task, error]
	Steps(context.Context, record.Query) iter.Seq2[record.Step, error]
	// History streams the thinned histories of the selected tasks that have any, in the tasks' order.
	History(context.Context, record.Query) iter.Seq2[record.History, error]
	Close() error
}

const (
	// maxKeptOpen is the most stores that stay open between pages. More are reopened for each.
	maxKeptOpen = 32
	// maxBufferedRows is shared by the pages of all stores.
	maxBufferedRows = 16384
)

// OpenAll reads the stores of all nodes in a state directory as one. It creates and changes
// nothing, and a missing directory is an empty one. In a store that an older release wrote, the figures
// that came later are unknown. A store that cannot be read is an error; see [OpenReadable].
func OpenAll(ctx context.Context, dir string) (Reader, error) {
	nodes, err := nodesIn(dir)
	if err != nil {
		return nil, err
	}
	var all merged
	for _, node := range nodes {
		db, err := node.open(ctx, len(nodes))
		if err != nil {
			_ = all.Close()
			return nil, err
		}
		all = append(all, db)
	}
	return all, nil
}

// nodeStore is the store of one node in a state directory.
type nodeStore struct {
	name string
	path string
	err  error // why the node's directory could not be searched, if so
}

func nodesIn(dir string) ([]nodeStore, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the state directory: %w", err)
	}
	var nodes []nodeStore
	for _, entry := range entries {
		if entry.Name() == "lost+found" {
			continue
		}
		path := filepath.Join(dir, entry.Name(), fileName)
		_, err := os.Stat(path)
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR) {
			nodes = append(nodes, nodeStore{name: entry.Name(), path: path, err: err})
		}
	}
	return nodes, nil
}

// open opens the store as one of so many, which share the limits on open files and buffered rows.
func (n nodeStore) open(ctx context.Context, stores int) (*database, error) {
	if n.err != nil {
		return nil, fmt.Errorf("cannot read the state directory: %w", n.err)
	}
	idle := 1
	if stores > maxKeptOpen {
		idle = 0
	}
	return openToRead(ctx, n.path, idle, min(max(maxBufferedRows/stores, 8), maxPageRows))
}

func openToRead(ctx context.Context, path string, idle, pageRows int) (*database, error) {
	if err := unix.Faccessat(unix.AT_FDCWD, path, unix.R_OK, unix.AT_EACCESS); err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", path, err)
	}
	mode, err := readingMode(path, isLocal(filepath.Dir(path)))
	if err != nil {
		return nil, err
	}
	for {
		db := newDatabase(path, mode, idle, pageRows)
		err := db.readVersion(ctx)
		if err == nil {
			return db, nil
		}
		_ = db.Close()
		// On a snapshot or a full disk, SQLite cannot make its side files. If none of them holds anything,
		// the main file can be read without them.
		primary := code(err) & 0xff
		noRoom := primary == sqlite3.SQLITE_CANTOPEN || primary == sqlite3.SQLITE_READONLY ||
			errors.Is(err, unix.ENOSPC)
		if !noRoom || mode == unlocked || hasContent(path+"-wal") || hasContent(path+"-journal") {
			return nil, err
		}
		mode = unlocked
	}
}

// readVersion has the queries follow the file's version, since a reader must not migrate the store of
// another node, whose acctd may be older.
func (d *database) readVersion(ctx context.Context) error {
	var id int
	if err := d.get(ctx, versionQuery, nil, &id, &d.source.Version); err != nil {
		return err
	}
	return explain(d.path, checkVersion(id, d.source.Version, len(migrations())))
}

// unlocked is the mode that reads the main file alone.
const unlocked = "ro&immutable=1"

// abandonedAfter is the age at which a rollback journal can only be that of a node that died in a commit.
const abandonedAfter = 10 * time.Minute

// readingMode returns SQLite's mode for a reader. It looks only at the side files, because closing any
// descriptor of the database would drop the POSIX locks that this process may hold on it.
func readingMode(path string, local bool) (string, error) {
	journal, err := os.Stat(path + "-journal")
	switch {
	case local: // so that SQLite clears up after a crash, and removes its side files again
		return "rw", nil
	case hasContent(path + "-wal"):
		return "", fmt.Errorf("%s has a write-ahead log, which only its own node can read; "+
			"list the directory in that node's /etc/exports, and restart acctd there", path)
	case err != nil: // it is at rest, and may be in WAL mode, whose shared memory must not cross a network
		return unlocked, nil
	case journal.Size() > 0 && time.Since(journal.ModTime()) > abandonedAfter:
		return "rw", nil
	default: // where locks do not reach other nodes, rw would roll back a commit in progress
		return "ro", nil
	}
}

func hasContent(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 0
}

// Package store keeps a node's records and samples in SQLite, and reads those of many nodes as one.
//
// Any number of processes on a node may share its store. Other nodes only read it.
//
// The supported core is reading: [OpenAll], [Reader], [Merge], [Jobs] and [DefaultDir]; and [Open], to
// have a [Store] for a gatherer or a delivery. [Feed], [Changes], [Receipt] and [Store.Commit] are how
// acctd's own packages gather and sinks talk to the store. They keep working, but other programs have
// little use for them.
package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"

	"github.com/acctd/acctd/internal/base/broadcast"
	"github.com/acctd/acctd/record"
)

const fileName = "acctd.db"

// DefaultDir returns the state directory to use when none is given: /var/lib/acctd for root, and
// acctd in the XDG state home for others.
func DefaultDir() (string, error) {
	if os.Geteuid() == 0 {
		return "/var/lib/acctd", nil
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "acctd"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no state directory: %w; give one with --state-dir", err)
	}
	return filepath.Join(home, ".local", "state", "acctd"), nil
}

// Store is one node's database. It is a [Reader], and safe for concurrent use.
type Store struct {
	dir string
	db  *database // for reading
	w   *writer

	// The writer's lock guards these.
	backlogLimit int64
	nextFoldMS   int64

	changed broadcast.Change
}

// Open opens the store of a node in the state directory dir, and makes it if there is none. Only
// its owner can read it. Open waits for other processes only to create or migrate the database.
func Open(ctx context.Context, dir, node string) (*Store, error) {
	if err := record.CheckID("node name", node); err != nil {
		return nil, err
	}
	if node == "." {
		return nil, errors.New(`node name "." cannot name a directory`)
	}
	dir, err := filepath.Abs(filepath.Join(dir, node))
	if err != nil {
		return nil, err
	}
	return open(ctx, dir, journalMode(dir))
}

func open(ctx context.Context, dir, journalMode string) (*Store, error) {
	path := filepath.Join(dir, fileName)
	w, err := openWriter(ctx, path, journalMode)
	if err != nil {
		return nil, explain(path, err)
	}
	db := newDatabase(path, "rw", 1, maxPageRows)
	return &Store{dir: dir, db: db, w: w, backlogLimit: defaultBacklogBytes}, nil
}

// Dir returns the node's own directory, where callers may keep files of theirs.
func (s *Store) Dir() string { return s.dir }

// Tasks implements [Reader].
func (s *Store) Tasks(ctx context.Context, q record.Query) iter.Seq2[record.Task, error] {
	return merged{s.db}.Tasks(ctx, q)
}

// Steps implements [Reader].
func (s *Store) Steps(ctx context.Context, q record.Query) iter.Seq2[record.Step, error] {
	return merged{s.db}.Steps(ctx, q)
}

// History implements [Reader].
func (s *Store) History(ctx context.Context, q record.Query) iter.Seq2[record.History, error] {
	return merged{s.db}.History(ctx, q)
}

// Close closes the store, once a commit in progress has ended.
func (s *Store) Close() error { return errors.Join(s.db.Close(), s.w.close()) }

// Changed returns a channel that is closed at the next commit or import through this Store. Take it
// before reading, so as to miss nothing. Other processes' commits do not close it.
func (s *Store) Changed() <-chan struct{} { return s.changed.Next() }

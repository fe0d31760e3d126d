// Package store keeps a node's records and samples in SQLite, and reads those of many nodes as one.
//
// Any number of processes on a node may share its store. Other nodes only read it.
//
// The supported core is reading: [OpenAll], [Reader], [Merge], [Jobs], [Ranks], [Programs] and
// [DefaultDir]; and [Open], to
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
	"sync/atomic"

	"github.com/acctd/acctd/internal/base/broadcast"
	"github.com/acctd/acctd/internal/base/statedir"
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

// Store is one node's database. It is a [RankReader], and safe for concurrent use.
type Store struct {
	dir    string
	db     *database // for reading
	w      *writer
	losses *lossLedger
	feeds  ownFeeds

	backlogLimit atomic.Int64
	nextFoldMS   int64 // the writer's lock guards it
	// readsUnlocked is set while a full disk leaves only the reading of the main file.
	readsUnlocked atomic.Bool

	changed broadcast.Change
}

// Open opens the store of a node in the state directory dir, and makes it if there is none. Only
// its owner can read it. Open waits for other processes only to create or migrate the database.
// A damaged database is set aside and replaced; see [Store.Repair] and [Store.Losses].
func Open(ctx context.Context, dir, node string) (*Store, error) {
	s, err := New(dir, node)
	if err != nil {
		return nil, err
	}
	if err := s.Repair(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// New is [Open] for a caller that must go on even if the disk is full. It opens nothing. Each write, and
// [Store.Repair], tries to.
func New(dir, node string) (*Store, error) {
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
	return newIn(dir, journalMode(dir)), nil
}

func newIn(dir, journalMode string) *Store {
	path := filepath.Join(dir, fileName)
	s := &Store{dir: dir, db: newDatabase(path, "rw", 1, maxPageRows), losses: newLossLedger(dir)}
	s.w = &writer{
		path: path, journalMode: journalMode, losses: s.losses, connected: s.followWriter,
		lock: make(chan struct{}, 1),
	}
	s.db.failed = func(err error) {
		if !s.readsUnlocked.Load() { // without locks, another process's commit looks like damage
			s.w.noteDamage(err)
		}
	}
	s.backlogLimit.Store(defaultBacklogBytes)
	return s
}

// followWriter has the readers use the file that the writer has just tried to connect to.
func (s *Store) followWriter(err error) {
	// On a full disk SQLite cannot make its side files. If they hold nothing, the main file has all.
	path := s.w.path
	mainFileOnly := statedir.IsFull(explain(path, err)) && !hasContent(path+"-wal") && !hasContent(path+"-journal")
	s.readsUnlocked.Store(mainFileOnly)
	if mainFileOnly {
		s.db.reconnect(unlocked)
	} else {
		s.db.reconnect("rw")
	}
	if err == nil {
		_ = s.feeds.registerAll(s.dir) // nothing is pruned or folded until this has succeeded
		s.changed.Announce()
	}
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

// FoundRanks implements [RankReader].
func (s *Store) FoundRanks(ctx context.Context, q record.Query) iter.Seq2[record.Rank, error] {
	return merged{s.db}.FoundRanks(ctx, q)
}

// Programs implements [RankReader].
func (s *Store) Programs(ctx context.Context, q record.Query) iter.Seq2[record.Program, error] {
	return merged{s.db}.Programs(ctx, q)
}

// History implements [Reader].
func (s *Store) History(ctx context.Context, q record.Query) iter.Seq2[record.History, error] {
	return merged{s.db}.History(ctx, q)
}

// Close closes the store, once a commit in progress has ended.
func (s *Store) Close() error {
	defer s.losses.save()
	// The readers go first, so that the writer is the last connection and folds the write-ahead log in.
	// They are closed again, since a last repair would give them new connections.
	_ = s.db.Close()
	return errors.Join(s.w.close(), s.db.Close())
}

// Changed returns a channel that is closed at the next commit or import through this Store. Take it
// before reading, so as to miss nothing. Other processes' commits do not close it.
func (s *Store) Changed() <-chan struct{} { return s.changed.Next() }

package store

import (
	"context"
	"errors"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/internal/base/statedir"
)

// writer is a process's one writing connection to a store. It connects when it is first used, and again
// when the file has been damaged, deleted or replaced; repair.go has that part.
type writer struct {
	path        string
	journalMode string
	losses      *lossLedger
	// connected is called after each try to connect, with its error.
	connected func(error)

	// generation counts the files that the writer has had. A position means something only within one.
	generation atomic.Int64
	// damage holds the error with which a read or a write found the present file damaged.
	damage atomic.Pointer[error]

	lock        chan struct{} // holds a token while the fields below are used; a context can end the wait for it
	*connection               // nil while there is none
	onCommit    []func()
	unsalvaged  salvageQueue
	leftFile    bool // it had a file, and has yet to connect to the next
	closed      bool
}

func journalMode(dir string) string {
	if isPrivate(dir) {
		return "wal"
	}
	return "truncate"
}

// errReplaced says that a transaction went to a file that is no longer the store.
var errReplaced = errors.New("the database was replaced during the commit")

// write runs change in a transaction of a sound file; see [connection.transact].
func (w *writer) write(ctx context.Context, durable bool, change func() error) error {
	return w.locked(ctx, func() error {
		if err := w.repair(ctx); err != nil {
			return err
		}
		w.onCommit = nil
		err := w.transact(ctx, durable, change)
		w.noteDamage(err)
		if err == nil {
			for _, do := range w.onCommit {
				do()
			}
		}
		if err == nil && !statedir.IsAt(w.file, w.path) {
			return errReplaced
		}
		return err
	})
}

// afterCommit has do called once the transaction in progress is committed, and not if it is undone.
func (w *writer) afterCommit(do func()) { w.onCommit = append(w.onCommit, do) }

// locked runs work while no other goroutine uses the writer, and explains its error.
func (w *writer) locked(ctx context.Context, work func() error) error {
	select {
	case w.lock <- struct{}{}:
		defer func() { <-w.lock }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return explain(w.path, ctx.Err())
	}
	if w.closed {
		return explain(w.path, fs.ErrClosed)
	}
	return explain(w.path, work())
}

// noteDamage has the file replaced before the next write, if err says that it is damaged.
func (w *writer) noteDamage(err error) {
	if isDamage(err) {
		w.damage.CompareAndSwap(nil, &err)
	}
}

func (w *writer) close() error {
	w.lock <- struct{}{}
	defer func() { <-w.lock }()
	if w.closed {
		return nil
	}
	w.closed = true
	var err error
	if w.connection != nil && !statedir.IsAt(w.file, w.path) {
		// This connection may be all that is left of a deleted file.
		ctx, cancel := context.WithTimeout(context.Background(), lastRepairWait)
		defer cancel()
		w.unsalvaged.retryAt = time.Time{}
		err = w.repair(ctx)
	}
	w.unsalvaged.abandon(w.losses)
	if w.connection != nil {
		err = errors.Join(err, w.connection.close())
	}
	return explain(w.path, err)
}

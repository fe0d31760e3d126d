package store

// A store repairs itself. A damaged file is moved to the directory damaged, a new one takes its place,
// and what can be read of the old one is copied over. A deleted file is copied from the connection that
// is still open. Each process that has the store open notices the new file before its next write.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/base/filelock"
	"github.com/acctd/acctd/internal/base/statedir"
)

const (
	// unsalvagedSuffix ends the name of a directory that has been set aside, until its rows are copied.
	// So a crash in between costs nothing.
	unsalvagedSuffix = ".unsalvaged"
	// salvageRetry is the pause after a copy has failed, as it does on a full disk.
	salvageRetry = 30 * time.Second
	// lastRepairWait is how long Close waits for other processes when it has a deleted file to save.
	lastRepairWait = 5 * time.Second
)

// Repair makes sure that the store has a sound database, and returns why it cannot. Every write does
// that too. A process that may not write for long calls it regularly, because a deleted database can be
// saved only while that process lives.
func (s *Store) Repair(ctx context.Context) error {
	defer s.losses.save()
	return s.w.locked(ctx, func() error { return s.w.repair(ctx) })
}

// repair costs two calls of stat if all is well. The caller holds w.lock.
func (w *writer) repair(ctx context.Context) error {
	if w.connection != nil {
		if err := w.leaveUnsoundFile(ctx); err != nil {
			return err
		}
	}
	if w.connection == nil {
		err := w.connect(ctx)
		if err == nil {
			w.unsalvaged.look(filepath.Dir(w.path))
			w.salvageAll(ctx)
		}
		w.connected(err)
		if err == nil && w.leftFile {
			// Until now, readers may have taken positions from the old file.
			w.leftFile = false
			w.generation.Add(1)
		}
		return err
	}
	if !w.unsalvaged.retryAt.IsZero() && time.Now().After(w.unsalvaged.retryAt) {
		w.salvageAll(ctx)
		if w.unsalvaged.retryAt.IsZero() {
			w.connected(nil)
		}
	}
	return nil
}

// leaveUnsoundFile ends the connection if its file is damaged, or is no longer the store.
func (w *writer) leaveUnsoundFile(ctx context.Context) error {
	old := w.connection
	damage := w.damage.Swap(nil)
	inPlace := statedir.IsAt(old.file, w.path)
	if inPlace && damage == nil {
		return nil
	}
	w.connection, w.leftFile = nil, true
	w.generation.Add(1)
	switch {
	case inPlace:
		found, err := old.file.Stat()
		_ = old.close()
		if err != nil {
			return err
		}
		return w.setAside(ctx, found, *damage)
	case wasSetAside(old.file, filepath.Dir(w.path)): // whoever did that copies its rows
		_ = old.close()
	default:
		// The read lock is taken before there is a new file, whose rollback journal SQLite would take for
		// this file's own.
		var tables int
		_ = old.exec("BEGIN")
		_ = old.get("SELECT COUNT(*) FROM sqlite_schema", nil, &tables)
		w.unsalvaged.deleted = append(w.unsalvaged.deleted, old)
		w.losses.add(Loss{Kind: LostStore, Detail: w.path + " was deleted or moved while it was in use"})
	}
	return nil
}

func wasSetAside(file *os.File, storeDir string) bool {
	path, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(int(file.Fd())))
	damaged, err := filepath.EvalSymlinks(statedir.DamagedDir(storeDir))
	return err == nil && strings.HasPrefix(path, damaged+"/") && !strings.HasSuffix(path, " (deleted)")
}

// connect opens the file at the store's path, or a new one if that is missing or damaged.
func (w *writer) connect(ctx context.Context) (err error) {
	found, statErr := os.Stat(w.path)
	w.connection, err = openToWrite(ctx, w.path, w.journalMode)
	if statErr == nil && isDamage(err) {
		if err := w.setAside(ctx, found, err); err != nil {
			return err
		}
		w.connection, err = openToWrite(ctx, w.path, w.journalMode)
	}
	w.damage.Store(nil)
	return err
}

// setAside moves the database away with its side files, unless another process has done so first.
func (w *writer) setAside(ctx context.Context, damaged fs.FileInfo, cause error) error {
	dir := filepath.Dir(w.path)
	lock, err := awaitLock(ctx, filepath.Join(dir, createLockName))
	if err != nil {
		return err
	}
	defer func() { _ = filelock.Close(lock) }()
	if now, err := os.Stat(w.path); err != nil || !os.SameFile(now, damaged) {
		return nil
	}
	to := statedir.DamagedName(dir, "store")
	if err := os.MkdirAll(to+unsalvagedSuffix, 0o700); err != nil {
		return err
	}
	for _, suffix := range append([]string{""}, sideSuffixes()...) {
		err := os.Rename(w.path+suffix, filepath.Join(to+unsalvagedSuffix, fileName+suffix))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	w.losses.add(Loss{Kind: LostStore, Detail: fmt.Sprintf(
		"%s was damaged (%v); it is set aside in %s, and a new one takes its place", w.path, rootCause(cause), to)})
	return nil
}

func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// salvageQueue lists the former files of a store whose rows have yet to be copied.
type salvageQueue struct {
	deleted  []*connection
	setAside []string  // directories
	retryAt  time.Time // zero unless a copy has failed
}

func (q *salvageQueue) look(storeDir string) {
	q.setAside = nil
	entries, _ := os.ReadDir(statedir.DamagedDir(storeDir)) // most stores have no such directory
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), unsalvagedSuffix) {
			q.setAside = append(q.setAside, filepath.Join(statedir.DamagedDir(storeDir), entry.Name()))
		}
	}
}

// abandon lets go of the deleted files, and counts that. Those that were set aside wait for the next process.
func (q *salvageQueue) abandon(losses *lossLedger) {
	for _, old := range q.deleted {
		_ = old.close()
		losses.add(Loss{Kind: LostRecords, Detail: "there was no room to save the rows of a deleted store"})
	}
	q.deleted = nil
}

// salvageAll copies the rows of all former files. If that fails, the store takes new records all the same.
func (w *writer) salvageAll(ctx context.Context) {
	q := &w.unsalvaged
	q.retryAt = time.Now().Add(salvageRetry)
	for len(q.deleted) > 0 {
		if w.salvage(ctx, q.deleted[0]) != nil {
			return
		}
		_ = q.deleted[0].close()
		q.deleted = q.deleted[1:]
	}
	for len(q.setAside) > 0 {
		if err := w.salvageSetAside(ctx, q.setAside[0]); err != nil {
			if errors.Is(err, filelock.ErrTaken) { // another process is at it, and each write looks whether it is done
				q.retryAt = time.Now()
			}
			return
		}
		q.setAside = q.setAside[1:]
	}
	q.retryAt = time.Time{}
}

func (w *writer) salvageSetAside(ctx context.Context, dir string) error {
	lock, err := filelock.Open(dir, os.O_RDONLY, filelock.Exclusive)
	if errors.Is(err, fs.ErrNotExist) { // another process has finished with it
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = filelock.Close(lock) }()
	if !statedir.IsAt(lock, dir) {
		return nil
	}
	old, discard, err := openDamaged(ctx, filepath.Join(dir, fileName), w.connection)
	switch {
	case err == nil:
		err = w.salvage(ctx, old)
		discard()
	case isDamage(err), errors.Is(err, fs.ErrNotExist):
		w.losses.add(Loss{Kind: LostRecords, Detail: "nothing could be read of the damaged store"})
		err = nil
	}
	if err != nil {
		return err
	}
	return os.Rename(dir, strings.TrimSuffix(dir, unsalvagedSuffix))
}

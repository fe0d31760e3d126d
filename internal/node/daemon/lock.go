package daemon

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/filelock"
	"github.com/acctd/acctd/internal/base/statedir"
	"github.com/acctd/acctd/internal/node/notes"
)

const storeLockRetry = 20 * time.Millisecond

var errOtherDaemon = errors.New("another daemon is using it")

// lockFile makes a file if it is missing, and locks it. It fails with errOtherDaemon if the lock is
// taken. It succeeds on a file system that has no locks, which is no reason not to serve.
func lockFile(path string, mode filelock.Mode) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	if err := filelock.Lock(file, mode); errors.Is(err, filelock.ErrTaken) {
		_ = file.Close()
		return nil, errOtherDaemon
	}
	return file, nil
}

// storeLock makes this the only daemon of a node's store. A daemon locks the file exclusively, and those
// who stand in for a daemon share the lock.
type storeLock struct {
	dir  string
	file *os.File // nil while there is no room for it
}

// take locks the file unless that is done. It makes the file again if it has been deleted. A full disk is
// no error, since the lock on the socket keeps most other daemons away.
func (l *storeLock) take(ctx context.Context) error {
	if l.file != nil && statedir.IsAt(l.file, statedir.DaemonLock(l.dir)) {
		return nil
	}
	l.release()
	err := os.MkdirAll(l.dir, 0o700)
	if err == nil {
		l.file, err = lockStore(ctx, l.dir)
	}
	if statedir.IsFull(err) {
		return nil
	}
	return err
}

func (l *storeLock) release() {
	if l.file != nil {
		_ = filelock.Close(l.file)
		l.file = nil
	}
}

// lockStore waits for a [StandIn] to finish.
func lockStore(ctx context.Context, dir string) (*os.File, error) {
	path := statedir.DaemonLock(dir)
	for ctx.Err() == nil {
		if lock, err := lockFile(path, filelock.Exclusive); !errors.Is(err, errOtherDaemon) {
			return lock, err
		}
		// If the lock can be shared, its holder is no daemon, and will be done soon.
		shared, err := lockFile(path, filelock.Shared)
		if err != nil {
			return nil, err
		}
		_ = filelock.Close(shared)
		time.Sleep(storeLockRetry)
	}
	return nil, context.Cause(ctx)
}

// StandIn lets another gatherer finish the steps of a daemon that is down, given the directory of the
// node's store. It returns options for that gatherer, with which it finds the daemon's exit notes.
// They are empty if the store has a running daemon, or never had one. No daemon starts before done is called.
func StandIn(dir string) (options gather.Options, done func()) {
	noteDir, done := standIn(dir)
	if noteDir == nil {
		return options, done
	}
	return noteDir.Configure(options), done
}

func standIn(dir string) (_ *notes.Dir, done func()) {
	path := statedir.DaemonLock(dir)
	if _, err := os.Stat(path); err != nil {
		return nil, func() {}
	}
	lock, err := lockFile(path, filelock.Shared)
	if err != nil {
		return nil, func() {}
	}
	noteDir, _ := notes.Open(dir) // without notes, the exits are unknown
	return noteDir, func() {
		noteDir.SweepIfNoStepIsOpen()
		noteDir.Close()
		_ = filelock.Close(lock)
	}
}

package daemon

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/filelock"
	"github.com/acctd/acctd/internal/node/notes"
)

const (
	// storeLockName is a file beside the node's store. A daemon locks it exclusively, and those who
	// stand in for a daemon share the lock.
	storeLockName  = "daemon.lock"
	storeLockRetry = 20 * time.Millisecond
)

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

// lockStore makes this the only daemon of a node's store. It waits for a [StandIn] to finish.
func lockStore(ctx context.Context, dir string) (*os.File, error) {
	path := filepath.Join(dir, storeLockName)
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
	path := filepath.Join(dir, storeLockName)
	if _, err := os.Stat(path); err != nil {
		return options, func() {}
	}
	lock, err := lockFile(path, filelock.Shared)
	if err != nil {
		return options, func() {}
	}
	noteDir, _ := notes.Open(dir) // without notes, the exits are unknown
	return noteDir.Configure(options), func() {
		noteDir.SweepIfNoStepIsOpen()
		noteDir.Close()
		_ = filelock.Close(lock)
	}
}

package daemon

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather"
)

const storeLock = "daemon.lock"

// lockFile takes a lock that lasts until the file is closed or the process dies. It fails with
// errTaken if another process has it.
func lockFile(path string, kind int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), kind|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		_ = file.Close()
		return nil, errTaken
	}
	return file, nil // a file system without locks is no reason not to serve
}

var errTaken = errors.New("another daemon is using it")

// lockStore makes this the only daemon of a node's store. It waits for a [StandIn] to finish.
func lockStore(ctx context.Context, dir string) (*os.File, error) {
	path := filepath.Join(dir, storeLock)
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if lock, err := lockFile(path, unix.LOCK_EX); !errors.Is(err, errTaken) {
			return lock, err
		}
		shared, err := lockFile(path, unix.LOCK_SH)
		if err != nil {
			return nil, err
		}
		_ = shared.Close()
	}
	return nil, context.Cause(ctx)
}

// StandIn lets another gatherer finish the steps of a daemon that is down, given the directory of
// the node's store. It returns options for that gatherer, which are empty if the steps are not its to finish.
func StandIn(dir string) (options gather.Options, done func()) {
	path := filepath.Join(dir, storeLock)
	if _, err := os.Stat(path); err != nil {
		return options, func() {}
	}
	lock, err := lockFile(path, unix.LOCK_SH)
	if err != nil {
		return options, func() {}
	}
	notes, _ := openNotebook(dir)
	options = notes.lend(options)
	return options, func() {
		if !holdsJournals(filepath.Join(dir, "open")) && !holdsJournals(options.SpareDir) {
			notes.sweep(func(string) bool { return false })
		}
		notes.close()
		_ = lock.Close()
	}
}

// Package filelock takes advisory locks on open files, with flock(2). The kernel drops such a lock
// when its holder dies, so a file that can be locked has no living owner.
package filelock

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Mode says whether others may hold the lock too, and whether to wait for them.
type Mode int

// The modes.
const (
	Exclusive     Mode = unix.LOCK_EX | unix.LOCK_NB // fails with [ErrTaken] if anybody holds the lock
	Shared        Mode = unix.LOCK_SH | unix.LOCK_NB // fails with [ErrTaken] if somebody holds it exclusively
	WaitExclusive Mode = unix.LOCK_EX                // waits until nobody holds the lock
)

// ErrTaken says that another holder has the lock.
var ErrTaken = errors.New("another process holds the lock")

// ErrRemoved says that the file was removed before the lock was taken. Such a lock excludes nobody,
// because the next process makes a new file of that name.
var ErrRemoved = errors.New("the file was removed")

// Lock locks an open file or directory. Its error is an [fs.PathError].
func Lock(file *os.File, mode Mode) error {
	if err := lock(int(file.Fd()), mode); err != nil {
		return &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
	}
	return nil
}

func lock(fd int, mode Mode) error {
	err := unix.Flock(fd, int(mode))
	for errors.Is(err, unix.EINTR) {
		err = unix.Flock(fd, int(mode))
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		return ErrTaken
	}
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Nlink == 0 {
		return ErrRemoved
	}
	return nil
}

// Open opens the file at path with the flags of [os.OpenFile], and locks it. A new file is private
// to its owner.
func Open(path string, flag int, mode Mode) (*os.File, error) {
	file, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return nil, err
	}
	if err := Lock(file, mode); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// Unlock gives the lock up, and leaves the file open.
func Unlock(file *os.File) { _ = unix.Flock(int(file.Fd()), unix.LOCK_UN) }

// Close gives the lock up and closes the file. Closing alone is not enough: a child process shares
// the lock between its fork and its exec.
func Close(file *os.File) error {
	Unlock(file)
	return file.Close()
}

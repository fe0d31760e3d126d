// Package statedir names the files beside a node's store that several packages must recognise: the
// journals of open steps, the daemon's lock, and what has been set aside as damaged.
package statedir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	// JournalSuffix ends the name of a journal.
	JournalSuffix = ".jsonl"
	// ContinuationSuffix follows a journal's name in that of the file where it goes on once its disk is full.
	ContinuationSuffix = ".rest"
	// CheckInterval is how often a process looks whether the files that it holds open have been deleted.
	CheckInterval = 2 * time.Second
)

// JournalDir returns the directory of the journals, given that of the node's store.
func JournalDir(storeDir string) string { return filepath.Join(storeDir, "open") }

// IsJournal reports whether a file of this name is a journal.
func IsJournal(name string) bool { return strings.HasSuffix(name, JournalSuffix) }

// BelongsToJournal reports whether a file of this name is a journal, or the continuation or draft of one.
func BelongsToJournal(name string) bool { return strings.Contains(name, JournalSuffix) }

// DamagedDir returns the directory in which damaged files are set aside, given that of the node's store.
func DamagedDir(storeDir string) string { return filepath.Join(storeDir, "damaged") }

// DamagedName returns a path there that starts with the time, ends with kind, and is not in use.
func DamagedName(storeDir, kind string) string {
	return filepath.Join(DamagedDir(storeDir), time.Now().UTC().Format("20060102T150405.000000000Z")+"-"+kind)
}

// SetAside keeps a copy of damaged bytes, and returns a sentence that says where, or why it could not.
func SetAside(storeDir, kind string, content io.Reader) string {
	path := DamagedName(storeDir, kind)
	if err := writeNew(path, content); err != nil {
		return "no copy could be kept: " + err.Error()
	}
	return "a copy is in " + path
}

func writeNew(path string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// DaemonLock returns the file that a daemon locks, given the directory of the node's store. It exists if
// the store has ever had a daemon.
func DaemonLock(storeDir string) string { return filepath.Join(storeDir, "daemon.lock") }

// IsFull reports whether err says that a disk or a quota has no room.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// IsAt reports whether an open file is still the one at path.
func IsAt(file *os.File, path string) bool {
	held, err := file.Stat()
	if err != nil {
		return false
	}
	found, err := os.Stat(path)
	if err != nil {
		// Any other error says nothing about the file, as when a server is slow to answer.
		return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
	}
	return os.SameFile(held, found)
}

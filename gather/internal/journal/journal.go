// Package journal keeps, for each open step, what its cgroups cannot tell the next collector: whose
// they are, how their tasks ended, and which of those have been committed.
//
// A journal is a plain file of JSON Lines, so a busy database never delays a task's start. Its owner
// holds a lock on it, which the kernel drops when the owner dies. A journal that can be locked is
// therefore a dead process's, and whoever locks it takes the step over.
package journal

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/acctd/acctd/internal/base/filelock"
	"github.com/acctd/acctd/internal/base/statedir"
)

// Journal is the open, locked journal of one step. It is safe for concurrent use, and its methods wait
// for the disk. A nil Journal takes entries and keeps none, for a step that runs on a full disk.
type Journal struct {
	dirs   Dirs
	synced atomic.Bool

	mu           sync.Mutex // held during a write
	begin        *Begin     // nil if the first line is damaged
	path         string
	file         *os.File
	continuation *os.File // where the journal has gone on since its disk filled, or nil
	lineOpen     bool     // the last write may have stopped in the middle of a line
	slack        int      // how many more bytes may be written before the next rewrite
	lostLines    bool     // a write has failed, and that has been reported
	damageKept   bool     // the file is damaged, and that has been reported
	closed       bool
}

// Append writes an entry if the disk allows, and if the journal has not been closed. It reports no
// error, because a job does not stop for want of a journal.
func (j *Journal) Append(entry Entry) {
	if j == nil {
		return
	}
	line, _ := json.Marshal(entry) // no value of an Entry can fail
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return
	}
	if err := j.write(line); err != nil && !j.lostLines {
		j.lostLines = true
		j.dirs.reportLoss("a running step's journal lacks lines, so a restart would not finish it whole: " + err.Error())
	}
	if j.slack < 0 && (entry.Released != "" || entry.Launches != nil) {
		j.rewrite()
	}
}

// LogMkdir names a job or step directory before it is made, so that a crash cannot leak it.
func (j *Journal) LogMkdir(path string) { j.Append(Entry{Mkdir: path}) }

// write adds a line. The caller holds j.mu.
func (j *Journal) write(line []byte) error {
	line = append(line, '\n')
	if j.lineOpen {
		line = append([]byte{'\n'}, line...)
	}
	j.slack -= len(line)
	_, err := cmp.Or(j.continuation, j.file).Write(line)
	if err != nil && j.continuation == nil && j.begin != nil && j.startContinuation(line) == nil {
		err = nil
	}
	j.lineOpen = err != nil
	return err
}

// startContinuation goes on in another file, after a write to the first has failed. The caller holds j.mu.
func (j *Journal) startContinuation(line []byte) error {
	path := j.dirs.continuationOf(j.path)
	if path == "" {
		return errors.ErrUnsupported
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	first, _ := json.Marshal(Entry{Continues: j.begin.Rewrites})
	if _, err := file.Write(append(append(first, '\n'), line...)); err != nil {
		return errors.Join(err, file.Close(), os.Remove(path))
	}
	j.continuation = file
	return nil
}

// SyncOnce makes the journal outlive a power cut. Only the first call does anything: a RUNNING row
// needs a journal from which it can be ended, and recovery copes with the loss of later lines.
func (j *Journal) SyncOnce() {
	if j == nil || j.synced.Swap(true) {
		return
	}
	j.mu.Lock()
	file, path := j.file, j.path
	j.mu.Unlock()
	_ = file.Sync() // if a rewrite has closed it, that has synced its successor
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
}

// Close leaves the journal for a later recovery.
func (j *Journal) Close() {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.closeFiles()
	j.closed = true
}

func (j *Journal) closeFiles() {
	_ = filelock.Close(j.file)
	_ = j.continuation.Close()
	j.continuation = nil
}

// Remove deletes and closes the journal of a step of which nothing is left.
func (j *Journal) Remove() {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	// The continuation goes first. If a crash left it alone, it would join a later journal of the same name.
	j.removeContinuation()
	removeIfAt(j.file, j.path)
	j.closeFiles()
	j.closed = true
}

func (j *Journal) removeContinuation() {
	if j.continuation != nil {
		removeIfAt(j.continuation, j.continuation.Name())
	}
}

// removeIfAt spares another step's file, which may have taken the name after this one was deleted.
func removeIfAt(file *os.File, path string) {
	if statedir.IsAt(file, path) {
		_ = os.Remove(path)
	}
}

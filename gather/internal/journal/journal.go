// Package journal keeps, for each open step, what its cgroups cannot tell the next collector: whose
// they are, and how their tasks ended.
//
// A journal is a plain file of JSON Lines, so a busy database never delays a task's start. Its owner
// holds a lock on it, which the kernel drops when the owner dies. A journal that can be locked is
// therefore a dead process's, and whoever locks it takes the step over.
package journal

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/acctd/acctd/internal/base/filelock"
)

// Journal is the open, locked journal of one step. It is safe for concurrent use, and its methods wait
// for the disk. A nil Journal takes entries and keeps none, for a step that runs on a full disk.
type Journal struct {
	file   *os.File
	synced atomic.Bool

	mu               sync.Mutex // held during a write
	continuationPath string     // where the journal can go on if its disk fills; may be empty
	continuation     *os.File   // the file at that path, once there is one
	lineOpen         bool       // the last write may have stopped in the middle of a line
}

// Append writes an entry if the disk allows, and if the journal has not been closed. It reports no
// error, because a job does not stop for want of a journal.
func (j *Journal) Append(entry Entry) {
	if j != nil {
		_ = j.write(entry)
	}
}

// LogMkdir names a job or step directory before it is made, so that a crash cannot leak it.
func (j *Journal) LogMkdir(path string) { j.Append(Entry{Mkdir: path}) }

func (j *Journal) write(entry Entry) error {
	line, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	line = append(line, '\n')
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.lineOpen {
		line = append([]byte{'\n'}, line...)
	}
	_, err = cmp.Or(j.continuation, j.file).Write(line)
	if err != nil && j.continuation == nil && j.continuationPath != "" {
		err = j.startContinuation(line)
	}
	j.lineOpen = err != nil
	return err
}

// startContinuation goes on in another file, after a write to the first has failed. The caller holds j.mu.
func (j *Journal) startContinuation(line []byte) error {
	file, err := os.OpenFile(j.continuationPath, os.O_WRONLY|os.O_APPEND|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	j.continuation = file
	_, err = file.Write(line)
	return err
}

// SyncOnce makes the journal outlive a power cut. Only the first call does anything: a RUNNING row
// needs a journal from which it can be ended, and recovery copes with the loss of later lines.
func (j *Journal) SyncOnce() {
	if j == nil || j.synced.Swap(true) {
		return
	}
	_ = j.file.Sync()
	if dir, err := os.Open(filepath.Dir(j.file.Name())); err == nil {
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
	_ = filelock.Close(j.file)
	_ = j.continuation.Close()
	j.continuationPath = ""
}

// Remove deletes and closes the journal of a step of which nothing is left.
func (j *Journal) Remove() {
	if j == nil {
		return
	}
	j.mu.Lock()
	j.continuationPath = ""
	if j.continuation != nil {
		// This goes first. If a crash left it alone, it would join a later journal of the same name.
		_ = os.Remove(j.continuation.Name())
	}
	j.mu.Unlock()
	_ = os.Remove(j.file.Name())
	j.Close()
}

package journal

// A journal is written anew, from its own lines, for two reasons: to replace the lines of finished tasks
// by their sum, and to bring back a file that has been deleted.

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/acctd/acctd/internal/base/filelock"
	"github.com/acctd/acctd/internal/base/statedir"
)

const (
	// minSlack is how much a journal grows between rewrites, beyond doubling. That is about 100 tasks.
	minSlack = 384 << 10
	// draftSuffix follows a journal's name in that of its next version.
	draftSuffix = ".new"
)

// Restore writes the journal anew if its file has been deleted. It does not wait for a write in progress.
func (j *Journal) Restore() {
	if j == nil || !j.mu.TryLock() {
		return
	}
	defer j.mu.Unlock()
	if !j.closed && !j.isInPlace() {
		j.rewrite()
	}
}

func (j *Journal) isInPlace() bool {
	return statedir.IsAt(j.file, j.path) &&
		(j.continuation == nil || statedir.IsAt(j.continuation, j.continuation.Name()))
}

// Replace makes the journal say what a replay says, after its taker has mended or completed that.
func (j *Journal) Replace(replay *Replay) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.begin = replay.Begin
	j.replace(replay)
}

// rewrite leaves the journal as it is if that fails. The caller holds j.mu.
func (j *Journal) rewrite() {
	j.slack = minSlack
	if replay, err := j.read(); err == nil && j.begin != nil {
		replay.Begin = j.begin
		j.replace(replay)
	}
}

// read replays the journal, and keeps a copy of it if it is damaged. The caller holds j.mu.
func (j *Journal) read() (*Replay, error) {
	replay, err := Read(fromStart(j.file))
	if err != nil {
		return nil, err
	}
	content := fromStart(j.file)
	if j.continuation != nil {
		belongs, err := replay.readContinuation(j.continuation)
		if err != nil {
			return nil, err
		}
		if belongs {
			content = io.MultiReader(content, fromStart(j.continuation))
		} else {
			j.removeContinuation()
			_ = j.continuation.Close()
			j.continuation = nil
		}
	}
	if replay.Damaged && !j.damageKept {
		j.damageKept = true
		where := statedir.SetAside(filepath.Dir(j.dirs.Main), "journal", content)
		j.dirs.reportLoss("the journal " + j.path + " is damaged; " + where)
	}
	return replay, nil
}

func (j *Journal) replace(replay *Replay) {
	begin := *replay.Begin
	begin.Version = Version
	begin.Rewrites++
	entries := replay.entries()
	entries[0].Begin = &begin

	places := []string{filepath.Dir(j.path)}
	if !j.isInPlace() {
		_ = os.MkdirAll(j.dirs.Main, 0o700)
		places = j.dirs.all()
	}
	for _, dir := range places {
		path := filepath.Join(dir, filepath.Base(j.path))
		if _, err := os.Lstat(path); err == nil && !statedir.IsAt(j.file, path) { // another step has the name now
			path = filepath.Join(dir, rand.Text()+statedir.JournalSuffix)
		}
		file, size, err := writeWhole(path, entries, j.synced.Load())
		if err != nil {
			continue
		}
		removeIfAt(j.file, j.path)
		j.removeContinuation()
		j.closeFiles()
		j.begin = &begin
		j.path, j.file = path, file
		j.lineOpen, j.damageKept = false, false
		j.slack = size + minSlack
		return
	}
}

// writeWhole puts a locked file with the given entries at path, all at once. Whoever has opened the file
// that was there finds it removed when they get its lock.
func writeWhole(path string, entries []Entry, durable bool) (_ *os.File, size int, err error) {
	draft := path + draftSuffix
	file, err := filelock.Open(draft, os.O_RDWR|os.O_APPEND|os.O_CREATE|os.O_TRUNC, filelock.Exclusive)
	if err != nil {
		return nil, 0, err
	}
	out := bufio.NewWriter(file)
	for _, entry := range entries {
		line, _ := json.Marshal(entry)
		written, _ := out.Write(append(line, '\n')) // Flush has the error
		size += written
	}
	err = out.Flush()
	if err == nil && durable {
		err = file.Sync()
	}
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		return nil, 0, errors.Join(err, os.Remove(draft), filelock.Close(file))
	}
	return file, size, nil
}

// Expect puts the first rewrite off until so many tasks have finished, for a step that will have no more.
func (j *Journal) Expect(tasks int) {
	if j != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.slack += tasks * minSlack / 100
	}
}

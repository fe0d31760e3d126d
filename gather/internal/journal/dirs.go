package journal

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/acctd/acctd/internal/base/filelock"
	"github.com/acctd/acctd/internal/base/statedir"
)

// Dirs is where a node's journals are.
type Dirs struct {
	Main string
	// Spare is on another file system, and may be empty. While the disk of Main is full, new journals
	// begin there and open ones go on there.
	Spare string
}

// Create begins a journal. It fails with [fs.ErrExist] if one has this name.
func (d Dirs) Create(name string, begin Begin) (*Journal, error) {
	begin.Version = version
	path := filepath.Join(d.Main, name+statedir.JournalSuffix)
	if d.Spare == "" {
		return create(path, begin)
	}
	sparePath := filepath.Join(d.Spare, name+statedir.JournalSuffix)
	if _, err := os.Lstat(sparePath); err == nil {
		return nil, fs.ErrExist
	}
	j, err := create(path, begin)
	switch {
	case err == nil:
		j.continuationPath = d.continuationOf(path)
		return j, nil
	case errors.Is(err, fs.ErrExist):
		return nil, err
	}
	return create(sparePath, begin)
}

func create(path string, begin Begin) (*Journal, error) {
	for {
		file, err := filelock.Open(path, os.O_RDWR|os.O_APPEND|os.O_CREATE|os.O_EXCL, filelock.WaitExclusive)
		if errors.Is(err, filelock.ErrRemoved) {
			continue // another process's recovery locked it first, found it empty and removed it
		}
		if err != nil {
			return nil, err
		}
		j := &Journal{file: file}
		if err := j.write(Entry{Begin: &begin}); err != nil {
			j.Remove()
			return nil, err
		}
		return j, nil
	}
}

// continuationOf returns where the journal at path can go on, or "" if there is no such place.
func (d Dirs) continuationOf(path string) string {
	if d.Spare == "" || filepath.Dir(path) != d.Main {
		return ""
	}
	return filepath.Join(d.Spare, filepath.Base(path)+statedir.ContinuationSuffix)
}

// Paths lists the journals of all open steps. With an error, it lists those that it could find.
func (d Dirs) Paths() ([]string, error) {
	var paths []string
	var errs []error
	for _, dir := range [...]string{d.Main, d.Spare} {
		if dir == "" {
			continue
		}
		files, err := os.ReadDir(dir)
		errs = append(errs, err)
		for _, file := range files {
			if statedir.IsJournal(file.Name()) {
				paths = append(paths, filepath.Join(dir, file.Name()))
			}
		}
	}
	return paths, errors.Join(errs...)
}

// ErrNotAbandoned says that a journal's owner is alive, or has removed it.
var ErrNotAbandoned = errors.New("the journal is not a dead process's")

// TakeOver locks the journal of a dead process, and returns it, ready to go on, with what it says.
func (d Dirs) TakeOver(path string) (*Journal, *Replay, error) {
	file, err := filelock.Open(path, os.O_RDWR|os.O_APPEND, filelock.Exclusive)
	if errors.Is(err, filelock.ErrTaken) || errors.Is(err, filelock.ErrRemoved) || errors.Is(err, fs.ErrNotExist) {
		return nil, nil, ErrNotAbandoned
	}
	if err != nil {
		return nil, nil, err
	}
	// The owner may have died in the middle of a line.
	j := &Journal{file: file, continuationPath: d.continuationOf(path), lineOpen: true}
	replay, err := j.replay()
	if err != nil {
		j.Close()
		return nil, nil, err
	}
	return j, replay, nil
}

func (j *Journal) replay() (*Replay, error) {
	continuation, err := os.OpenFile(j.continuationPath, os.O_RDWR|os.O_APPEND, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return Read(j.file)
	}
	if err != nil {
		return nil, err
	}
	j.continuation = continuation
	return Read(io.MultiReader(j.file, strings.NewReader("\n"), continuation))
}

// PeekBegin returns the first line of a journal, if it can be read. It takes no lock: a daemon that
// was just starting would mistake the lock for that of a living owner, and leave the step alone.
func PeekBegin(path string) (Begin, bool) {
	file, err := os.Open(path)
	if err != nil {
		return Begin{}, false
	}
	defer file.Close()
	var first Entry
	if err := json.NewDecoder(file).Decode(&first); err != nil || first.Begin == nil {
		return Begin{}, false
	}
	return *first.Begin, true
}

package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/acctd/acctd/internal/base/filelock"
	"github.com/acctd/acctd/internal/base/statedir"
)

// Dirs is where a node's journals are.
type Dirs struct {
	Main string
	// Spare is a directory on another file system, or a link to one, and may be empty. While the disk of
	// Main is full, new journals begin there and open ones go on there.
	Spare string
	// Lost, unless it is nil, is told once of each journal that is damaged or that cannot be written.
	Lost func(detail string)
}

func (d Dirs) reportLoss(detail string) {
	if d.Lost != nil {
		d.Lost(detail)
	}
}

// spare returns the spare directory, or "" if there is none now. It may lie where all users can write, so
// once it has been deleted, another user's may have its name.
func (d Dirs) spare() string {
	if d.Spare == "" {
		return ""
	}
	dir, err := os.Readlink(d.Spare)
	if err != nil {
		dir = d.Spare
	}
	info, err := os.Lstat(dir)
	if err != nil || !info.IsDir() || info.Mode()&0o022 != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return ""
	}
	return dir
}

func (d Dirs) all() []string {
	if spare := d.spare(); spare != "" {
		return []string{d.Main, spare}
	}
	return []string{d.Main}
}

// Create begins a journal. It fails with [fs.ErrExist] if one has this name.
func (d Dirs) Create(name string, begin Begin) (*Journal, error) {
	begin.Version = Version
	name += statedir.JournalSuffix
	spare := d.spare()
	if _, err := os.Lstat(filepath.Join(spare, name)); spare != "" && err == nil {
		return nil, fs.ErrExist
	}
	j, err := d.create(filepath.Join(d.Main, name), &begin)
	if errors.Is(err, fs.ErrNotExist) { // the state directory has been deleted, or had no room to be made
		err = os.MkdirAll(d.Main, 0o700)
		if err == nil {
			j, err = d.create(filepath.Join(d.Main, name), &begin)
		}
	}
	if err == nil || errors.Is(err, fs.ErrExist) || spare == "" {
		return j, err
	}
	return d.create(filepath.Join(spare, name), &begin)
}

func (d Dirs) create(path string, begin *Begin) (*Journal, error) {
	line, err := json.Marshal(Entry{Begin: begin})
	if err != nil {
		return nil, err
	}
	for {
		file, err := filelock.Open(path, os.O_RDWR|os.O_APPEND|os.O_CREATE|os.O_EXCL, filelock.WaitExclusive)
		if errors.Is(err, filelock.ErrRemoved) {
			continue // another process's recovery locked it first, found it empty and removed it
		}
		if err != nil {
			return nil, err
		}
		j := &Journal{dirs: d, begin: begin, path: path, file: file, slack: minSlack}
		if _, err := file.Write(append(line, '\n')); err != nil {
			j.Remove()
			return nil, err
		}
		return j, nil
	}
}

// continuationOf returns where the journal at path can go on, or "" if there is no such place.
func (d Dirs) continuationOf(path string) string {
	spare := d.spare()
	if spare == "" || filepath.Dir(path) != d.Main {
		return ""
	}
	return filepath.Join(spare, filepath.Base(path)+statedir.ContinuationSuffix)
}

// Paths lists the journals of all open steps. With an error, it lists those that it could find.
func (d Dirs) Paths() ([]string, error) {
	var paths []string
	var errs []error
	for _, dir := range d.all() {
		files, err := os.ReadDir(dir)
		if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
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
	_ = os.Remove(path + draftSuffix)
	// The owner may have died in the middle of a line.
	j := &Journal{dirs: d, path: path, file: file, lineOpen: true, slack: minSlack}
	j.continuation, err = os.OpenFile(d.continuationOf(path), os.O_RDWR|os.O_APPEND, 0)
	var replay *Replay
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		replay, err = j.read()
	}
	if err != nil {
		j.Close()
		return nil, nil, err
	}
	j.begin = replay.Begin
	return j, replay, nil
}

// PeekAll replays all journals, whoever holds them. It fails if some step's first line cannot be read.
func (d Dirs) PeekAll() ([]*Replay, error) {
	paths, err := d.Paths()
	if err != nil {
		return nil, err
	}
	var all []*Replay
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) { // the step has ended
			continue
		}
		if err != nil {
			return nil, err
		}
		replay, err := Read(bytes.NewReader(text))
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", path, err)
		case replay.Begin != nil:
			all = append(all, replay)
		case replay.Damaged:
			return nil, fmt.Errorf("%s is damaged", path)
		}
	}
	return all, nil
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

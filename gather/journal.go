package gather

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/record"
)

// journalVersion rises with any change that an earlier build would misread.
const journalVersion = 1

// entry is one line of a journal. One of its fields is set.
type entry struct {
	Begin   *beginEntry            `json:"begin,omitempty"`
	Intend  string                 `json:"intend,omitempty"` // a directory about to be made
	Cgroups *hierarchy.Whereabouts `json:"cgroups,omitempty"`
	Task    *taskEntry             `json:"task,omitempty"` // replaces an earlier one of that id
	Exit    *exitEntry             `json:"exit,omitempty"`
	Peak    *peakEntry             `json:"peak,omitempty"`
	Drop    string                 `json:"drop,omitempty"`  // a task whose program never ran
	State   record.State           `json:"state,omitempty"` // imposed on the step
	Ending  bool                   `json:"ending,omitempty"`
}

type beginEntry struct {
	Version  int      `json:"version"`
	Boot     string   `json:"boot"`
	PIDSpace string   `json:"pid_space"`
	Resident bool     `json:"resident,omitempty"`
	Spec     StepSpec `json:"spec"`
}

type taskEntry struct {
	ID       string            `json:"id"`
	Rank     record.Int        `json:"rank"`
	Start    record.Time       `json:"start"`
	Process  Process           `json:"process,omitzero"`
	Reporter Process           `json:"reporter,omitzero"`
	Cgroup   hierarchy.Address `json:"cgroup,omitempty"`
	Flags    record.Flags      `json:"flags,omitempty"`
	Launcher string            `json:"launcher,omitempty"` // the task from which it descends
	Absorbed absorbed          `json:"absorbed,omitzero"`
	Placed   bool              `json:"placed,omitempty"` // false while it is on its way into its cgroup
}

type exitEntry struct {
	ID string `json:"id"`
	Exit
}

// peakEntry keeps an estimate that the cgroup can no longer tell. Its id is a task's or the step's.
type peakEntry struct {
	ID    string       `json:"id"`
	Usage record.Usage `json:"usage"`
}

// journal is a step's log of what its cgroups cannot tell a successor: whose they are, and how their
// tasks ended. It is a plain file, so a busy database never delays a start. Its owner holds a lock
// on it, which the kernel drops when the owner dies. A nil journal takes entries and keeps none.
type journal struct {
	file  *os.File
	spare string // where it goes on if its disk fills; may be empty

	mu     sync.Mutex
	rest   *os.File // the file at spare, once there is one
	torn   bool
	synced bool
}

// createJournal fails with fs.ErrExist if a journal has this name.
func (g *Gatherer) createJournal(name string, begin beginEntry) (*journal, error) {
	begin.Version, begin.Boot, begin.PIDSpace, begin.Resident = journalVersion, g.host.boot, g.host.pidSpace, g.options.Resident
	path := filepath.Join(g.journalDir(), name+".jsonl")
	if g.options.SpareDir == "" {
		return beginJournal(path, begin)
	}
	elsewhere := filepath.Join(g.options.SpareDir, name+".jsonl")
	if _, err := os.Lstat(elsewhere); err == nil {
		return nil, fs.ErrExist
	}
	j, err := beginJournal(path, begin)
	if err == nil {
		j.spare = g.spareOf(path)
	} else if !errors.Is(err, fs.ErrExist) {
		return beginJournal(elsewhere, begin)
	}
	return j, err
}

// spareOf returns where the journal at path can go on, or "".
func (g *Gatherer) spareOf(path string) string {
	if g.options.SpareDir == "" || filepath.Dir(path) != g.journalDir() {
		return ""
	}
	return filepath.Join(g.options.SpareDir, filepath.Base(path)+".rest")
}

// journalPaths lists the journals of all open steps.
func (g *Gatherer) journalPaths() (paths []string, err error) {
	for _, dir := range [...]string{g.journalDir(), g.options.SpareDir} {
		if dir == "" {
			continue
		}
		files, failed := os.ReadDir(dir)
		err = errors.Join(err, failed)
		for _, file := range files {
			if strings.HasSuffix(file.Name(), ".jsonl") {
				paths = append(paths, filepath.Join(dir, file.Name()))
			}
		}
	}
	return paths, err
}

func beginJournal(path string, begin beginEntry) (*journal, error) {
	for {
		j, err := lockJournal(path, os.O_CREATE|os.O_EXCL, unix.LOCK_EX)
		if errors.Is(err, errSwept) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if err := j.write(entry{Begin: &begin}); err != nil {
			j.remove()
			return nil, err
		}
		return j, nil
	}
}

// errSwept says that a journal was removed between our open and our lock.
var errSwept = errors.New("the journal was removed")

func lockJournal(path string, create, lock int) (*journal, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|create, 0o600)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(file.Fd()), lock)
	for errors.Is(err, unix.EINTR) {
		err = unix.Flock(int(file.Fd()), lock)
	}
	var stat unix.Stat_t
	if err != nil {
		err = &fs.PathError{Op: "lock", Path: path, Err: err}
	} else if unix.Fstat(int(file.Fd()), &stat) != nil || stat.Nlink == 0 {
		err = errSwept
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return &journal{file: file}, nil
}

// reread returns what a dead owner wrote, and makes the journal ready to go on.
func (j *journal) reread(spare string) (*past, error) {
	j.spare, j.torn = spare, true // its last line may be
	var err error
	if j.rest, err = os.OpenFile(spare, os.O_RDWR|os.O_APPEND, 0); errors.Is(err, fs.ErrNotExist) {
		return readPast(j.file)
	} else if err != nil {
		return nil, err
	}
	return readPast(io.MultiReader(j.file, strings.NewReader("\n"), j.rest))
}

func (j *journal) write(e entry) error {
	if j == nil {
		return nil
	}
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.torn {
		line = append([]byte{'\n'}, line...)
	}
	line = append(line, '\n')
	if _, err = cmp.Or(j.rest, j.file).Write(line); err != nil && j.rest == nil && j.spare != "" {
		if j.rest, err = os.OpenFile(j.spare, os.O_WRONLY|os.O_APPEND|os.O_CREATE|os.O_TRUNC, 0o600); err == nil {
			_, err = j.rest.Write(line)
		}
	}
	j.torn = err != nil
	return err
}

// note writes an entry if the disk allows. A job does not stop for want of a journal.
func (j *journal) note(e entry) { _ = j.write(e) }

func (j *journal) intend(path string) { j.note(entry{Intend: path}) }

func (j *journal) cgroups(step *hierarchy.Step) { j.note(entry{Cgroups: new(step.Whereabouts())}) }

// syncOnce makes sure that the journal outlives a power cut, before any RUNNING row does.
func (j *journal) syncOnce() {
	if j == nil {
		return
	}
	j.mu.Lock()
	again := j.synced
	j.synced = true
	j.mu.Unlock()
	if again {
		return
	}
	_ = j.file.Sync()
	if dir, err := os.Open(filepath.Dir(j.file.Name())); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
}

// close leaves the journal to a successor.
func (j *journal) close() {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	_ = unix.Flock(int(j.file.Fd()), unix.LOCK_UN) // a waiting child may share the descriptor
	_, _ = j.file.Close(), j.rest.Close()
	j.spare = ""
}

func (j *journal) remove() {
	if j == nil {
		return
	}
	j.mu.Lock()
	if j.spare = ""; j.rest != nil {
		_ = os.Remove(j.rest.Name()) // first, lest it outlast a crash and join a later journal of this name
	}
	j.mu.Unlock()
	_ = os.Remove(j.file.Name())
	j.close()
}

package gather

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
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
	file *os.File

	mu     sync.Mutex
	torn   bool
	synced bool
}

// createJournal fails with fs.ErrExist if a journal has this name.
func (g *Gatherer) createJournal(name string, begin beginEntry) (*journal, error) {
	begin.Version, begin.Boot, begin.PIDSpace, begin.Resident = journalVersion, g.host.boot, g.host.pidSpace, g.options.Resident
	for {
		j, err := lockJournal(filepath.Join(g.journalDir(), name+".jsonl"), os.O_CREATE|os.O_EXCL, unix.LOCK_EX)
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
	_, err = j.file.Write(append(line, '\n'))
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
	if j != nil {
		_ = unix.Flock(int(j.file.Fd()), unix.LOCK_UN) // a waiting child may share the descriptor
		_ = j.file.Close()
	}
}

func (j *journal) remove() {
	if j != nil {
		_ = os.Remove(j.file.Name())
		j.close()
	}
}

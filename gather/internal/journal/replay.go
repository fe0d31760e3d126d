package journal

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/record"
)

// Replay is the state of a step after all the lines of its journal.
type Replay struct {
	Begin   *Begin                // nil if the owner died before the first line
	Mkdirs  []string              // the job and step directories that may have been made, in order
	Cgroups *hierarchy.SavedPaths // nil if the step has none, or if the owner died while it made them
	State   record.State          // what was imposed on the step
	Ending  bool

	TaskIDs []string // in order of arrival
	Tasks   map[string]Task
	Exits   map[string]Exit
	Peaks   map[string]record.Usage // by the id of a task or of the step

	lastToMake map[string]string // the id of the last task that was about to make a directory, by its path
}

// Read replays a journal. It passes over lines that a crash or a full disk cut short.
func Read(journal io.Reader) (*Replay, error) {
	r := &Replay{
		Tasks: map[string]Task{}, Exits: map[string]Exit{}, Peaks: map[string]record.Usage{},
		lastToMake: map[string]string{},
	}
	lines := bufio.NewReader(journal)
	for {
		line, err := lines.ReadBytes('\n')
		atEnd := errors.Is(err, io.EOF)
		if err != nil && !atEnd {
			return nil, err
		}
		if r.Begin == nil {
			if err := checkVersion(line); err != nil {
				return nil, err
			}
		}
		var entry Entry
		if json.Unmarshal(line, &entry) == nil {
			r.Apply(entry)
		}
		if atEnd {
			return r, nil
		}
	}
}

// checkVersion refuses the first line of a later format. It decodes nothing but the version, because
// the rest of such a line need not fit [Begin].
func checkVersion(line []byte) error {
	var first struct{ Begin struct{ Version int } }
	if json.Unmarshal(line, &first) == nil && first.Begin.Version > version {
		return fmt.Errorf("it has format %d, and this acctd reads up to %d; use the newer acctd",
			first.Begin.Version, version)
	}
	return nil
}

// Apply takes in one more entry.
func (r *Replay) Apply(e Entry) {
	switch {
	case e.Begin != nil:
		r.Begin = e.Begin
	case e.Mkdir != "":
		r.Mkdirs = append(r.Mkdirs, e.Mkdir)
	case e.Cgroups != nil:
		r.Cgroups = e.Cgroups
	case e.Task != nil:
		if _, ok := r.Tasks[e.Task.ID]; !ok {
			r.TaskIDs = append(r.TaskIDs, e.Task.ID)
		}
		r.Tasks[e.Task.ID] = *e.Task
		r.reassignDirectory(e.Task)
	case e.Exit != nil:
		r.Exits[e.Exit.ID] = e.Exit.Exit
	case e.Peak != nil:
		r.Peaks[e.Peak.ID] = e.Peak.Usage
	case e.Drop != "":
		if task, ok := r.Tasks[e.Drop]; ok {
			task.Placed = false
			r.Tasks[e.Drop] = task
		}
	}
	r.Ending = r.Ending || e.Ending
	r.State = r.State.Over(e.State)
}

// reassignDirectory takes a directory away from a task that never got into it, once a later task is
// about to make it. The earlier entry has no inode, so it would claim whatever has that name.
func (r *Replay) reassignDirectory(later *Task) {
	if later.Placed || len(later.Cgroup) == 0 {
		return
	}
	path := later.Cgroup[0].Path
	if earlier, ok := r.Tasks[r.lastToMake[path]]; ok && earlier.ID != later.ID && !earlier.Placed {
		earlier.Cgroup = nil
		r.Tasks[earlier.ID] = earlier
	}
	r.lastToMake[path] = later.ID
}

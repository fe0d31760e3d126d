package journal

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/gather/internal/sums"
	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/record"
)

// Replay is the state of a step after all the lines of its journal.
type Replay struct {
	Begin   *Begin                // nil if the owner died before the first line
	Mkdirs  []string              // the job and step directories that may have been made, in order
	Cgroups *hierarchy.SavedPaths // nil if the step has none, or if the owner died while it made them
	State   record.State          // what was imposed on the step
	Ending  bool

	// These leave out the tasks that have been released.
	TaskIDs []string // in order of arrival
	Tasks   map[string]Task
	Exits   map[string]Exit
	Peaks   map[string]record.Usage // by the id of a task or of the step
	Done    map[string]Done
	Repeats map[string]runs.Repeats

	Finished sums.Finished // the tasks that have been released, and that got a record
	StepDone *record.Step  // nil unless the step's final record has been committed
	Damaged  bool          // some line is neither whole nor merely cut short

	lastToMake map[string]string // the id of the last task that was about to make a directory, by its path
}

// Read replays a journal. It passes over lines that are damaged, or that a crash or a full disk cut short.
func Read(journal io.Reader) (*Replay, error) {
	r := &Replay{
		Tasks: map[string]Task{}, Exits: map[string]Exit{}, Peaks: map[string]record.Usage{}, Done: map[string]Done{},
		Repeats: map[string]runs.Repeats{}, lastToMake: map[string]string{},
	}
	if err := r.readLines(journal); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *Replay) readLines(from io.Reader) error {
	lines := bufio.NewReader(from)
	for {
		line, err := lines.ReadBytes('\n')
		atEnd := errors.Is(err, io.EOF)
		if err != nil && !atEnd {
			return err
		}
		if r.Begin == nil {
			if err := checkVersion(line); err != nil {
				return err
			}
		}
		var entry Entry
		if json.Unmarshal(line, &entry) == nil {
			r.Apply(entry)
		} else if !isCutShort(line) {
			r.Damaged = true
		}
		if atEnd {
			r.TaskIDs = slices.DeleteFunc(r.TaskIDs, func(id string) bool { return r.Tasks[id].ID == "" })
			return nil
		}
	}
}

// isCutShort reports whether a line is empty, or the beginning of a good one.
func isCutShort(line []byte) bool {
	err := json.NewDecoder(bytes.NewReader(bytes.TrimSuffix(line, []byte("\n")))).Decode(new(json.RawMessage))
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// readContinuation goes on with the continuation of a journal, and reports whether it was one. A crash
// can leave one behind whose lines a rewrite has already taken in.
func (r *Replay) readContinuation(from io.ReaderAt) (bool, error) {
	var first Entry
	_ = json.NewDecoder(fromStart(from)).Decode(&first)
	if r.Begin != nil && first.Continues != r.Begin.Rewrites {
		return false, nil
	}
	return true, r.readLines(fromStart(from))
}

func fromStart(file io.ReaderAt) io.Reader { return io.NewSectionReader(file, 0, math.MaxInt64) }

// entries returns the fewest entries from which the same state follows, apart from the folding of Finished.
func (r *Replay) entries() []Entry {
	entries := []Entry{{Begin: r.Begin}}
	for _, path := range r.Mkdirs {
		entries = append(entries, Entry{Mkdir: path})
	}
	finished := r.Finished
	finished.Fold()
	entries = append(entries,
		Entry{Cgroups: r.Cgroups}, Entry{State: r.State}, Entry{Ending: r.Ending},
		Entry{Finished: &finished}, Entry{StepDone: r.StepDone},
	)
	for _, id := range r.TaskIDs {
		entries = append(entries, Entry{Task: new(r.Tasks[id])})
		if exit, ok := r.Exits[id]; ok {
			entries = append(entries, Entry{Exit: &TaskExit{ID: id, Exit: exit}})
		}
		if repeats, ok := r.Repeats[id]; ok {
			entries = append(entries, Entry{Launches: &Launches{ID: id, Repeats: repeats}})
		}
		if done, ok := r.Done[id]; ok {
			entries = append(entries, Entry{Done: &done})
		}
	}
	for _, id := range append(slices.Clip(r.TaskIDs), r.Begin.Spec.StepID(r.Begin.Spec.Start)) {
		if usage, ok := r.Peaks[id]; ok {
			entries = append(entries, Entry{Peak: &Peak{ID: id, Usage: usage}})
		}
	}
	return slices.DeleteFunc(entries, func(e Entry) bool { return e == Entry{} })
}

// checkVersion refuses the first line of a later format. It decodes nothing but the version, because
// the rest of such a line need not fit [Begin].
func checkVersion(line []byte) error {
	var first struct{ Begin struct{ Version int } }
	if json.Unmarshal(line, &first) == nil && first.Begin.Version > Version {
		return fmt.Errorf("it has format %d, and this acctd reads up to %d; use the newer acctd",
			first.Begin.Version, Version)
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
	case e.Task != nil && e.Task.ID != "":
		if _, ok := r.Tasks[e.Task.ID]; !ok {
			r.TaskIDs = append(r.TaskIDs, e.Task.ID)
		}
		r.Tasks[e.Task.ID] = *e.Task
		r.reassignDirectory(e.Task)
	case e.Exit != nil:
		r.Exits[e.Exit.ID] = e.Exit.Exit
	case e.Peak != nil:
		r.Peaks[e.Peak.ID] = e.Peak.Usage
	case e.Launches != nil:
		r.Repeats[e.Launches.ID] = e.Launches.Repeats
	case e.Drop != "":
		if task, ok := r.Tasks[e.Drop]; ok {
			task.Placed = false
			r.Tasks[e.Drop] = task
		}
	case e.Done != nil:
		r.Done[e.Done.Record.ID] = *e.Done
	case e.Released != "":
		r.release(e.Released)
	case e.StepDone != nil:
		r.StepDone = e.StepDone
	case e.Finished != nil:
		r.Finished = *e.Finished
	}
	r.Ending = r.Ending || e.Ending
	r.State = r.State.Over(e.State)
}

func (r *Replay) release(id string) {
	if done, ok := r.Done[id]; ok {
		r.Finished.Add(done.Record, done.HadCgroup)
	}
	delete(r.Tasks, id)
	delete(r.Exits, id)
	delete(r.Peaks, id)
	delete(r.Done, id)
	delete(r.Repeats, id)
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

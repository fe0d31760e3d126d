package gather

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/record"
)

// past is what a journal tells.
type past struct {
	begin    *beginEntry // nil if its owner died before the first line
	intended []string
	cgroups  *hierarchy.Whereabouts
	order    []string // of the tasks' ids
	tasks    map[string]taskEntry
	named    map[string]string // the id of the last task that meant to make a directory, by its path
	exits    map[string]Exit
	peaks    map[string]record.Usage
	state    record.State
	ending   bool
}

// readPast passes over lines that a crash or a full disk cut short.
func readPast(journal io.Reader) (*past, error) {
	p := &past{tasks: map[string]taskEntry{}, named: map[string]string{}, exits: map[string]Exit{}, peaks: map[string]record.Usage{}}
	for lines := bufio.NewReader(journal); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		var later struct{ Begin struct{ Version int } }
		if p.begin == nil && json.Unmarshal(line, &later) == nil && later.Begin.Version > journalVersion {
			return nil, fmt.Errorf("it has format %d, and this acctd reads up to %d; use the newer acctd", later.Begin.Version, journalVersion)
		}
		var e entry
		if json.Unmarshal(line, &e) == nil {
			p.apply(e)
		}
		if err != nil {
			return p, nil
		}
	}
}

func (p *past) apply(e entry) {
	switch {
	case e.Begin != nil:
		p.begin = e.Begin
	case e.Intend != "":
		p.intended = append(p.intended, e.Intend)
	case e.Cgroups != nil:
		p.cgroups = e.Cgroups
	case e.Task != nil:
		if _, known := p.tasks[e.Task.ID]; !known {
			p.order = append(p.order, e.Task.ID)
		}
		p.tasks[e.Task.ID] = *e.Task
		p.passName(e.Task)
	case e.Exit != nil:
		p.exits[e.Exit.ID] = e.Exit.Exit
	case e.Peak != nil:
		p.peaks[e.Peak.ID] = e.Peak.Usage
	case e.Drop != "":
		task := p.tasks[e.Drop]
		task.Placed = false
		p.tasks[e.Drop] = task
	}
	p.ending = p.ending || e.Ending
	p.state = p.state.Over(e.State)
}

// passName takes a directory from a task that never got into it, once a later task means to make it.
// Without an inode the earlier entry would claim whatever has that name.
func (p *past) passName(later *taskEntry) {
	if later.Placed || len(later.Cgroup) == 0 {
		return
	}
	path := later.Cgroup[0].Path
	if earlier, known := p.tasks[p.named[path]]; known && earlier.ID != later.ID && !earlier.Placed {
		earlier.Cgroup = nil
		p.tasks[earlier.ID] = earlier
	}
	p.named[path] = later.ID
}

// isDaemons reports whether a journal was begun by a resident gatherer since the node booted. It
// takes no lock: a daemon that is just starting would take the step for another process's.
func (g *Gatherer) isDaemons(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var first entry
	return json.NewDecoder(file).Decode(&first) == nil && first.Begin != nil && first.Begin.Resident && first.Begin.Boot == g.host.boot
}

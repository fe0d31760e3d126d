package hierarchy

import (
	"fmt"

	"github.com/acctd/acctd/sampler"
	"github.com/acctd/acctd/store"
)

// Task is the cgroup of one task. No process can be added to it.
type Task struct {
	recordID string
	dirs     group
	watched  bool
}

// ReopenTask returns a task of a reopened step. A place without an inode was about to be made when
// the process that stored it died: whatever has that name in the step is the task.
func (s *Step) ReopenTask(address Address, recordID string) *Task {
	task := &Task{recordID: recordID, watched: s.watched}
	for _, d := range s.find(address) {
		now, err := child(d.parent, d.Roles, d.name())
		ours := d.Inode == now.Inode || (d.Inode == 0 && s.holds(d))
		if err == nil && ours {
			task.dirs = append(task.dirs, now)
		}
	}
	return task
}

func (s *Step) holds(d heldDir) bool {
	for _, file := range s.files {
		if file == d.parent {
			return true
		}
	}
	return false
}

// Exists reports whether the task's cgroup was there when it was made or reopened.
func (t *Task) Exists() bool { return len(t.dirs) > 0 }

// View returns the task's cgroup for the sampler.
func (t *Task) View() sampler.Cgroup { return t.dirs.view() }

// Address returns what [Step.ReopenTask] takes.
func (t *Task) Address() Address { return t.dirs.address() }

// Empty reports whether no process is left in the task.
func (t *Task) Empty() bool { return t.dirs.empty() }

// Occupied reports whether the task has a process that is not already exiting.
func (t *Task) Occupied() bool {
	pids, _ := t.dirs.processes()
	return len(pids) > 0
}

// Discard removes the cgroup of a task whose program never ran, and which therefore gets no record.
func (t *Task) Discard() error {
	if t.watched {
		return nil
	}
	return t.dirs.remove()
}

// Release removes the task's cgroup, with any that it nested. After an error it can be repeated.
func (t *Task) Release(receipt store.Receipt) error {
	if !receipt.Covers(t.recordID) {
		return fmt.Errorf("task %s has no final record on disk, so its cgroup must stay", t.recordID)
	}
	return t.Discard()
}

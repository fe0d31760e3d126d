// Package notes keeps small files that outlive the daemon, named by the id of a task or step.
//
// Each running task has an exit note, in which the task's parent writes the exit. An exit therefore
// needs no daemon at the time: the next one reads it. The daemon also keeps notes of its own about
// steps, and the gatherer puts its journals into the same directory when the disk is full.
//
// Only the daemon can enter the directory. A parent gets a descriptor of its note, which also works
// from a container. A user can fill any file system of which they hold a descriptor, so the directory
// lies in /dev/shm, which they can fill anyway.
package notes

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/statedir"
	"github.com/acctd/acctd/internal/node/wire"
)

// Dir is the directory of notes. A nil Dir keeps no notes, and all its methods work.
type Dir struct {
	root     *os.Root
	storeDir string
}

// Open finds the notes of the previous daemon, given the directory of the node's store, or makes an
// empty directory. If it fails, the result is nil and can still be used.
func Open(storeDir string) (*Dir, error) {
	d := &Dir{storeDir: storeDir}
	if path, err := os.Readlink(d.link()); err == nil && d.openRoot(path) == nil {
		return d, nil
	}
	path, err := os.MkdirTemp("/dev/shm", "acctd-notes-")
	if err != nil {
		path, err = os.MkdirTemp("", "acctd-notes-")
	}
	if err != nil {
		return nil, err
	}
	_ = os.Remove(d.link())
	if err := errors.Join(os.Symlink(path, d.link()), d.openRoot(path)); err != nil {
		_ = os.Remove(path)
		return nil, err
	}
	return d, nil
}

// link returns the path of the symbolic link to the directory. The directory itself has a random name,
// so that no user can make it first.
func (d *Dir) link() string { return filepath.Join(d.storeDir, "notes") }

// openRoot checks the directory's owner, because after a reboot anyone may have made one of that name.
func (d *Dir) openRoot(path string) error {
	var stat syscall.Stat_t
	if err := syscall.Lstat(path, &stat); err != nil {
		return err
	}
	if int(stat.Uid) != os.Geteuid() || stat.Mode&(syscall.S_IFMT|0o777) != syscall.S_IFDIR|0o700 {
		return fmt.Errorf("%s is not the daemon's own directory", path)
	}
	var err error
	d.root, err = os.OpenRoot(path)
	return err
}

// Configure returns the options with which a gatherer reads the exit notes, and puts journals here
// when the disk is full.
func (d *Dir) Configure(options gather.Options) gather.Options {
	options.LateExit = d.readExit
	if d != nil {
		options.SpareDir = d.root.Name()
	}
	return options
}

// readExit returns a task's exit, if its parent has written a valid one.
func (d *Dir) readExit(taskID string) (gather.Exit, bool) {
	var exit wire.Exit
	if !d.Load(taskID, &exit) {
		return gather.Exit{}, false
	}
	return exit.Plausible(time.Now()), true
}

// Create returns an empty note that is open for writing, or nil if none can be made.
func (d *Dir) Create(id string) *os.File {
	if d == nil {
		return nil
	}
	note, _ := d.root.OpenFile(id, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	return note
}

// Save writes a value to a note as JSON, if there is room.
func (d *Dir) Save(id string, value any) {
	if note := d.Create(id); note != nil {
		_ = json.NewEncoder(note).Encode(value)
		_ = note.Close()
	}
}

// Load decodes a note, and reports whether there was a valid one.
func (d *Dir) Load(id string, into any) bool {
	if d == nil {
		return false
	}
	note, err := d.root.Open(id)
	if err != nil {
		return false
	}
	defer note.Close()
	return json.NewDecoder(io.LimitReader(note, wire.MaxNote)).Decode(into) == nil
}

// Remove removes a note, if there is one.
func (d *Dir) Remove(id string) {
	if d != nil {
		_ = d.root.Remove(id)
	}
}

// Sweep removes the notes of the tasks and steps that are not open.
func (d *Dir) Sweep(isOpen func(id string) bool) {
	if d == nil {
		return
	}
	entries, _ := os.ReadDir(d.root.Name())
	for _, entry := range entries {
		if !isJournal(entry) && !isOpen(entry.Name()) {
			d.Remove(entry.Name())
		}
	}
}

// SweepIfNoStepIsOpen removes all notes if no journal is left, and so no task that could need one.
func (d *Dir) SweepIfNoStepIsOpen() {
	if d != nil && !mayHoldJournals(statedir.JournalDir(d.storeDir)) && !mayHoldJournals(d.root.Name()) {
		d.Sweep(func(string) bool { return false })
	}
}

func isJournal(entry os.DirEntry) bool { return statedir.BelongsToJournal(entry.Name()) }

func mayHoldJournals(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err != nil || slices.ContainsFunc(entries, isJournal)
}

// Close removes the directory if it is empty, and else leaves it for the next daemon.
func (d *Dir) Close() {
	if d == nil {
		return
	}
	_ = d.root.Close()
	if os.Remove(d.root.Name()) == nil {
		_ = os.Remove(d.link())
	}
}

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
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/statedir"
	"github.com/acctd/acctd/internal/base/unseen"
	"github.com/acctd/acctd/internal/node/wire"
)

// Dir is the directory of notes. It is safe for concurrent use. A nil Dir keeps no notes, and all its
// methods work.
type Dir struct {
	storeDir string
	// wiped is called when the directory turns out to have been deleted. It may be nil.
	wiped func(path string)

	mu   sync.RWMutex
	root *os.Root // nil while no directory can be made
}

// Open finds the notes of the previous daemon, given the directory of the node's store, or makes an
// empty directory. If it fails, the result can still be used, and [Dir.Restore] tries again.
func Open(storeDir string) (*Dir, error) {
	return OpenWatched(storeDir, nil)
}

// OpenWatched is [Open], and has wiped called whenever the directory turns out to have been deleted.
func OpenWatched(storeDir string, wiped func(path string)) (*Dir, error) {
	d := &Dir{storeDir: storeDir, wiped: wiped}
	// A daemon that stops with no notes removes the link too, and a reboot ends the tasks anyway.
	if made, err := os.Lstat(link(storeDir)); err == nil && wiped != nil && made.ModTime().After(unseen.BootTime()) {
		if _, err := os.Stat(link(storeDir)); errors.Is(err, fs.ErrNotExist) {
			wiped(link(storeDir))
		}
	}
	return d, d.Restore()
}

// Restore makes the directory and the link to it again if either has been deleted. An epilog that empties
// /dev/shm does that to the one, and the removal of the state directory to the other.
func (d *Dir) Restore() error {
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.root != nil && !d.isInPlace() {
		if d.wiped != nil {
			d.wiped(d.root.Name())
		}
		_ = d.root.Close()
		d.root = nil
	}
	linked, _ := os.Readlink(link(d.storeDir))
	if d.root == nil && d.openRoot(linked) != nil {
		path, err := os.MkdirTemp("/dev/shm", "acctd-notes-")
		if err != nil {
			path, err = os.MkdirTemp("", "acctd-notes-")
		}
		if err == nil {
			err = d.openRoot(path)
		}
		if err != nil {
			return err
		}
	}
	if linked == d.root.Name() {
		return nil
	}
	_ = os.Remove(link(d.storeDir))
	return os.Symlink(d.root.Name(), link(d.storeDir))
}

func (d *Dir) isInPlace() bool {
	held, errHeld := d.root.Stat(".")
	found, errFound := os.Lstat(d.root.Name())
	return errHeld == nil && errFound == nil && os.SameFile(held, found)
}

// link returns the path of the symbolic link to the directory. The directory itself has a random name,
// so that no user can make it first.
func link(storeDir string) string { return filepath.Join(storeDir, "notes") }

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

// use calls do with the directory, if there is one.
func (d *Dir) use(do func(*os.Root)) {
	if d == nil {
		return
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.root != nil {
		do(d.root)
	}
}

// Configure returns the options with which a gatherer reads the exit notes, and puts journals here
// when the disk is full.
func (d *Dir) Configure(options gather.Options) gather.Options {
	options.LateExit = d.readExit
	if d != nil {
		options.SpareDir = SpareDir(d.storeDir)
	}
	return options
}

// SpareDir returns the path that leads to the directory whenever a store has one.
func SpareDir(storeDir string) string { return link(storeDir) }

// LendSpare is for a gatherer that is no daemon. If the store's disk is full, it makes the directory of
// [SpareDir]. The function that it returns removes that if it is empty, unless it may be a daemon's.
func LendSpare(storeDir string, diskFull bool) (done func()) {
	if _, err := os.Readlink(link(storeDir)); err != nil && !diskFull {
		return func() {}
	}
	if _, err := os.Stat(statedir.DaemonLock(storeDir)); err == nil && !diskFull {
		return func() {}
	}
	d, _ := Open(storeDir) // without it, the job runs without a journal
	return func() {
		if _, err := os.Stat(statedir.DaemonLock(storeDir)); err != nil {
			d.Close()
		}
	}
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
func (d *Dir) Create(id string) (note *os.File) {
	create := func(root *os.Root) { note, _ = root.OpenFile(id, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600) }
	d.use(create)
	if note == nil {
		_ = d.Restore()
		d.use(create)
	}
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
	var note *os.File
	d.use(func(root *os.Root) { note, _ = root.Open(id) })
	if note == nil {
		return false
	}
	defer note.Close()
	return json.NewDecoder(io.LimitReader(note, wire.MaxNote)).Decode(into) == nil
}

// Remove removes a note, if there is one.
func (d *Dir) Remove(id string) {
	d.use(func(root *os.Root) { _ = root.Remove(id) })
}

func (d *Dir) list() (entries []os.DirEntry) {
	d.use(func(root *os.Root) { entries, _ = fs.ReadDir(root.FS(), ".") })
	return entries
}

// Sweep removes the notes of the tasks and steps that are not open.
func (d *Dir) Sweep(isOpen func(id string) bool) {
	for _, entry := range d.list() {
		if !isJournal(entry) && !isOpen(entry.Name()) {
			d.Remove(entry.Name())
		}
	}
}

// SweepIfNoStepIsOpen removes all notes if no journal is left, and so no task that could need one.
func (d *Dir) SweepIfNoStepIsOpen() {
	if d != nil && !d.HasJournals() {
		d.Sweep(func(string) bool { return false })
	}
}

// HasJournals reports whether the store may have an open step, on its disk or here.
func (d *Dir) HasJournals() bool {
	onDisk, err := os.ReadDir(statedir.JournalDir(d.storeDir))
	return (err != nil && !errors.Is(err, fs.ErrNotExist)) || slices.ContainsFunc(append(onDisk, d.list()...), isJournal)
}

func isJournal(entry os.DirEntry) bool { return statedir.BelongsToJournal(entry.Name()) }

// Close removes the directory if it is empty, and else leaves it for the next daemon.
func (d *Dir) Close() {
	d.use(func(root *os.Root) {
		if d.isInPlace() && os.Remove(root.Name()) == nil {
			_ = os.Remove(link(d.storeDir))
		}
		_ = root.Close()
	})
}

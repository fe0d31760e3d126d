package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
)

const maxNoteBytes = 1024

// notebook holds a note for each running task, in which the task's parent writes the exit. Notes
// outlive the daemon, so an exit needs no daemon at the time. A step may have one too; see [guests].
// The gatherer's journals spill into the same directory when the disk is full.
//
// Only the daemon can enter the directory; the parent gets a descriptor, which also works from a
// container. It lies in /dev/shm because a user can fill whatever they hold a descriptor of, and
// that is a place which they can fill anyway. A nil notebook keeps no notes.
type notebook struct {
	dir  *os.Root
	link string // in the state directory; leads to dir, whose name nobody can guess and take first
}

// openNotebook finds the notes of the previous daemon of this state directory, or starts afresh.
func openNotebook(stateDir string) (*notebook, error) {
	n := &notebook{link: filepath.Join(stateDir, "notes")}
	if path, err := os.Readlink(n.link); err == nil && n.enter(path) == nil {
		return n, nil
	}
	path, err := os.MkdirTemp("/dev/shm", "acctd-notes-")
	if err != nil {
		if path, err = os.MkdirTemp("", "acctd-notes-"); err != nil {
			return nil, err
		}
	}
	_ = os.Remove(n.link)
	if err := errors.Join(os.Symlink(path, n.link), n.enter(path)); err != nil {
		_ = os.Remove(path)
		return nil, err
	}
	return n, nil
}

// enter checks the directory, since after a reboot anyone may have made one of that name.
func (n *notebook) enter(path string) error {
	var stat syscall.Stat_t
	if err := syscall.Lstat(path, &stat); err != nil {
		return err
	}
	if int(stat.Uid) != os.Geteuid() || stat.Mode&(syscall.S_IFMT|0o777) != syscall.S_IFDIR|0o700 {
		return fmt.Errorf("%s is not the daemon's own directory", path)
	}
	var err error
	n.dir, err = os.OpenRoot(path)
	return err
}

// create returns an empty note, or nil if there can be none.
func (n *notebook) create(id string) *os.File {
	if n == nil {
		return nil
	}
	note, _ := n.dir.OpenFile(id, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	return note
}

// read returns the exit, if the task's parent has written a valid one.
func (n *notebook) read(taskID string) (gather.Exit, bool) {
	var exit wire.Exit
	if !n.load(taskID, &exit) {
		return gather.Exit{}, false
	}
	return exit.Plausible(time.Now()), true
}

func (n *notebook) load(id string, into any) bool {
	if n == nil {
		return false
	}
	note, err := n.dir.Open(id)
	if err != nil {
		return false
	}
	defer note.Close()
	return json.NewDecoder(io.LimitReader(note, maxNoteBytes)).Decode(into) == nil
}

// save writes a note of the daemon's own, if there is room.
func (n *notebook) save(id string, value any) {
	if note := n.create(id); note != nil {
		_ = json.NewEncoder(note).Encode(value)
		_ = note.Close()
	}
}

func (n *notebook) remove(id string) {
	if n != nil {
		_ = n.dir.Remove(id)
	}
}

// lend has a gatherer use the notebook.
func (n *notebook) lend(options gather.Options) gather.Options {
	if options.LateExit = n.read; n != nil {
		options.SpareDir = n.dir.Name()
	}
	return options
}

func isJournal(entry os.DirEntry) bool { return strings.Contains(entry.Name(), ".jsonl") }

func holdsJournals(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err != nil || slices.ContainsFunc(entries, isJournal)
}

// sweep removes the notes of tasks and steps that are no longer open.
func (n *notebook) sweep(open func(id string) bool) {
	if n == nil {
		return
	}
	entries, _ := os.ReadDir(n.dir.Name())
	for _, entry := range entries {
		if !isJournal(entry) && !open(entry.Name()) {
			n.remove(entry.Name())
		}
	}
}

// close leaves the directory for the next daemon only if it holds notes.
func (n *notebook) close() {
	if n == nil {
		return
	}
	_ = n.dir.Close()
	if os.Remove(n.dir.Name()) == nil {
		_ = os.Remove(n.link)
	}
}

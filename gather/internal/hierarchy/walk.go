package hierarchy

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// maxOpenLevels is how many directories a walk holds open below its top. A task may nest cgroups as deep
// and as wide as it likes, so a walk keeps nothing of the levels above these, and lists no directory whole.
const maxOpenLevels = 16

// walk visits d and the cgroups below it, children first. It passes over those that vanish, goes on after
// an error, and returns the first one.
func (d heldDir) walk(visit func(heldDir, *os.File) error) error {
	top, err := d.open()
	if gone(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer top.Close()
	w := walker{top: top, roles: d.Roles}
	defer w.close()
	for {
		if nested, ok := w.nextChild(w.current()); ok {
			w.descend(nested)
			continue
		}
		if w.depth == 0 {
			w.note(visit(d, top))
			return w.err
		}
		if err := w.ascend(visit); err != nil {
			w.note(err)
			// The way back is lost, as when the directory was removed. The top still knows its own place.
			w.close()
		}
	}
}

// walker is the place of a walk. Each open directory remembers how far it has been listed.
type walker struct {
	top   *os.File
	roles roles
	depth int     // of the current directory; the top has 0
	open  []level // the current directory and its nearest ancestors below the top, the deepest last
	err   error
}

// level is a directory that a walk has open.
type level struct {
	file  *os.File
	name  string // in its parent; empty if the walk has come to it from below
	inode uint64
}

func (w *walker) current() *os.File {
	if w.depth == 0 {
		return w.top
	}
	return w.open[len(w.open)-1].file
}

func (w *walker) note(err error) {
	if w.err == nil && !gone(err) {
		w.err = err
	}
}

// nextChild returns the name of the next directory in dir.
func (w *walker) nextChild(dir *os.File) (name string, ok bool) {
	for {
		entries, err := dir.ReadDir(1)
		if len(entries) == 0 {
			if !errors.Is(err, io.EOF) {
				w.note(err)
			}
			return "", false
		}
		if entries[0].IsDir() {
			return entries[0].Name(), true
		}
	}
}

// openLevel opens a directory under a short name, since its true path may have any length.
func (w *walker) openLevel(in *os.File, name string) (level, error) {
	file, inode, err := openDirAs(int(in.Fd()), name, w.top.Name()+"/...")
	return level{file, name, inode}, err
}

func (w *walker) descend(name string) {
	nested, err := w.openLevel(w.current(), name)
	if err != nil {
		w.note(err)
		return
	}
	if len(w.open) == maxOpenLevels {
		_ = w.open[0].file.Close()
		w.open = slices.Delete(w.open, 0, 1)
	}
	w.open = append(w.open, nested)
	w.depth++
}

// ascend visits the current directory, and goes on in its parent. The kernel never moves a cgroup to
// another parent, so ".." leads back the way that the walk came.
func (w *walker) ascend(visit func(heldDir, *os.File) error) error {
	done := w.open[len(w.open)-1]
	defer done.file.Close()
	w.open = w.open[:len(w.open)-1]
	w.depth--
	switch {
	case w.depth > 0 && len(w.open) == 0:
		parent, err := w.openLevel(done.file, "..")
		if err != nil {
			return err
		}
		parent.name = ""
		w.open = append(w.open, parent)
		done.name = w.skipPast(parent.file, done.inode)
	case done.name == "": // the parent is the top, whose listing must keep its place
		again, err := w.openLevel(w.top, ".")
		if err != nil {
			return err
		}
		defer again.file.Close()
		done.name = w.skipPast(again.file, done.inode)
	}
	if done.name != "" {
		path := filepath.Join(w.current().Name(), done.name)
		w.note(visit(heldDir{Dir{w.roles, path, done.inode}, w.current()}, done.file))
	}
	return nil
}

// skipPast lists dir up to the child with the given inode, and returns its name. If that child is gone,
// it returns nothing, and the listing starts again.
func (w *walker) skipPast(dir *os.File, inode uint64) string {
	for {
		name, ok := w.nextChild(dir)
		if !ok {
			_, _ = dir.Seek(0, io.SeekStart)
			return ""
		}
		if nested, err := child(dir, w.roles, name); err == nil && nested.Inode == inode {
			return name
		}
	}
}

// close closes all directories below the top, and returns to it.
func (w *walker) close() {
	for _, l := range w.open {
		_ = l.file.Close()
	}
	w.open, w.depth = nil, 0
}

// processes returns the pids in the cgroup and below it. The collector is never one of them,
// although v1 lists it while its launching thread is inside.
func (g group) processes() ([]int, error) {
	if len(g) == 0 {
		return nil, nil
	}
	var pids []int
	err := g[0].walk(func(_ heldDir, file *os.File) error {
		text, err := readFile(file, "cgroup.procs")
		if errors.Is(err, unix.EOPNOTSUPP) { // threaded: its domain lists the processes
			return nil
		}
		for field := range strings.FieldsSeq(text) {
			// A process outside our pid namespace is listed as 0, which kill takes for our own group.
			if pid, _ := strconv.Atoi(field); pid > 0 && pid != os.Getpid() {
				pids = append(pids, pid)
			}
		}
		return err
	})
	return pids, err
}

// empty reports whether no process is left in the cgroup or below it.
func (g group) empty() bool {
	if len(g) == 0 || !g[0].Roles.has(unified) {
		pids, err := g.processes()
		return err == nil && len(pids) == 0
	}
	var events string
	err := g[0].with(func(file *os.File) (err error) {
		events, err = readFile(file, "cgroup.events")
		return err
	})
	return gone(err) || strings.Contains(events, "populated 0")
}

// remove removes the cgroup with all that is nested in it. It can be repeated.
func (g group) remove() error {
	var errs []error
	for _, d := range g {
		errs = append(errs, d.remove())
	}
	return errors.Join(errs...)
}

// remove retries briefly: a process that has been reaped can hold its cgroup until it leaves its CPU.
func (d heldDir) remove() error {
	err := d.rmdir()
	for pause := time.Millisecond; errors.Is(err, unix.EBUSY) && pause < 100*time.Millisecond; pause *= 2 {
		if err = d.walk(func(nested heldDir, _ *os.File) error { return nested.rmdir() }); err != nil {
			time.Sleep(pause)
		}
	}
	return err
}

package sampler

import (
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Limits on what a task can make the collector read.
const (
	maxNestedCgroups = 256
	maxNestedDepth   = 8
	maxListBytes     = 1 << 20 // of cgroup.procs: over 130,000 processes
)

// cgroupDirs are the directories of one cgroup, in each hierarchy. It must not be copied.
type cgroupDirs struct {
	unified, memoryV1, cpuacct directory
	memory                     *directory // the one that has the memory controller, or nil
}

func (c *cgroupDirs) init(cgroup Cgroup, budget *descriptorBudget) {
	c.unified = directory{Dir: cgroup.Unified, budget: budget}
	c.memoryV1 = directory{Dir: cgroup.Memory, budget: budget}
	c.cpuacct = directory{Dir: cgroup.CPUAcct, budget: budget}
	switch {
	case !cgroup.Memory.present():
	case cgroup.Memory == cgroup.Unified:
		c.memory = &c.unified
	default:
		c.memory = &c.memoryV1
	}
}

func (c *cgroupDirs) memoryIsV1() bool { return c.memory == &c.memoryV1 }
func (c *cgroupDirs) lost() bool       { return c.unified.lost || c.memoryV1.lost || c.cpuacct.lost }

func (c *cgroupDirs) close() {
	c.unified.close()
	c.memoryV1.close()
	c.cpuacct.close()
}

// directory is the one gateway to a cgroup's files. It is open only during a poll that needs it.
type directory struct {
	Dir
	budget *descriptorBudget
	opener func() (int, error)
	fd     int
	isOpen bool
	nested bool // it had child cgroups when it was last opened
	lost   bool // it vanished, or a file in it did, or its counters fell
}

func (d *directory) open() bool {
	if d.isOpen || !d.present() {
		return d.isOpen
	}
	if d.Name == ".." || strings.Contains(d.Name, "/") {
		d.lost = true
		return false
	}
	fd, err := d.openInParent()
	if err != nil {
		d.lost = d.lost || vanished(err)
		return false
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Ino != d.Inode {
		_ = unix.Close(fd)
		d.lost = true
		return false
	}
	d.fd, d.isOpen = fd, true
	d.nested = stat.Nlink > 2 // a directory has two links, and one more for each directory in it
	return true
}

// openInParent keeps the parent's descriptor from being closed and reused during the call.
func (d *directory) openInParent() (int, error) {
	if d.opener == nil {
		parent, err := d.Parent.SyscallConn()
		if err != nil {
			return -1, err
		}
		// The closures are made once, since a steady poll must not allocate.
		var fd int
		open := func(at uintptr) { fd, err = openAt(int(at), d.Name, unix.O_PATH|unix.O_DIRECTORY) }
		d.opener = func() (int, error) {
			if closed := parent.Control(open); closed != nil {
				return -1, closed
			}
			return fd, err
		}
	}
	return d.opener()
}

func (d *directory) close() {
	if d.isOpen {
		_ = unix.Close(d.fd)
		d.isOpen = false
	}
}

// openFile returns a descriptor for f, which the caller passes to done.
func (d *directory) openFile(f *file, name string, flags int) (int, bool) {
	if f.held {
		return int(f.fd), true
	}
	if f.missing || !d.open() {
		return -1, false
	}
	fd, err := openAt(d.fd, name, flags)
	if vanished(err) {
		// A file that was there before has gone with its cgroup. Otherwise this kernel lacks it.
		f.missing = !f.opened
		d.lost = d.lost || f.opened
	}
	return fd, err == nil
}

// done holds or closes a descriptor from openFile, after a read that ended with err.
func (d *directory) done(f *file, fd int, err error) {
	if !f.held {
		f.keep(fd, d.budget)
	}
	if vanished(err) {
		d.lost = true
		f.release(d.budget)
	}
}

// read returns the text of f, and whether it could be read.
func (d *directory) read(f *file, name string, into *buffer) ([]byte, bool) {
	return d.readFile(f, name, into, false)
}

// readCounter is read for a file that [preadCounter] may read.
func (d *directory) readCounter(f *file, name string, into *buffer) ([]byte, bool) {
	return d.readFile(f, name, into, true)
}

// readFile takes a flag and not a function, with which every buffer would move to the heap.
func (d *directory) readFile(f *file, name string, into *buffer, counter bool) (text []byte, ok bool) {
	fd, ok := d.openFile(f, name, unix.O_RDONLY)
	if !ok {
		return nil, false
	}
	var err error
	if counter {
		text, err = preadCounter(fd, into[:])
	} else {
		text, err = pread(fd, into[:])
	}
	d.done(f, fd, err)
	return text, err == nil
}

// readOnce is read for a file that is needed too seldom to be held, and that may be missing.
func (d *directory) readOnce(name string, into *buffer) []byte {
	text, _ := d.read(new(file), name, into)
	return text
}

// readAt returns the text of a file in a nested cgroup, or nothing.
func readAt(dir int, name string, into *buffer) []byte {
	fd, err := openAt(dir, name, unix.O_RDONLY)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	text, _ := pread(fd, into[:])
	return text
}

// readList returns the text of a file that the kernel hands out a page at a time.
func readList(fd int, into *buffer) ([]byte, error) {
	const surelyWhole = 4096 - 128 // a page, less the longest line
	text, err := pread(fd, into[:])
	for n := len(text); err == nil && n > surelyWhole && len(text) < maxListBytes; {
		if cap(text)-len(text) < len(into)/2 {
			text = append(make([]byte, 0, 2*cap(text)), text...)
		}
		n, err = unix.Pread(fd, text[len(text):cap(text)], int64(len(text)))
		text = text[:len(text)+max(n, 0)]
	}
	return text, err
}

// walk visits the cgroups that a task has made below its own, up to the limits.
func (d *directory) walk(visit func(dir int)) {
	if d.open() && d.nested {
		left := maxNestedCgroups
		walkBelow(d.fd, ".", maxNestedDepth, &left, visit)
	}
}

func walkBelow(parent int, name string, depth int, left *int, visit func(dir int)) {
	fd, err := openAt(parent, name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	if name != "." {
		visit(fd)
	}
	for depth > 0 && *left > 0 {
		entries, err := dir.ReadDir(128)
		for _, entry := range entries {
			if entry.IsDir() && *left > 0 {
				*left--
				walkBelow(fd, entry.Name(), depth-1, left, visit)
			}
		}
		if errors.Is(err, io.EOF) || len(entries) == 0 {
			return
		}
	}
}

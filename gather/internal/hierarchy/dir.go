package hierarchy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/sampler"
)

// Dir is one directory of a cgroup. With the boot id, its inode tells it from any later directory
// of the same name.
type Dir struct {
	Roles roles  `json:"roles"`
	Path  string `json:"path"`
	Inode uint64 `json:"inode,omitempty"`
}

// Address is a cgroup's directories in all the hierarchies in use, in a form that can be stored.
type Address []Dir

// MemoryInode returns the inode of the directory that has the memory controller, or 0.
func (a Address) MemoryInode() uint64 {
	for _, dir := range a {
		if dir.Roles.has(memory) {
			return dir.Inode
		}
	}
	return 0
}

// heldDir is a Dir with its parent held open. The owner of a delegated subtree can rename and replace
// directories at any time, so all work starts from that descriptor and checks the inode.
type heldDir struct {
	Dir
	parent *os.File
}

func (d heldDir) name() string { return filepath.Base(d.Path) }

// open returns the directory itself, or fs.ErrNotExist if it is gone or was replaced.
func (d heldDir) open() (*os.File, error) {
	file, inode, err := openDir(d.parent, d.name())
	if err == nil && inode != d.Inode {
		_ = file.Close()
		return nil, &fs.PathError{Op: "open", Path: d.Path, Err: fs.ErrNotExist}
	}
	return file, err
}

// with runs use on the open directory.
func (d heldDir) with(use func(*os.File) error) error {
	file, err := d.open()
	if err != nil {
		return err
	}
	defer file.Close()
	return use(file)
}

// openDir opens a directory in parent, or by its absolute path if parent is nil.
func openDir(parent *os.File, name string) (*os.File, uint64, error) {
	at, path := unix.AT_FDCWD, name
	if parent != nil {
		at, path = int(parent.Fd()), filepath.Join(parent.Name(), name)
	}
	return openDirAs(at, name, path)
}

// openDirAs opens a directory in the one with the descriptor at. The file and any error are named by path.
func openDirAs(at int, name, path string) (*os.File, uint64, error) {
	fd, err := unix.Openat(at, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		_ = unix.Close(fd)
		return nil, 0, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), stat.Ino, nil
}

// child returns the directory that has this name in parent now.
func child(parent *os.File, r roles, name string) (heldDir, error) {
	d := heldDir{Dir{Roles: r, Path: filepath.Join(parent.Name(), name)}, parent}
	var stat unix.Stat_t
	if err := unix.Fstatat(int(parent.Fd()), name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return d, &fs.PathError{Op: "stat", Path: d.Path, Err: err}
	}
	d.Inode = stat.Ino
	return d, nil
}

// makeChild makes a directory in parent, and fails with fs.ErrExist if there is one.
func makeChild(parent *os.File, r roles, name string) (heldDir, error) {
	if err := unix.Mkdirat(int(parent.Fd()), name, 0o755); err != nil {
		return heldDir{}, &fs.PathError{Op: "mkdir", Path: filepath.Join(parent.Name(), name), Err: err}
	}
	return child(parent, r, name)
}

// rmdir removes the directory if it is still the same one. One that is gone is no error.
func (d heldDir) rmdir() error {
	now, err := child(d.parent, d.Roles, d.name())
	if err == nil && now.Inode == d.Inode {
		if err = unix.Unlinkat(int(d.parent.Fd()), d.name(), unix.AT_REMOVEDIR); err != nil {
			err = &fs.PathError{Op: "rmdir", Path: d.Path, Err: err}
		}
	}
	if gone(err) {
		return nil
	}
	return err
}

// gone reports whether err means that a cgroup was removed. Held descriptors then give ENODEV.
func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) }

// heldPath returns a path to an open directory, for libraries that take only paths.
func heldPath(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }

// maxFileSize holds the pids of more processes than a node can run.
const maxFileSize = 32 << 20

// readFile and writeFile bypass package os, whose poller would wait forever on a cgroup file's EAGAIN.
func readFile(in *os.File, name string) (string, error) {
	fd, err := unix.Openat(int(in.Fd()), name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", &fs.PathError{Op: "open", Path: filepath.Join(in.Name(), name), Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	text := make([]byte, 0, 128)
	for len(text) < maxFileSize {
		text = slices.Grow(text, 64)
		n, err := unix.Read(fd, text[len(text):cap(text)])
		if err != nil {
			return "", &fs.PathError{Op: "read", Path: filepath.Join(in.Name(), name), Err: err}
		}
		if n == 0 {
			break
		}
		text = text[:len(text)+n]
	}
	return strings.TrimSpace(string(text)), nil
}

func writeFile(in *os.File, name, text string) error {
	fd, err := unix.Openat(int(in.Fd()), name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(text))
		_ = unix.Close(fd)
	}
	if err != nil {
		return fmt.Errorf("writing %s to %s: %w", text, filepath.Join(in.Name(), name), err)
	}
	return nil
}

func hasFile(in *os.File, name string) bool {
	return unix.Faccessat(int(in.Fd()), name, unix.F_OK, 0) == nil
}

// lists reports whether a file of words, such as cgroup.controllers, holds word.
func lists(in *os.File, name, word string) bool {
	text, _ := readFile(in, name)
	return slices.Contains(strings.Fields(text), word)
}

// group is one cgroup in all the hierarchies in use, the unified one first.
type group []heldDir

// find returns the directory that has one of the given roles.
func (g group) find(r roles) (heldDir, bool) {
	for _, d := range g {
		if d.Roles.has(r) {
			return d, true
		}
	}
	return heldDir{}, false
}

func (g group) address() Address {
	address := make(Address, len(g))
	for i, d := range g {
		address[i] = d.Dir
	}
	return address
}

func (g group) view() sampler.Cgroup {
	var view sampler.Cgroup
	for _, d := range g {
		readable := sampler.Dir{Parent: d.parent, Name: d.name(), Inode: d.Inode}
		if d.Roles.has(unified) {
			view.Unified = readable
		}
		if d.Roles.has(memory) {
			view.Memory = readable
		}
		if d.Roles.has(cpuacct) {
			view.CPUAcct = readable
		}
	}
	return view
}

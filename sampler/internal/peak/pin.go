package peak

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/filelock"
)

// pin is the directory in the BPF filesystem that keeps a tracker attached while no collector lives.
// Each user holds a shared flock on it, so whoever gets the exclusive one is the last, however the
// others ended. A nil pin stands for a host without that filesystem.
type pin struct {
	dir  string
	file *os.File // dir, opened to hold the lock
}

// usePin returns nil if it cannot pin. Trackers are then still shared, but die with their last user.
func usePin(ctx context.Context, root, name string) *pin {
	var fs unix.Statfs_t
	if os.Geteuid() != 0 || unix.Statfs(root, &fs) != nil || uint32(fs.Type) != unix.BPF_FS_MAGIC {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	var used *pin
	await(ctx, func() bool {
		dir := filepath.Join(root, name)
		if err := unix.Mkdir(dir, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
			return true
		}
		var err error
		used, err = lockPin(dir, filelock.Shared)
		// Each of these means that the last user is removing the directory, so it must be made again.
		removed := errors.Is(err, unix.ENOENT) || errors.Is(err, filelock.ErrRemoved)
		return !removed && !errors.Is(err, filelock.ErrTaken)
	})
	return used
}

func lockPin(dir string, mode filelock.Mode) (*pin, error) {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	err = checkPrivateToRoot(file)
	if err == nil {
		err = filelock.Lock(file, mode)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &pin{dir, file}, nil
}

// checkPrivateToRoot is needed because anybody may make a directory in some BPF filesystems.
func checkPrivateToRoot(dir *os.File) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &stat); err != nil {
		return err
	}
	if stat.Uid != 0 || stat.Mode&0o077 != 0 {
		return unix.EACCES
	}
	return nil
}

func (p *pin) path() string { return filepath.Join(p.dir, "link") }

func (p *pin) exists() bool { return p != nil && unix.Access(p.path(), unix.F_OK) == nil }

// open returns the pinned link, or nil.
func (p *pin) open() link.Link {
	if p == nil {
		return nil
	}
	l, err := link.LoadPinnedLink(p.path(), nil)
	if err != nil {
		return nil
	}
	return l
}

// hold pins the hook's link and the others. It fails, harmlessly, if another user was first, and for a kprobe
// before Linux 5.15. The hook's link comes last, since its pin tells that all are there.
func (p *pin) hold(hook link.Link, others []link.Link) {
	if p == nil || p.exists() {
		return
	}
	for i, l := range others {
		path := p.path() + strconv.Itoa(i)
		_ = unix.Unlink(path) // it may be of a tracker whose hook could not be pinned
		_ = l.Unpin()         // else the library takes a pin from before a rest to be there still
		_ = l.Pin(path)
	}
	_ = hook.Pin(p.path())
}

// leave removes the pin if this is its last user and unneeded agrees. Each user gives up its shared
// lock before it tries for the exclusive one, so of several that leave at once, one succeeds.
func (p *pin) leave(unneeded func() bool) {
	if p == nil {
		return
	}
	filelock.Unlock(p.file)
	if filelock.Lock(p.file, filelock.Exclusive) == nil && unneeded() {
		_ = unix.Unlink(p.path())
		_ = os.RemoveAll(p.dir)
	}
	_ = filelock.Close(p.file)
}

// removeOtherVersions removes the pins that other versions of acctd have left and that nobody uses.
func (p *pin) removeOtherVersions() {
	if p == nil {
		return
	}
	root, own := filepath.Split(p.dir)
	siblings, _ := os.ReadDir(root)
	for _, sibling := range siblings {
		name := sibling.Name()
		if name == own || len(name) != len(own) || !strings.HasPrefix(name, namePrefix) {
			continue
		}
		if other, err := lockPin(filepath.Join(root, name), filelock.Exclusive); err == nil {
			other.leave(func() bool { return true })
		}
	}
}

package sampler

import (
	"errors"
	"strings"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// buffer is room for any statistics file. The largest, memory.stat, is about 2 KiB.
type buffer [16 << 10]byte

// descriptorBudget shares out the descriptors that meters may keep. Each task has a place reserved for its CPU
// counter, since that is all that an idle task needs.
type descriptorBudget struct {
	limit   int64
	held    atomic.Int64
	claimed atomic.Int64 // the reserved places, and the held files other than CPU counters
}

func (b *descriptorBudget) take(reserved bool) bool {
	if !reserved && !addWithin(&b.claimed, b.limit) {
		return false
	}
	if addWithin(&b.held, b.limit) {
		return true
	}
	if !reserved {
		b.claimed.Add(-1)
	}
	return false
}

func (b *descriptorBudget) giveBack(reserved bool) {
	b.held.Add(-1)
	if !reserved {
		b.claimed.Add(-1)
	}
}

// overdrawn reports whether new tasks are waiting for their reserved places.
func (b *descriptorBudget) overdrawn() bool { return b.claimed.Load() > b.limit }

func addWithin(n *atomic.Int64, limit int64) bool {
	if n.Add(1) > limit {
		n.Add(-1)
		return false
	}
	return true
}

// file is a kernel file that is read again and again, through a held descriptor if the budget allows.
type file struct {
	fd       int32
	held     bool
	reserved bool // it is a CPU counter, which has its own place in the budget
	eager    bool // it is held from its first use
	opened   bool // it has existed
	missing  bool // this kernel does not have it
}

// keep holds fd for the next read, or closes it. Most files wait for their second use, so a task that
// only sleeps holds one descriptor.
func (f *file) keep(fd int, b *descriptorBudget) {
	if (f.opened || f.eager) && b.take(f.reserved) {
		f.fd, f.held = int32(fd), true
	} else {
		_ = unix.Close(fd)
	}
	f.opened = true
}

func (f *file) release(b *descriptorBudget) {
	if f.held {
		_ = unix.Close(int(f.fd))
		b.giveBack(f.reserved)
		f.held = false
	}
}

// pread returns the start of a file. One call is enough: the kernel renders these files whole.
func pread(fd int, into []byte) ([]byte, error) {
	for {
		n, err := unix.Pread(fd, into, 0)
		if !errors.Is(err, unix.EINTR) {
			return into[:max(n, 0)], err
		}
	}
}

// preadCounter is pread for a file that the kernel renders without waiting for any process. Go's scheduler is not told of
// the call, since that would wake its monitor thread, which adds a sixth to the cost of a poll.
func preadCounter(fd int, into []byte) ([]byte, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_PREAD64, uintptr(fd), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), 0, 0, 0)
	if errno != 0 {
		return pread(fd, into)
	}
	return into[:n], nil
}

// openAt follows no symbolic link, since users can change a delegated cgroup under a root collector.
// Unlike unix.Openat, it does not allocate.
func openAt(dir int, name string, flags int) (int, error) {
	var path [unix.NAME_MAX + 1]byte
	flags |= unix.O_NOFOLLOW | unix.O_CLOEXEC | unix.O_LARGEFILE
	if copy(path[:], name) == len(path) || strings.IndexByte(name, 0) >= 0 {
		return unix.Openat(dir, name, flags, 0)
	}
	for {
		fd, _, errno := unix.Syscall6(unix.SYS_OPENAT,
			uintptr(dir), uintptr(unsafe.Pointer(&path[0])), uintptr(flags), 0, 0, 0)
		if errno == 0 {
			return int(fd), nil
		}
		if errno != unix.EINTR {
			return -1, errno
		}
	}
}

// vanished reports whether err means that a cgroup or process no longer exists, as opposed to a passing
// failure such as a lack of descriptors.
func vanished(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ESRCH) ||
		errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

package sampler

import (
	"errors"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/record"
)

// Reap calls wait, which must reap the zombie child pid, fill in its resource usage and do no more. It
// returns that usage, with every figure that can be read only while the zombie exists. The caller adds
// InheritedRSSBytes. What [ReapIO] says of other children holds here too.
func Reap(pid int, wait func(*syscall.Rusage)) Exit {
	return reapWith(sourceTypes(), pid, wait)
}

func reapWith(sources []sourceType, pid int, wait func(*syscall.Rusage)) Exit {
	var exit Exit
	for _, source := range sources {
		if source.readZombie != nil {
			source.readZombie(pid, &exit)
		}
	}
	var usage syscall.Rusage
	exit.ReadBytes, exit.WriteBytes = ReapIO(pid, func() { wait(&usage) })
	exit.setRusage(&usage)
	return exit
}

// reaping guards the kernel's count of this process's reaped children, of which there is only one.
// It is therefore a package variable, and not part of a Sampler.
var reaping sync.Mutex

// ReapIO calls reap, which must reap the zombie child pid and do no more. It returns the bytes that
// the child, with the children that it had reaped, moved through system calls.
//
// Most kernels let only root open a zombie's counters. For other users the figures are what this
// process gains by the reap, so it must not reap other children meanwhile except through ReapIO.
func ReapIO(pid int, reap func()) (read, written record.Int) {
	var text [512]byte
	fd, err := openAt(unix.AT_FDCWD, "/proc/"+strconv.Itoa(pid)+"/io", unix.O_RDONLY)
	var io processCounters
	if err == nil {
		var got []byte
		got, err = pread(fd, text[:])
		_ = unix.Close(fd)
		io = parseIO(got)
	}
	reaping.Lock()
	defer reaping.Unlock()
	if errors.Is(err, os.ErrPermission) {
		return gainedBy(reap)
	}
	reap()
	return io.read, io.written
}

// gainedBy returns what the I/O counters of this process's reaped children gain during reap.
func gainedBy(reap func()) (read, written record.Int) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own := openOwnIO()
	defer own.close()
	before, ok := own.ofChildren()
	own.threadEnded = false
	reap()
	if !ok {
		return read, written
	}
	if after, ok := own.ofChildren(); ok && !own.threadEnded {
		return record.Known(after.read - before.read), record.Known(after.written - before.written)
	}
	return read, written
}

// ownIO reads this process's I/O counters, which are the sum over its threads and its reaped children.
type ownIO struct {
	threadDir   *os.File
	whole       int
	threads     map[string]int // by thread id
	threadEnded bool           // a thread has ended, whose counters then look like a reaped child's
	text        [512]byte
}

type transfer struct{ read, written int64 }

func openOwnIO() *ownIO {
	own := &ownIO{threads: map[string]int{}}
	own.threadDir, _ = os.Open("/proc/self/task")
	own.whole, _ = openAt(unix.AT_FDCWD, "/proc/self/io", unix.O_RDONLY)
	return own
}

func (o *ownIO) close() {
	_ = o.threadDir.Close()
	_ = unix.Close(o.whole)
	for _, fd := range o.threads {
		_ = unix.Close(fd)
	}
}

// ofChildren returns the counters of the reaped children: those of the whole process less those of its
// threads. It tries until it finds a moment at which no other thread's counters move.
func (o *ownIO) ofChildren() (transfer, bool) {
	if o.threadDir == nil || o.whole < 0 {
		return transfer{}, false
	}
	self := strconv.Itoa(unix.Gettid())
	for attempt := range 200 {
		if attempt >= 20 {
			time.Sleep(200 * time.Microsecond)
		}
		if !o.hasAllThreads() {
			o.openThreads()
			continue
		}
		others := o.sumThreads(self)
		mine, length := o.read(o.threads[self])
		whole, got := o.read(o.whole)
		if length > 0 && got > 0 && others == o.sumThreads(self) && o.hasAllThreads() {
			// Reading this thread's counters has added to them.
			read := whole.read - others.read - mine.read - length
			return transfer{read, whole.written - others.written - mine.written}, true
		}
	}
	return transfer{}, false
}

func (o *ownIO) hasAllThreads() bool {
	var stat unix.Stat_t
	return unix.Fstat(int(o.threadDir.Fd()), &stat) == nil && int(stat.Nlink) == 2+len(o.threads)
}

func (o *ownIO) openThreads() {
	o.sumThreads("") // drops those that have ended
	_, _ = o.threadDir.Seek(0, 0)
	ids, _ := o.threadDir.Readdirnames(0)
	for _, id := range ids {
		if _, have := o.threads[id]; !have {
			if fd, err := openAt(int(o.threadDir.Fd()), id+"/io", unix.O_RDONLY); err == nil {
				o.threads[id] = fd
			}
		}
	}
}

func (o *ownIO) sumThreads(except string) (sum transfer) {
	for id, fd := range o.threads {
		if id == except {
			continue
		}
		io, length := o.read(fd)
		if length == 0 {
			o.threadEnded = true
			_ = unix.Close(fd)
			delete(o.threads, id)
		}
		sum = transfer{sum.read + io.read, sum.written + io.written}
	}
	return sum
}

func (o *ownIO) read(fd int) (io transfer, length int64) {
	text, _ := pread(fd, o.text[:])
	c := parseIO(text)
	return transfer{c.read.Or(0), c.written.Or(0)}, int64(len(text))
}

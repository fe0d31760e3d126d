package peak

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/launchers"
)

// RankKey names a rank in the tracker. Its number counts the ranks of its task, and is not the launcher's.
type RankKey struct{ Task, Number uint64 }

// Used is the sum of some threads' counters.
type Used struct {
	CPU          time.Duration
	User, System time.Duration // counted in ticks, and so good only for their ratio
	RunDelay     time.Duration

	ReadBytes, WriteBytes, MajorFaults int64
}

func usedOf(u *bpfUsed) Used {
	return Used{
		CPU: time.Duration(u.CpuNs), User: time.Duration(u.UserNs), System: time.Duration(u.SystemNs),
		RunDelay:  time.Duration(u.RunDelayNs),
		ReadBytes: u.ReadBytes, WriteBytes: u.WriteBytes, MajorFaults: u.MajorFaults,
	}
}

// Plus returns the sum of two.
func (u Used) Plus(v Used) Used {
	return Used{
		CPU: u.CPU + v.CPU, User: u.User + v.User, System: u.System + v.System, RunDelay: u.RunDelay + v.RunDelay,
		ReadBytes: u.ReadBytes + v.ReadBytes, WriteBytes: u.WriteBytes + v.WriteBytes,
		MajorFaults: u.MajorFaults + v.MajorFaults,
	}
}

// Rank is a process that a launcher has started, with its descendants. Its times count from the boot.
type Rank struct {
	Name  string
	PID   int           // of its first process, in that process's own pid namespace
	Born  time.Duration // when that process was forked
	Start time.Duration // when it called exec; 0 if the rank is still being filled in

	End       time.Duration // when that process exited; 0 if it has not
	Status    syscall.WaitStatus
	OOMVictim bool
	Live      int64 // threads that have not exited
	Threads   int64 // and those whose figures are not final yet
	LastExit  time.Duration
	OOMKills  int64
	FirstOOM  time.Duration

	// Memory counts what the rank's own threads took and freed. These two say how far its peak may be too high
	// and too low, because others freed its shared memory or it freed theirs.
	Memory                  Snapshot
	SharedOver, SharedUnder int64
	Mapped                  int64         // as in [Task]
	Used                    Used          // by the threads that have exited
	Counted                 time.Duration // when Used last grew
	HasIO, HasRunDelay      bool          // the kernel counts those

	Missed  bool // some process is not counted
	Wrapped bool // acctd exec has made a task of it
}

// NoteExits has the kernel remember, from now on, in which task and rank recent processes have exited.
func (t *Tracker) NoteExits() {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.header != nil {
		atomic.CompareAndSwapUint64(&t.header.NotesExits, 0, 1)
	}
}

// Exited reports whether a process has lately exited in a task, and the number of its rank or 0.
func (t *Tracker) Exited(task uint64, pid int) (rank uint64, inTask bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.header == nil {
		return 0, false
	}
	exit := t.header.Exits[pid%len(t.header.Exits)]
	return uint64(exit.Rank), exit.Task == task && int(exit.Tgid) == pid
}

// RanksBegun counts the ranks of the whole host. It costs no system call.
func (t *Tracker) RanksBegun() uint64 {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.header == nil {
		return 0
	}
	return atomic.LoadUint64(&t.header.RanksBegun)
}

// Rank is not ok for a rank that has been forgotten. For one that has ended, it adds what the CPUs have not
// published yet.
func (t *Tracker) Rank(key RankKey) (_ Rank, ok bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var r bpfRank
	if !lookUp(t, ranksMap, key, &r) {
		return Rank{}, false
	}
	memory := r.Memory
	for try := 1; r.Live == 0; try++ {
		published := r.Memory
		memory = published
		t.addSlots(&memory, func(s *slot) bool {
			return atomic.LoadUint64(&s.Task) == key.Task && uint64(atomic.LoadUint32(&s.Rank)) == key.Number
		})
		if try == maxReadTries || !lookUp(t, ranksMap, key, &r) || r.Memory == published {
			break
		}
	}
	rank := Rank{
		Name: unix.ByteSliceToString(r.Name[:]), PID: int(r.OwnPid),
		Born: time.Duration(r.BornNs), Start: time.Duration(r.StartNs), End: time.Duration(r.EndNs),
		Status: syscall.WaitStatus(r.Status), OOMVictim: r.OomVictim != 0,
		Live: r.Live, Threads: r.Threads, LastExit: time.Duration(r.LastExitNs),
		OOMKills: r.OomKills, FirstOOM: time.Duration(r.FirstOomNs),
		Memory: snapshot(&r.Memory, &memory, r.Live == 0, Start{}),
		Used:   usedOf(&r.Used), HasIO: r.HasIo != 0, HasRunDelay: r.HasRunDelay != 0,
		Counted: time.Duration(r.CountedNs), Missed: r.Missed != 0, Wrapped: r.Wrapped != 0,
	}
	page := int64(os.Getpagesize())
	rank.Mapped = r.Mapper.MostFiles * page
	rank.SharedOver = max(min(r.FreedByOthers, r.SharedTaken), 0) * page
	var task bpfTask
	if r.SharedFreed > 0 && lookUp(t, tasksMap, key.Task, &task) {
		takenByOthers := task.SharedTaken - r.FreedBefore - r.SharedTaken
		rank.SharedUnder = max(min(r.SharedFreed, takenByOthers, r.PeakIfKept-memory.Total.Peak), 0) * page
	}
	return rank, true
}

// Origin is what made a process a rank.
type Origin struct {
	Variables launchers.Environment
	Changed   launchers.Set
	Launcher  uint64 // differs for each exec that this tracker has seen
	Contact   string // of the launcher
}

// Origin is not ok for a rank that has been forgotten.
func (t *Tracker) Origin(key RankKey) (_ Origin, ok bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var r bpfRank
	if !lookUp(t, ranksMap, key, &r) {
		return Origin{}, false
	}
	origin := Origin{
		Variables: launchers.Environment{}, Changed: launchers.Set(r.Changed),
		Launcher: r.Launcher, Contact: unix.ByteSliceToString(r.Contact[:]),
	}
	text := r.Text[:]
	for index, name := range t.variables.Names {
		if launchers.Set(r.Present).Has(index) {
			var value []byte
			value, text, _ = bytes.Cut(text, []byte{0})
			origin.Variables[name] = string(value)
		}
	}
	return origin, true
}

// ForgetRank drops a rank that has its final record, which gives its place back to its user.
func (t *Tracker) ForgetRank(key RankKey, uid uint32) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if remove(t, ranksMap, key) {
		atomic.AddInt64(&t.header.Shares[uid%uint32(bpfSizeSHARES)].Ranks, -1)
	}
}

// Running is what the threads of a rank have used beyond [Rank.Used].
type Running struct {
	Used      Used
	Processes []int // their pids
}

// Running looks at every thread in this process's pid namespace and below, and returns the sums by rank. Call it
// after Rank: a thread that exits in between is then missed for once, and not counted twice.
func (t *Tracker) Running() (map[RankKey]Running, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if !t.findsRanks() {
		return nil, errors.ErrUnsupported
	}
	threads, err := t.processLinks[0].(*link.Iter).Open()
	if err != nil {
		return nil, err
	}
	defer threads.Close()
	data, err := io.ReadAll(threads)
	// A long stretch of threads without a report ends a read with this error, and the next read goes on.
	for errors.Is(err, unix.EAGAIN) {
		var more []byte
		more, err = io.ReadAll(threads)
		data = append(data, more...)
	}
	byRank := map[RankKey]Running{}
	var report bpfReport
	into := unsafe.Slice((*byte)(unsafe.Pointer(&report)), unsafe.Sizeof(report))
	for ; len(data) >= len(into); data = data[len(into):] {
		copy(into, data)
		key := RankKey{report.Rank.Task, report.Rank.Number}
		sum := byRank[key]
		sum.Used = sum.Used.Plus(usedOf(&report.Used))
		if report.Pid != 0 {
			sum.Processes = append(sum.Processes, int(report.Pid))
		}
		byRank[key] = sum
	}
	return byRank, err
}

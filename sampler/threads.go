package sampler

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"math/bits"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/record"
)

const (
	// maxThreads limits the threads that are read, of one task for its delay and of one process in a survey.
	maxThreads = 4096
	// intervalPerThread spaces out the reads of many threads. Each costs about 10 µs, so reading them takes
	// about 0.02% of a CPU.
	intervalPerThread = 50 * time.Millisecond
)

// eachThread calls visit for the threads of a process, and reports whether it cut a long list short.
func eachThread(procRoot string, pid int, visit func(tid int)) (cutShort bool) {
	var path [256]byte
	dir, err := openAt(unix.AT_FDCWD, asString(append(appendProcDir(path[:0], procRoot, pid), "task"...)),
		unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer unix.Close(dir)
	// The directory has two links, and one more for each thread.
	var stat unix.Stat_t
	if unix.Fstat(dir, &stat) == nil && stat.Nlink == 3 {
		visit(pid)
		return false
	}
	var entries [4096]byte
	for listed := 0; listed < 2*maxThreads; {
		n, err := unix.Getdents(dir, entries[:])
		if err != nil || n == 0 {
			return false
		}
		for rest := entries[:n]; len(rest) > 0; listed++ {
			var tid int
			tid, rest = nextThreadID(rest)
			if tid > 0 {
				visit(tid)
			}
		}
	}
	return true
}

// nextThreadID takes one entry from the result of getdents. It returns 0 for "." and "..".
func nextThreadID(entries []byte) (tid int, rest []byte) {
	length := binary.NativeEndian.Uint16(entries[unsafe.Offsetof(unix.Dirent{}.Reclen):])
	name := entries[unsafe.Offsetof(unix.Dirent{}.Name):length]
	return int(number(name[:bytes.IndexByte(name, 0)]).Or(0)), entries[length:]
}

// readSchedstat returns the nanoseconds for which a thread has run, and has waited for a CPU. It does not allocate.
func readSchedstat(procRoot string, pid, tid int) (ran, waited record.Int, _ error) {
	var room [256]byte
	path := appendProcDir(room[:0], procRoot, pid)
	if tid != pid { // the process's own file is that of its main thread
		path = appendProcDir(path, "task", tid)
	}
	fd, err := openAt(unix.AT_FDCWD, asString(append(path, "schedstat"...)), unix.O_RDONLY)
	if err != nil {
		return record.Int{}, record.Int{}, err
	}
	defer unix.Close(fd)
	text, err := pread(fd, room[:])
	first, _, _ := bytes.Cut(text, []byte(" "))
	return number(first), parseSchedstat(text), err
}

// threadSurvey finds which threads of a process are at work.
type threadSurvey struct {
	ranNS map[int]threadTime // of all its threads, by id
	round int
	busy  []int        // those that had a share in its work since the survey before
	loads []threadLoad // of those

	maskSum uint64 // of the affinity that cpus was made from
	cpus    record.CPUList
}

type threadTime struct {
	total, recent      int64
	waited, recentWait int64
	round              int
}

// take is given the time since the survey before, or for the first the longest that the process can have lived.
func (s *threadSurvey) take(procRoot string, pid int, since time.Duration) {
	if s.ranNS == nil {
		s.ranNS = map[int]threadTime{}
	}
	s.round++
	var most int64
	counted := false // some kernels keep no such times
	eachThread(procRoot, pid, func(tid int) {
		ran, waited, _ := readSchedstat(procRoot, pid, tid)
		before := s.ranNS[tid]
		recent := ran.Or(0) - before.total
		s.ranNS[tid] = threadTime{ran.Or(0), recent, waited.Or(0), waited.Or(0) - before.waited, s.round}
		most, counted = max(most, recent), counted || ran.Or(0) > 0
	})
	maps.DeleteFunc(s.ranNS, func(_ int, thread threadTime) bool { return thread.round != s.round })
	s.busy, s.loads = s.busy[:0], nil // ranks may still be reading the old loads
	for tid, thread := range s.ranNS {
		if !counted || thread.recent >= max(most/50, (5*time.Millisecond).Nanoseconds()) {
			s.busy = append(s.busy, tid)
			ready := float64(thread.recent + thread.recentWait)
			whole := max(float64(since.Nanoseconds()), ready, 1)
			s.loads = append(s.loads, threadLoad{float64(thread.recent) / whole, ready / whole})
		}
	}
	s.scaleWaits()
	s.joinHandOffs(procRoot, pid)
}

// scaleWaits lets no thread wait longer for its work than the busiest did. On a crowded node a helper waits long for
// each moment that it runs, and a CPU of its own would gain only those moments.
func (s *threadSurvey) scaleWaits() {
	if len(s.loads) < 2 {
		return
	}
	busiest := slices.MaxFunc(s.loads, func(a, b threadLoad) int { return cmp.Compare(a.ran, b.ran) })
	for i := range s.loads {
		s.loads[i].ready = min(s.loads[i].ready, s.loads[i].ran*busiest.ready/max(busiest.ran, 1e-9))
	}
}

// joinHandOffs is for runtimes such as Go's, which pass one piece of work from thread to thread. Those look like
// threads that work together in bursts. But at any instant as many are ready as on average, and in a burst more or none.
func (s *threadSurvey) joinHandOffs(procRoot string, pid int) {
	var all threadLoad
	for _, load := range s.loads {
		all = threadLoad{all.ran + load.ran, all.ready + load.ready}
	}
	if all.ready < 0.5 || float64(len(s.loads)) < all.ready+0.5 {
		return
	}
	var ready float64
	for _, tid := range s.busy {
		if isReady(procRoot, pid, tid) {
			ready++
		}
	}
	if math.Abs(all.ready-ready) > spareThread*ready {
		return
	}
	all.ready = min(all.ready, max(all.ran, ready)) // during a hand-off both wait, which no further CPU would speed up
	s.loads = s.loads[:0]
	for left := all.ready; left > 0; left-- {
		share := min(left, 1)
		s.loads = append(s.loads, threadLoad{share * all.ran / all.ready, share})
	}
}

// spareThread is the share by which helpers, such as a garbage collector, may add to the threads that work.
const spareThread = 0.33

// isReady reports whether a thread runs or waits for a CPU.
func isReady(procRoot string, pid, tid int) bool {
	var room [256]byte
	path := append(appendProcDir(appendProcDir(room[:0], procRoot, pid), "task", tid), "stat"...)
	fd, err := openAt(unix.AT_FDCWD, asString(path), unix.O_RDONLY)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	text, _ := pread(fd, room[:64]) // it begins with the id, the name in parentheses and the state
	return bytes.HasPrefix(text[bytes.LastIndexByte(text, ')')+1:], []byte(" R"))
}

func (s *threadSurvey) has(tid int) bool { return s.ranNS[tid].round != 0 }

// cost returns how long the next survey should wait at least.
func (s *threadSurvey) cost() time.Duration { return time.Duration(len(s.ranNS)-1) * intervalPerThread }

// leastInterval is the same for a survey that is asked for out of turn, as may happen at every poll.
func (s *threadSurvey) leastInterval() time.Duration { return max(s.cost(), time.Second/2) }

// affinity has a bit for each CPU that Linux can be built for. That of package unix has only 1,024.
type affinity [8192 / bits.UintSize]uint

func (a *affinity) addThatOf(tid int) {
	var mask affinity
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_GETAFFINITY, uintptr(tid), unsafe.Sizeof(mask), uintptr(unsafe.Pointer(&mask)))
	for i := range a {
		a[i] |= mask[i]
	}
}

// allowedCPUs returns where the busy threads may run, or else the main one.
func (s *threadSurvey) allowedCPUs(pid int) record.CPUList {
	var mask affinity
	for _, tid := range s.busy {
		mask.addThatOf(tid)
	}
	if len(s.busy) == 0 {
		mask.addThatOf(pid)
	}
	if sum := mask.checksum(); sum != s.maskSum {
		var cpus []int
		for i, word := range mask {
			for ; word != 0; word &= word - 1 {
				cpus = append(cpus, i*bits.UintSize+bits.TrailingZeros(word))
			}
		}
		s.maskSum, s.cpus = sum, record.CPUListOf(cpus)
	}
	return s.cpus
}

func (a *affinity) checksum() (sum uint64) {
	for _, word := range a {
		sum = (sum ^ uint64(word)) * 0x9e3779b97f4a7c15
		sum ^= sum >> 32
	}
	return sum
}

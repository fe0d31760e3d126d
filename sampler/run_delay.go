package sampler

import (
	"bytes"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/record"
)

// runDelay is the source of the time for which a task's threads were ready to run and had no CPU.
//
// The kernel counts that for each thread and forgets it when the thread exits, so the source adds up
// what each thread's count grows by while it can be read. It reports the largest of three lower bounds:
// that sum, the sum of what was read from zombies, and the cgroup's CPU stall time, which covers every
// thread but counts waits that overlap only once. See docs/internals/measuring.md.
type runDelay struct {
	host      *host
	processes *processSource
	beganTick uint64 // when the meter was made, in ticks since boot
	late      bool   // the task may have been at work by then
	newborn   bool   // the main process began with the task
	priorUS   int64  // what an earlier collector measured

	threads    map[int]threadDelay // by thread id
	round      int                 // counts the listings of threads
	overflowed bool                // some thread was left out for the limit
	main       int
	mainLastNS record.Int // the main thread's count, as last read

	// The delay since the meter was made. Each is unknown until some of it has been read.
	threadsNS record.Int // of all the threads that were read
	mainNS    record.Int // of the main thread, which is one of those
	orphansNS record.Int // of the main threads of reaped orphans, which may be among those or not
}

// threadDelay is what is known of one thread.
type threadDelay struct {
	pid    int
	lastNS record.Int // unknown if the thread's delay so far may be from before the task began
	round  int        // the last listing that found it in the task
}

func openRunDelay(m *Meter, target Target) source {
	if target.Group {
		return nil
	}
	var sinceBoot unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &sinceBoot)
	return &runDelay{
		host: m.sampler.host, processes: &m.processes, threads: map[int]threadDelay{},
		beganTick: uint64(sinceBoot.Nano() / 1000 / tickUS), late: target.Late, newborn: target.Newborn,
		priorUS: target.Prior.RunDelayUS.Or(0),
	}
}

func readZombieRunDelay(pid int, exit *Exit) {
	if _, ns, _ := readSchedstat("/proc", pid, pid); ns.Known() {
		exit.RunDelayUS = record.Known(ns.Or(0) / 1000)
	}
}

// interval grows with the task's age, so a young task's figure is fresh and an old one costs little.
func (s *runDelay) interval(age time.Duration) time.Duration {
	return max(min(age, detailInterval), time.Duration(len(s.threads)-1)*intervalPerThread)
}

// follow notes what the threads of the main process have waited so far, which is not the task's.
func (s *runDelay) follow(pid int) {
	if pid == s.main {
		return
	}
	if s.newborn && s.main == 0 {
		s.main, s.mainLastNS = pid, record.Known(0)
		s.noteThread(pid, pid, false)
		return
	}
	s.main, s.mainLastNS = pid, record.Int{}
	s.listThreads(pid, true)
	s.readThreads()
	if s.late || !s.mainLastNS.Known() {
		return
	}
	// The process may be about to exec. If a thread other than the main one does that, it takes over the
	// main thread's id and keeps its own count.
	for _, thread := range s.threads {
		s.mainLastNS = s.mainLastNS.Max(thread.lastNS)
	}
	s.threads[pid] = threadDelay{pid: pid, lastNS: s.mainLastNS}
}

func (s *runDelay) exited(exit Exit, main bool) {
	us, ok := exit.RunDelayUS.Get()
	if !ok {
		return
	}
	ns := min(us, maxNumber/1000) * 1000
	if !main {
		s.orphansNS = s.orphansNS.AddKnown(record.Known(ns))
		return
	}
	// Without an earlier count, there is no telling how much of the delay came before the task.
	if last, ok := s.mainLastNS.Get(); ok {
		s.add(s.main, max(ns-last, 0))
		s.mainLastNS = record.Int{}
		delete(s.threads, s.main)
	}
}

func (s *runDelay) read(p poll) bool {
	s.round++
	for i := range s.processes.task.members {
		if member := &s.processes.task.members[i]; s.processes.isInside(member) {
			_, seen := s.threads[member.pid]
			s.listThreads(member.pid, !seen && member.start < s.beganTick)
		}
	}
	s.readThreads()

	p.usage.RunDelayUS = p.usage.CPUStallUS
	if ns, ok := s.threadsNS.Max(s.mainNS.AddKnown(s.orphansNS)).Get(); ok {
		p.usage.RunDelayUS = p.usage.RunDelayUS.Max(record.Known(s.priorUS + ns/1000))
	}
	return true
}

// listThreads finds the threads of a process. If they may be older than the task, the new ones count
// only from their first read.
func (s *runDelay) listThreads(pid int, older bool) {
	// A list that is cut short leaves threads out, just as a full table does.
	if eachThread(s.host.procRoot, pid, func(tid int) { s.noteThread(pid, tid, older) }) {
		s.overflowed = true
	}
}

func (s *runDelay) noteThread(pid, tid int, older bool) {
	thread, seen := s.threads[tid]
	if !seen {
		if len(s.threads) >= maxThreads {
			s.overflowed = true
			return
		}
		// A thread that was left out before looks new, whatever its age.
		if !older && !s.overflowed {
			thread.lastNS = record.Known(0)
		}
	}
	thread.pid, thread.round = pid, s.round
	s.threads[tid] = thread
}

// readThreads reads each thread, and forgets those that have exited. One that the last listing missed
// is remembered but not counted: it may have been moved to another task, or may be listed again.
func (s *runDelay) readThreads() {
	for tid, thread := range s.threads {
		_, ns, err := readSchedstat(s.host.procRoot, thread.pid, tid)
		if vanished(err) {
			delete(s.threads, tid)
		}
		if err != nil {
			continue
		}
		if last, ok := thread.lastNS.Get(); ok && ns.Known() && (thread.round == s.round || tid == s.main) {
			s.add(tid, max(ns.Or(0)-last, 0))
		}
		// A thread that has not had a CPU yet shows zeros. They are no result, but later counts start from them.
		thread.lastNS = thread.lastNS.Max(record.Known(ns.Or(0)))
		s.threads[tid] = thread
		if tid == s.main {
			s.mainLastNS = thread.lastNS
		}
	}
}

func (s *runDelay) add(tid int, ns int64) {
	s.threadsNS = s.threadsNS.AddKnown(record.Known(ns))
	if tid == s.main {
		s.mainNS = s.mainNS.AddKnown(record.Known(ns))
	}
}

// parseSchedstat takes the delay from a thread's CPU time, delay and number of turns on a CPU. A kernel
// that does not keep them may show zeros. See https://docs.kernel.org/scheduler/sched-stats.html.
func parseSchedstat(text []byte) record.Int {
	_, rest, _ := bytes.Cut(text, []byte(" "))
	delay, turns, _ := bytes.Cut(rest, []byte(" "))
	if number(turns).Or(0) == 0 {
		return record.Int{}
	}
	return number(delay)
}

// appendProcDir appends "parent/id/".
func appendProcDir(path []byte, parent string, id int) []byte {
	path = append(append(path, parent...), '/')
	return append(strconv.AppendInt(path, int64(id), 10), '/')
}

// asString spares a path the copy to the heap. The bytes must not change while the string is in use.
func asString(text []byte) string { return unsafe.String(unsafe.SliceData(text), len(text)) }

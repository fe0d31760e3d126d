package sampler

import (
	"time"

	"github.com/acctd/acctd/record"
)

// procfsMemory is the source of the memory figures of a task that has no memory cgroup. It adds up
// the task's processes.
type procfsMemory struct {
	everyPoll
	host       *host
	task       *taskProcesses
	hugeFaults hugeFaults

	guess, low record.Int   // the peak, and its lower bound
	lastAlive  mappedMemory // at the last poll that found a process
	fileBytes  int64        // the most file pages that one process was seen to map
	swapped    bool

	// The last measurement of the proportional set size, which counts shared pages once.
	pssBytes int64
	atPSS    mappedMemory
	nextPSS  time.Time
}

// addressSpace holds the sizes by which two address spaces are told apart.
type addressSpace struct{ virtual, resident, peak uint64 }

// mappedMemory is what a task's processes map of anonymous and shared memory.
type mappedMemory struct {
	sum, shared, largest int64
	faults               int64
	processes            int
}

func openProcfsMemory(m *Meter, target Target) source {
	if target.Group || m.dirs.memory != nil {
		return nil
	}
	return &procfsMemory{host: m.sampler.host, task: &m.processes.task, hugeFaults: startHugeFaults(m.sampler.host)}
}

func (s *procfsMemory) flag() (record.Flag, bool) { return record.Swapped, s.swapped }

func (s *procfsMemory) read(p poll) bool {
	all := s.readStatus()
	if all.processes > 1 {
		all.sum = max(min(all.sum, s.withSharedPagesOnce(all, p.now)), all.largest)
	}
	p.sample.RSSBytes = record.Known(all.sum)
	p.sample.SharedBytes = record.Known(min(all.shared, all.sum))
	if all.processes > 0 {
		s.guess, s.lastAlive = s.guess.Max(p.sample.RSSBytes), all
	}
	// There is no upper bound: a short-lived child, or a file in tmpfs, leaves no trace in /proc.
	p.usage.Peak = record.Peak{MaxRSSBytes: s.guess, MaxRSSLowBytes: s.low, MaxRSSSource: record.Procfs}
	return true
}

func (s *procfsMemory) readStatus() mappedMemory {
	var all mappedMemory
	spaces := make(map[int]addressSpace, len(s.task.members))
	for i := range s.task.members {
		p := &s.task.members[i]
		proc, err := s.host.proc(p.pid)
		if err != nil || p.ended {
			continue
		}
		status, err := proc.NewStatus()
		if err != nil || status.VmRSS == 0 {
			continue
		}
		spaces[p.pid] = addressSpace{status.VmSize, status.VmRSS, status.VmHWM}
		// Between vfork and exec, a child is in its parent's address space.
		if spaces[p.pid] == spaces[p.parent] && p.faults < 16 {
			continue
		}
		own := int64(status.RssAnon + status.RssShmem)
		all.sum += own
		all.shared += int64(status.RssShmem)
		all.largest = max(all.largest, own)
		all.faults += p.faults + p.childFaults
		s.fileBytes = max(s.fileBytes, int64(status.RssFile))
		s.swapped = s.swapped || status.VmSwap > 0
		s.low = s.low.Max(record.Known(max(int64(status.RssAnon)-s.host.processLagBytes(), 0)))
		s.takeProcessMark(int64(status.VmHWM), known(p.faults))
	}
	all.processes = len(spaces)
	return all
}

// withSharedPagesOnce returns the sum without what processes share, as after a fork. Measuring that
// holds up their page faults, so it is done only for what could be a new peak, and for at most 1% of
// the time.
func (s *procfsMemory) withSharedPagesOnce(all mappedMemory, now time.Time) int64 {
	if all.sum > s.guess.Or(0) && !now.Before(s.nextPSS) {
		began := time.Now()
		var pss int64
		for i := range s.task.members {
			if p := &s.task.members[i]; !p.ended {
				pss += p.readPSS(s.host).Or(0)
			}
		}
		// An exit meanwhile would have raised the shares of the processes that were read after it.
		if after := s.readStatus(); after.processes == all.processes {
			all = after
			s.pssBytes, s.atPSS = pss, after
		}
		s.nextPSS = now.Add(100 * time.Since(began))
	}
	switch {
	case all.processes == s.atPSS.processes:
		return s.pssBytes + all.sum - s.atPSS.sum
	case all.sum <= s.guess.Or(0):
		return all.sum
	}
	return s.pssBytes // a new process may hold nothing but shared pages
}

// takeProcessMark raises the peak to a process's high-water mark, less the mapped files in it. The
// page faults limit the error from files that no poll saw: one fault maps many pages of a file, but
// only one anonymous page.
func (s *procfsMemory) takeProcessMark(mark int64, faults record.Int) {
	if guess := mark - s.fileBytes; guess > s.guess.Or(-1) {
		guess, _ = s.hugeFaults.mostFaultedIn(guess, faults, s.host)
		s.guess = s.guess.Max(record.Known(guess))
	}
}

// exited takes in what wait4 reported.
func (s *procfsMemory) exited(exit Exit, _ bool) {
	mark, faults := exit.MaxRSSBytes, exit.faults()
	if exit.ownsPeak() {
		s.takeProcessMark(mark.Or(0), faults)
		return
	}
	if !mark.Known() || !faults.Known() {
		return
	}
	// The mark may be the launcher's, so it only limits what the faults since the last poll brought in.
	newFaults := max(faults.Or(0)-s.lastAlive.faults, 0)
	room := max(mark.Or(0)-s.lastAlive.sum, 0)
	added, loose := s.hugeFaults.mostFaultedIn(room, record.Known(newFaults), s.host)
	if loose || !s.host.alwaysHuge() {
		added = min(smallPageBytes(newFaults, s.host), room)
	}
	// Faults that reach the mark mean that the task has reused memory. If a poll saw it alive, the
	// samples are then the better guess.
	if added < room || s.lastAlive.processes == 0 {
		s.guess = s.guess.Max(record.Known(s.lastAlive.sum + added))
	}
}

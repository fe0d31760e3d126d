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
	spaces     map[int]processMemory // by pid, as last read

	// The last measurement of the proportional set size, which counts shared pages once.
	pssBytes int64
	atPSS    mappedMemory
	nextPSS  time.Time
}

// processMemory is what one process maps.
type processMemory struct {
	addressSpace
	thread   int   // one that is alive
	ownBytes int64 // anonymous and shared memory; 0 if the address space is its parent's
}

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
	return &procfsMemory{
		host: m.sampler.host, task: &m.processes.task, hugeFaults: startHugeFaults(m.sampler.host),
		spaces: map[int]processMemory{},
	}
}

func (s *procfsMemory) appendFlags(flags record.Flags) record.Flags {
	if s.swapped {
		flags = append(flags, record.Swapped)
	}
	return flags
}

func (s *procfsMemory) read(p poll) bool {
	all := s.readStatus(p.buffer)
	if all.processes > 1 {
		all.sum = max(min(all.sum, s.withSharedPagesOnce(all, &p)), all.largest)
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

func (s *procfsMemory) readStatus(into *buffer) mappedMemory {
	var all mappedMemory
	clear(s.spaces)
	for i := range s.task.members {
		p := &s.task.members[i]
		if p.ended {
			continue
		}
		status, thread := p.readMemoryStatus(s.host, into)
		if status.resident == 0 {
			continue
		}
		s.task.discards = s.task.discards || status.ignoresSIGCHLD
		// Between vfork and exec, a child is in its parent's address space.
		if status.addressSpace == s.spaces[p.parent].addressSpace && p.faults < 16 {
			s.spaces[p.pid] = processMemory{addressSpace: status.addressSpace, thread: thread}
			continue
		}
		own := status.anon + status.shmem
		s.spaces[p.pid] = processMemory{addressSpace: status.addressSpace, thread: thread, ownBytes: own}
		all.sum += own
		all.shared += status.shmem
		all.largest = max(all.largest, own)
		all.faults += p.faults + p.childFaults
		s.fileBytes = max(s.fileBytes, status.file)
		s.swapped = s.swapped || status.swap > 0
		s.low = s.low.Max(record.Known(max(status.anon-s.host.processLagBytes(), 0)))
		s.takeProcessMark(status.peak, known(p.faults))
	}
	all.processes = len(s.spaces)
	return all
}

// withSharedPagesOnce returns the sum without what processes share, as after a fork. Measuring that
// holds up their page faults, so it is done only for what could be a new peak, and for at most 1% of
// the time.
func (s *procfsMemory) withSharedPagesOnce(all mappedMemory, p *poll) int64 {
	if all.sum > s.guess.Or(0) && !p.now.Before(s.nextPSS) {
		began := time.Now()
		var pss int64
		var closed []int
		for pid, space := range s.spaces {
			share, ok := readPSS(space.thread, s.host).Get()
			pss += share
			if !ok {
				closed = append(closed, pid)
			}
		}
		// An exit meanwhile would have raised the shares of the processes that were read after it.
		if after := s.readStatus(p.buffer); after.processes == all.processes {
			all = after
			for _, pid := range closed { // a process that is closed to us, such as a setuid program, counts in full
				pss += s.spaces[pid].ownBytes
			}
			s.pssBytes, s.atPSS = pss, after
		}
		s.nextPSS = p.now.Add(100 * time.Since(began))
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

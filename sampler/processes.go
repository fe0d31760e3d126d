package sampler

import (
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/record"
)

// processSource is the source of what only a task's processes can tell: their number and their I/O,
// and also CPU time and major faults where no cgroup counts those. It keeps the list of processes that
// other sources use. A group has no processes, and only adds up its members' storage.
type processSource struct {
	everyPoll
	sampler         *Sampler
	cpu             *cpuTime
	hasMemoryCgroup bool

	procs   cgroupProcs // its dir is nil if processes are found through /proc
	task    taskProcesses
	storage storageCounter
	missed  missedUsage
	nextIO  time.Time // before this, quick polls take the I/O counters to stand still

	// cpuBeforeUS is the CPU time that the main process had used when it was first followed. It is
	// unknown if that could not be read.
	cpuBeforeUS record.Int
	launcher    bool // see [Meter.MarkLauncher]
	// forkedInside says that the cgroup's CPU time includes the fork of the main process. On v1 a process is
	// born in a cgroup only if the thread that forks is in there.
	forkedInside bool
}

func openProcesses(m *Meter, target Target) source {
	s := &m.processes
	s.sampler = m.sampler
	s.cpu = &m.cpu
	s.hasMemoryCgroup = m.dirs.memory != nil
	if target.Newborn {
		s.cpuBeforeUS = record.Known(0)
		s.forkedInside = m.cpu.v1
	}
	if m.parent != nil {
		s.storage.parent = &m.parent.processes.storage
	}
	switch {
	case target.Group:
		return nil
	case m.cpu.dir != nil:
		s.procs.dir, s.procs.v1 = m.cpu.dir, m.cpu.v1
	case m.dirs.memory != nil:
		s.procs.dir, s.procs.v1 = m.dirs.memory, true
	}
	return s
}

func (s *processSource) follow(pid int) {
	s.task.main = pid
	if s.task.find(pid) >= 0 {
		return
	}
	main := process{pid: pid}
	if s.cpu.dir != nil && !s.cpuBeforeUS.Known() {
		before := main
		_, _ = before.readStat(s.sampler.host)
		s.cpuBeforeUS = before.counters.userUS.Add(before.counters.systemUS)
	}
	if s.procs.dir == nil {
		// Without a cgroup's list, only the start time will tell this process from a later one with its pid.
		_, _ = main.readStat(s.sampler.host)
	}
	s.task.members = append([]process{main}, s.task.members...)
}

func (s *processSource) exited(exit Exit, main bool) {
	s.task.discards = s.task.discards || exit.IgnoredSIGCHLD.Or(0) > 0
	if main {
		s.task.mainExited(exit, &s.sampler.budget)
	} else {
		s.task.orphanReaped(exit)
	}
}

func (s *processSource) releaseFiles() {
	s.procs.file.release(&s.sampler.budget)
	s.task.releaseFiles(&s.sampler.budget)
}

func (s *processSource) read(p poll) bool {
	listed := s.readProcesses(&p)
	p.sample.Processes = record.Int{}
	if listed {
		p.sample.Processes = known(len(s.procs.pids))
	}
	p.usage.MaxProcesses = p.sample.Processes

	total := s.task.total()
	if s.cpu.dir == nil {
		s.cpu.updateFromProcesses(p.usage, total, s.task.seenUS())
	}
	if p.final {
		s.checkCompleteness(p.usage, total)
	}
	if total.read != p.usage.ReadBytes || total.written != p.usage.WriteBytes {
		s.nextIO = time.Time{}
	} else if !p.now.Before(s.nextIO) {
		s.nextIO = p.now.Add(quietIOInterval)
	}
	p.usage.ReadBytes, p.usage.WriteBytes = total.read, total.written
	if !s.hasMemoryCgroup {
		p.usage.MajorFaults = total.majorFaults
	}
	s.storage.raiseTo(total.storage)
	return listed
}

// readProcesses brings the list of processes and their counters up to date. It reports whether it
// could list them.
func (s *processSource) readProcesses(p *poll) (listed bool) {
	if s.procs.dir == nil {
		s.findDescendants()
		return true
	}
	if p.quick && s.cpu.dir != nil && (p.now.Before(s.nextIO) || s.task.readIOIfUnchanged(s.procs.pids, s.sampler, p.buffer)) {
		return true
	}
	listed = s.procs.read(p.detailed, s.sampler.host.self, p.buffer)
	onlyIONeeded := listed && s.cpu.dir != nil && s.hasMemoryCgroup && !p.final
	if !onlyIONeeded || !s.task.readIOIfUnchanged(s.procs.pids, s.sampler, p.buffer) {
		s.readAll(listed, p.buffer)
	}
	return listed
}

// list returns the pids of the live processes.
func (s *processSource) list(into *buffer) []int {
	if s.procs.dir == nil {
		s.findDescendants()
	} else if !s.procs.read(true, s.sampler.host.self, into) {
		return nil
	}
	return slices.Clone(s.procs.pids)
}

// isInside reports whether a member was alive and in the task when the processes were last listed. One
// that was moved to another cgroup stays a member.
func (s *processSource) isInside(member *process) bool {
	if s.procs.dir == nil {
		return !member.ended
	}
	_, listed := slices.BinarySearch(s.procs.pids, member.pid)
	return listed
}

func (s *processSource) findDescendants() {
	h, task := s.sampler.host, &s.task
	maps.DeleteFunc(task.disowned, func(pid int, _ bool) bool { return errors.Is(unix.Kill(pid, 0), unix.ESRCH) })
	task.add(s.sampler.tree.descendants(task.members, task.disowned, h), h)
	task.refresh(s.sampler)
	s.procs.pids = task.appendLiving(s.procs.pids[:0])
}

// checkMainInside is for a task that has just fallen idle. It looks the same as one whose main process
// was moved out of the cgroup.
func (s *processSource) checkMainInside(into *buffer) {
	if s.task.main == 0 || s.task.mainGone {
		return
	}
	if s.procs.read(false, s.sampler.host.self, into) && !s.mainListed() {
		s.readAll(true, into)
	}
}

func (s *processSource) mainListed() bool { return slices.Contains(s.procs.pids, s.task.main) }

// readAll reads every process, and notices if the main one has been moved out of the cgroup.
func (s *processSource) readAll(listed bool, into *buffer) {
	h, task := s.sampler.host, &s.task
	if listed {
		task.add(s.procs.pids, h)
	}
	task.refresh(s.sampler)
	i := task.find(task.main)
	if !listed || i < 0 || task.members[i].ended || s.mainListed() {
		return
	}
	// It may only have gone into a new nested cgroup, or be about to exit, so look again. A process whose
	// threads all exit leaves the list while they are still counted, so only the main thread's state tells.
	s.procs.dir.close()
	if !s.procs.read(true, h.self, into) || s.procs.dir.nested || s.mainListed() {
		return
	}
	if main := &task.members[i]; main.read(h) && !main.exiting {
		s.procs.dir.lost = true
	}
}

// storageBytes returns the file data that the task or group has read from storage or dirtied for it.
// It is unknown if some was missed.
func (s *processSource) storageBytes() record.Int {
	if !s.storage.known.Load() || s.missed.io {
		return record.Int{}
	}
	return record.Known(s.storage.bytes.Load())
}

// storageCounter counts file data. Tasks add to the counters of their groups, from any goroutine.
type storageCounter struct {
	parent *storageCounter
	bytes  atomic.Int64
	known  atomic.Bool
}

func (c *storageCounter) raiseTo(total record.Int) {
	if !total.Known() {
		return
	}
	more := max(total.Or(0)-c.bytes.Load(), 0)
	for counter := c; counter != nil && (more > 0 || !counter.known.Load()); counter = counter.parent {
		counter.bytes.Add(more)
		counter.known.Store(true)
	}
}

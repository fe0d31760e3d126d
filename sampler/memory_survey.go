package sampler

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// A task is surveyed when its processes change. Otherwise it must have had this many page faults, or
	// have taken as many pages of the kernel's.
	leastSurveyFaults = 64
	// maxSurveyInterval is below memoryStatLag, so that a task which falls idle is surveyed after its last work.
	maxSurveyInterval = 4 * time.Second

	threadBytes = 32 << 10 // a kernel stack and the kernel's other structures for a thread
	pipeBytes   = 1 << 20  // the most that a user's pipe or local socket holds by default
)

// memorySurvey finds what a task's processes hold besides their resident memory.
type memorySurvey struct {
	host      *host
	processes *processSource
	memory    *cgroupMemory // nil without a memory cgroup

	first, next time.Time
	nextAnyway  time.Time
	pids        []int // at the last survey
	progress    int64 // likewise
	files       map[int]*processFiles
}

// progressNow rises with page faults, and moves with the memory that needs none.
func (s *memorySurvey) progressNow() int64 {
	stat := &s.memory.files.stat
	return stat.faults.Or(0) + (stat.kernel.Or(0)+stat.sockets+stat.hugeTLB+stat.unevictable)/s.host.pageBytes
}

// due reports whether a survey is worth making. Urgent says that the last one would make a new peak.
func (s *memorySurvey) due(p *poll, urgent bool) bool {
	if p.final || s.first.IsZero() || !slices.Equal(s.pids, s.processes.procs.pids) || !p.now.Before(s.nextAnyway) {
		return true
	}
	moved := s.memory == nil || abs(s.progressNow()-s.progress) >= leastSurveyFaults
	return moved && (urgent || !p.now.Before(s.next))
}

// processSums adds up the statuses of some processes.
type processSums struct{ tables, hugeTLB, threads int64 }

// take returns nil if the task holds nothing. It also returns the highest peak of any of its processes.
func (s *memorySurvey) take(p *poll) (_ *holding, processPeak int64) {
	s.schedule(p.now)
	var sums processSums
	held := new(holding)
	earlier := s.files
	s.files = nil
	for i := range s.processes.task.members {
		member := &s.processes.task.members[i]
		if !s.processes.isInside(member) {
			continue
		}
		status, thread := member.readMemoryStatus(s.host, p.buffer)
		files := s.filesOf(member.pid, earlier[member.pid], status.file)
		files.refresh(s.host, thread, status.file)
		held.files = files.appendParts(held.files, status.file)
		held.largest = max(held.largest, status.file+status.tables)
		sums = processSums{sums.tables + status.tables, sums.hugeTLB + status.hugeTLB, sums.threads + status.threads}
		processPeak = max(processPeak, status.peak)
	}
	held.other = sums.tables + sums.threads*threadBytes
	if s.memory != nil {
		held.other = s.charged(sums, held, p.buffer)
	}
	if held.other == 0 && len(held.files) == 0 {
		return nil, processPeak
	}
	return held, processPeak
}

func (s *memorySurvey) schedule(now time.Time) {
	if s.first.IsZero() {
		s.first = now
	}
	age := now.Sub(s.first)
	s.next = now.Add(min(age/4, maxSurveyInterval))
	s.nextAnyway = now.Add(min(max(age, time.Second), detailInterval))
	s.pids = append(s.pids[:0], s.processes.procs.pids...)
	if s.memory != nil {
		s.progress = s.progressNow()
	}
}

// filesOf keeps the mappings of a process from one survey to the next, if it has enough for them to be read.
func (s *memorySurvey) filesOf(pid int, earlier *processFiles, resident int64) *processFiles {
	if earlier == nil {
		earlier = new(processFiles)
	}
	if resident >= leastLookedAtBytes {
		if s.files == nil {
			s.files = map[int]*processFiles{}
		}
		s.files[pid] = earlier
	}
	return earlier
}

// charged returns what the cgroup is charged that cannot be reclaimed, and is neither resident nor mapped.
func (s *memorySurvey) charged(sums processSums, held *holding, into *buffer) int64 {
	files := &s.memory.files
	stat := &files.stat
	locked := stat.lockedFiles()
	for _, part := range held.files {
		locked = max(locked-part.bytes, 0)
	}
	if files.v1 {
		return locked + s.kernelOnV1(sums, into)
	}
	hugeTLB := stat.hugeTLB
	if hugeTLB == 0 && sums.hugeTLB > 0 { // whether they are charged then shows only in the total
		rest := readCurrent(files.dir, false, into).Or(0) - stat.anon.Or(0) - stat.file.Or(0) - stat.kernel.Or(0) - stat.sockets
		hugeTLB = min(max(rest, 0), sums.hugeTLB)
	}
	return locked + max(stat.kernel.Or(0)-stat.reclaimable.Or(0), sums.tables) + stat.sockets + hugeTLB
}

// kernelOnV1 counts kernel memory as far as the processes explain it. The one figure that v1 has includes the
// caches of names and files.
func (s *memorySurvey) kernelOnV1(sums processSums, into *buffer) int64 {
	const worthALook = 8 << 20
	if sums.threads == 0 {
		return 0
	}
	explained := sums.tables + sums.threads*threadBytes
	kernel := number(s.memory.files.dir.readOnce("memory.kmem.usage_in_bytes", into)).Or(0)
	if kernel-explained < worthALook {
		return explained
	}
	return min(kernel, explained+s.countPipes()*pipeBytes)
}

// countPipes returns how many pipes and sockets the processes have, among their first descriptors.
func (s *memorySurvey) countPipes() int64 {
	pipes := map[string]bool{}
	left := maxFollowed
	for _, pid := range s.pids {
		dir := s.host.procPath(pid, "fd")
		descriptors, err := os.Open(dir)
		if err != nil {
			continue
		}
		names, _ := descriptors.Readdirnames(left)
		_ = descriptors.Close()
		for _, name := range names {
			if target, _ := os.Readlink(filepath.Join(dir, name)); strings.HasPrefix(target, "pipe:") || strings.HasPrefix(target, "socket:") {
				pipes[target] = true
			}
		}
		left -= len(names)
		if left <= 0 {
			break
		}
	}
	return int64(len(pipes))
}

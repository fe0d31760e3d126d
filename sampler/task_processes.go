package sampler

import (
	"cmp"
	"slices"
)

// Limits on the processes of one task.
const (
	maxFollowed      = 4096 // that are read at a poll
	maxHeldProcesses = 16   // that may each hold a descriptor
)

// taskProcesses adds up the counters of a task's processes. A parent absorbs the counters of a child that
// it reaps, so the sum over the live processes lacks only those that were reaped from outside the task:
// the main process and the orphans.
type taskProcesses struct {
	members  []process // parents before children, so that a child reaped during a poll is not counted twice
	main     int
	disowned map[int]bool // descendants that are tasks of their own

	mainGone   bool
	mainLast   processCounters // as last seen, or as its parent reported
	exit       Exit            // of the main process
	departed   processCounters // orphans that have gone, as last seen
	departures int
	reaped     processCounters // orphans, as the collector reported
	reaps      int
	unread     bool  // some process's I/O could not be read
	overflowed bool  // some process was left out for the limit
	discards   bool  // some process ignored SIGCHLD, so that the counters of its children pass to nobody
	goneUS     int64 // the sum of the ownUS of those that are no longer members
}

func (t *taskProcesses) find(pid int) int {
	return slices.IndexFunc(t.members, func(p process) bool { return p.pid == pid })
}

// readIOIfUnchanged is the cheap path for a few processes that are the same as at the last poll. It reads
// their I/O counters alone, and reports whether that was enough. The pids are sorted.
func (t *taskProcesses) readIOIfUnchanged(pids []int, s *Sampler, into *buffer) bool {
	if len(pids) != len(t.members) || len(pids) > maxHeldProcesses {
		return false
	}
	for i := range t.members {
		if _, listed := slices.BinarySearch(pids, t.members[i].pid); !listed || !t.members[i].readIO(s, into) {
			return false
		}
	}
	return true
}

func (t *taskProcesses) releaseFiles(b *descriptorBudget) {
	for i := range t.members {
		t.members[i].io.release(b)
	}
}

// add adds those of the processes that are new.
func (t *taskProcesses) add(pids []int, h *host) {
	if len(pids) == 0 {
		return
	}
	have, old := t.pids(), len(t.members)
	for _, pid := range pids {
		if have[pid] || pid == t.main && t.mainGone {
			continue
		}
		if len(t.members) >= maxFollowed {
			t.overflowed = true
			break
		}
		have[pid] = true
		p := process{pid: pid}
		if _, err := p.readStat(h); err == nil {
			t.members = append(t.members, p)
		}
	}
	slices.SortFunc(t.members[old:], func(a, b process) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.pid, b.pid))
	})
}

func (t *taskProcesses) pids() map[int]bool {
	have := make(map[int]bool, len(t.members))
	for i := range t.members {
		have[t.members[i].pid] = true
	}
	return have
}

// refresh reads every member, and drops those that have gone. Their counters are kept unless another
// member has reaped them.
func (t *taskProcesses) refresh(s *Sampler) {
	if len(t.members) == 0 {
		return
	}
	have := t.pids()
	have[t.main] = true
	kept := t.members[:0]
	for _, p := range t.members {
		if p.read(s.host) {
			kept = append(kept, p)
			continue
		}
		p.io.release(&s.budget)
		t.goneUS += p.ownUS
		switch {
		case p.pid == t.main:
			t.mainGone, t.mainLast = true, p.counters
		case !have[p.parent]:
			t.departed = t.departed.plus(p.counters)
			t.departures++
		}
	}
	t.members = kept
}

func (t *taskProcesses) disown(pid int, b *descriptorBudget) {
	if t.disowned == nil {
		t.disowned = map[int]bool{}
	}
	t.disowned[pid] = true
	if i := t.find(pid); i >= 0 && pid != t.main {
		t.members[i].io.release(b)
		t.members = slices.Delete(t.members, i, i+1)
	}
}

func (t *taskProcesses) mainExited(exit Exit, b *descriptorBudget) {
	if i := t.find(t.main); i >= 0 {
		t.members[i].io.release(b)
		t.mainLast = t.members[i].counters
		t.goneUS += t.members[i].ownUS
		t.members = slices.Delete(t.members, i, i+1)
	}
	t.mainGone, t.exit = true, exit
	t.mainLast = t.mainLast.max(exit.counters())
}

func (t *taskProcesses) orphanReaped(exit Exit) {
	t.reaped = t.reaped.plus(exit.counters())
	t.reaps++
	t.unread = t.unread || !exit.ReadBytes.Known()
}

// total adds up all the counters. Call refresh first: until then, an orphan that was reported as reaped
// may still be a member, and would count twice.
func (t *taskProcesses) total() processCounters {
	sum := t.mainLast.plus(t.departed.max(t.reaped))
	for i := range t.members {
		sum = sum.plus(t.members[i].counters)
	}
	return sum
}

// seenUS adds up the CPU time that each process had used itself when it was last read. Unlike the total,
// it does not fall when a process goes that nobody waits for.
func (t *taskProcesses) seenUS() int64 {
	sum := t.goneUS
	for i := range t.members {
		sum += t.members[i].ownUS
	}
	return sum
}

// missedCPU reports whether a process may have used CPU time that is in no process's counters. It is for
// the end of a task, when all exits have been reported.
func (t *taskProcesses) missedCPU() bool {
	return t.discards || t.overflowed || t.departures > t.reaps || t.mainGone && !t.exit.CPUUserUS.Known()
}

// missedIO reports whether a process is known to have done I/O that was not counted. It is for the
// end of a task, when all exits have been reported.
func (t *taskProcesses) missedIO() bool {
	return t.unread || t.overflowed || t.departures > t.reaps || t.mainGone && !t.exit.ReadBytes.Known() ||
		slices.ContainsFunc(t.members, func(p process) bool { return p.denied })
}

func (t *taskProcesses) appendLiving(pids []int) []int {
	for i := range t.members {
		if !t.members[i].ended {
			pids = append(pids, t.members[i].pid)
		}
	}
	return pids
}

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

// family adds up the counters of a task's processes. A parent absorbs the counters of a child that
// it reaps, so the sum over the living holds all but the main process and the orphans that have gone.
type family struct {
	members  []process // parents before children, so that a child reaped during a poll is not counted twice
	main     int
	disowned map[int]bool // descendants that are tasks of their own

	mainGone   bool
	mainLast   counters // as last seen, or as its parent reported
	exit       Exit
	exited     bool
	departed   counters // orphans that have gone, as last seen
	departures int
	reaped     counters // orphans, as the collector reported
	reaps      int
	unread     bool // some process's I/O could not be read
}

func (f *family) find(pid int) int {
	return slices.IndexFunc(f.members, func(p process) bool { return p.pid == pid })
}

// readUnchanged is the cheap path for a few processes that are the same as at the last poll. It reads
// their I/O counters alone, and reports whether that was enough. The pids are sorted.
func (f *family) readUnchanged(pids []int, s *Sampler, into *buffer) bool {
	if len(pids) != len(f.members) || len(pids) > maxHeldProcesses {
		return false
	}
	for i := range f.members {
		if _, listed := slices.BinarySearch(pids, f.members[i].pid); !listed || !f.members[i].readIO(s, into) {
			return false
		}
	}
	return true
}

func (f *family) release(b *budget) {
	for i := range f.members {
		f.members[i].io.release(b)
	}
}

// admit adds those of the processes that are new.
func (f *family) admit(pids []int, h *host) {
	if len(pids) == 0 {
		return
	}
	have, old := f.pids(), len(f.members)
	for _, pid := range pids {
		if have[pid] || pid == f.main && f.mainGone {
			continue
		}
		if len(f.members) >= maxFollowed {
			f.unread = true
			break
		}
		have[pid] = true
		p := process{pid: pid}
		if _, err := p.readStat(h); err == nil {
			f.members = append(f.members, p)
		}
	}
	slices.SortFunc(f.members[old:], func(a, b process) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.pid, b.pid))
	})
}

func (f *family) pids() map[int]bool {
	have := make(map[int]bool, len(f.members))
	for i := range f.members {
		have[f.members[i].pid] = true
	}
	return have
}

// refresh reads every member, and settles the accounts of those that have gone.
func (f *family) refresh(s *Sampler) {
	if len(f.members) == 0 {
		return
	}
	have := f.pids()
	have[f.main] = true
	kept := f.members[:0]
	for _, p := range f.members {
		if p.read(s.host) {
			kept = append(kept, p)
			continue
		}
		p.io.release(&s.budget)
		switch {
		case p.pid == f.main:
			f.mainGone, f.mainLast = true, p.counters
		case !have[p.parent]:
			f.departed = f.departed.plus(p.counters)
			f.departures++
		}
	}
	f.members = kept
}

func (f *family) mainExited(exit Exit, b *budget) {
	if i := f.find(f.main); i >= 0 {
		f.members[i].io.release(b)
		f.mainLast = f.members[i].counters
		f.members = slices.Delete(f.members, i, i+1)
	}
	f.mainGone, f.exited, f.exit = true, true, exit
	f.mainLast = f.mainLast.max(exit.counters())
}

func (f *family) orphanReaped(exit Exit) {
	f.reaped = f.reaped.plus(exit.counters())
	f.reaps++
	f.unread = f.unread || !exit.ReadBytes.Known()
}

// total is sound only after refresh, since until then a member may also be in a report.
func (f *family) total() counters {
	sum := f.mainLast.plus(f.departed.max(f.reaped))
	for i := range f.members {
		sum = sum.plus(f.members[i].counters)
	}
	return sum
}

// partial reports whether a process is known to have kept some of its I/O from us. It is for the end
// of a task, when all reports are in.
func (f *family) partial() bool {
	return f.unread || f.departures > f.reaps || f.mainGone && !f.exit.ReadBytes.Known() ||
		slices.ContainsFunc(f.members, func(p process) bool { return p.denied })
}

func (f *family) living(pids []int) []int {
	for i := range f.members {
		if !f.members[i].ended {
			pids = append(pids, f.members[i].pid)
		}
	}
	return pids
}

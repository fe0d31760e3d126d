package sampler

import (
	"sync"
	"time"

	"github.com/acctd/acctd/record"
)

// oomKills is the source of the number of a task's processes that the kernel killed for lack of memory.
type oomKills struct {
	everyPoll
	dir  *directory
	v1   bool
	file file

	host       *hostOOMKills
	hostKills  record.Int // the host's count, when this source last had it before a read
	readsSince int        // the reads of the file since that count changed
}

func openOOMKills(m *Meter, target Target) source {
	if target.Group || m.dirs.memory == nil {
		return nil
	}
	m.oomKills = &oomKills{dir: m.dirs.memory, v1: m.dirs.memoryIsV1(), host: &m.sampler.oomKills}
	return m.oomKills
}

func (s *oomKills) read(p poll) bool {
	if !p.detailed && s.cannotHaveChanged(&p) {
		return true
	}
	kills := s.count(p.detailed, p.buffer)
	if kills.Known() {
		s.readsSince++
	}
	p.usage.OOMKills = kills
	if kills.Or(0) > 0 && !p.usage.FirstOOMAt.Known() {
		p.usage.FirstOOMAt = record.At(p.now)
	}
	return kills.Known() || s.file.missing
}

// cannotHaveChanged reports whether the whole host has had no kill since the file was read. The kernel
// counts a kill for the host just before it does for the cgroup, so the file is read twice after each.
func (s *oomKills) cannotHaveChanged(p *poll) bool {
	kills := s.host.at(p.now, p.buffer)
	if kills.Known() && kills != s.hostKills {
		s.hostKills, s.readsSince = kills, 0
	}
	return kills.Known() && s.readsSince >= 2
}

// count returns the kills so far. On v1 a kill counts only in the victim's own cgroup, so those of
// nested cgroups are added. Only a detailed poll looks for new ones.
func (s *oomKills) count(detailed bool, into *buffer) record.Int {
	if !s.v1 {
		text, _ := s.dir.read(&s.file, "memory.events", into)
		return valueOf(text, "oom_kill")
	}
	text, _ := s.dir.read(&s.file, "memory.oom_control", into)
	kills := valueOf(text, "oom_kill")
	if detailed || s.dir.nested {
		s.dir.walk(func(dir int) {
			kills = kills.AddKnown(valueOf(readAt(dir, "memory.oom_control", into), "oom_kill"))
		})
	}
	return kills
}

func (s *oomKills) releaseFiles() { s.file.release(s.dir.budget) }

// hostOOMKills reads the host's count of OOM kills once for each poll, which spares most tasks a read
// of their own.
type hostOOMKills struct {
	host *host

	mutex  sync.Mutex
	pollAt time.Time
	askers int64 // the tasks that have asked in that poll
	kills  record.Int
}

// at returns the count for the poll at this time. It is unknown for the first tasks that ask: the host's
// file costs as much as several of theirs, and more with each CPU, so it pays only in a poll of many.
func (h *hostOOMKills) at(now time.Time, into *buffer) record.Int {
	if !h.mutex.TryLock() { // no task waits for another's read
		return record.Int{}
	}
	defer h.mutex.Unlock()
	if !h.pollAt.Equal(now) {
		h.pollAt, h.askers = now, 0
		h.kills = record.Int{}
	}
	h.askers++
	if h.askers == 8+h.host.cpus()/4 {
		h.kills = h.host.readVMStat("oom_kill", into)
	}
	return h.kills
}

package sampler

import "github.com/acctd/acctd/record"

// oomKills is the source of the number of a task's processes that the kernel killed for lack of memory.
type oomKills struct {
	everyPoll
	dir  *directory
	v1   bool
	file file
}

func openOOMKills(m *Meter, target Target) source {
	if target.Group || m.dirs.memory == nil {
		return nil
	}
	m.oomKills = &oomKills{dir: m.dirs.memory, v1: m.dirs.memoryIsV1()}
	return m.oomKills
}

func (s *oomKills) read(p poll) bool {
	kills := s.count(p.detailed, p.buffer)
	p.usage.OOMKills = kills
	if kills.Or(0) > 0 && !p.usage.FirstOOMAt.Known() {
		p.usage.FirstOOMAt = record.At(p.now)
	}
	return kills.Known() || s.file.missing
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

package sampler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/devices"
	"github.com/acctd/acctd/internal/base/devices/gpu"
	"github.com/acctd/acctd/internal/base/sysfile"
	"github.com/acctd/acctd/record"
)

func newGPUMonitor() *devices.Monitor {
	const hostPIDNamespace = 0xeffffffc // its inode, on every kernel
	m := &devices.Monitor{Linger: 2 * time.Second, Patience: 30 * time.Second, Retry: 30 * time.Second}
	m.Find = func() []gpu.Reader {
		readers := devices.Find(sysfile.Root(), "")
		var namespace unix.Stat_t
		m.SeesAllPIDs = len(readers) > 0 && unix.Stat("/proc/self/ns/pid", &namespace) == nil && namespace.Ino == hostPIDNamespace
		return readers
	}
	return m
}

// Close lets go of the node's GPUs at once. Call it after the last meter's Close; otherwise that takes two seconds more.
func (s *Sampler) Close() { s.gpus.Close() }

// gpuSource is the source of a task's figures on GPUs.
type gpuSource struct {
	everyPoll
	*devices.Task
	processes *processSource
}

func openGPUs(m *Meter, target Target) source {
	if target.Group || m.isRank {
		return nil
	}
	var exits devices.Exits
	tracker, id := m.sampler.tracker, target.Cgroup.Memory.Inode
	if tracker != nil && id != 0 {
		exits = func(pid int) (uint64, bool) { return tracker.kernel.Exited(id, pid) }
	}
	step := &m.sampler.looseTasks
	if m.parent != nil {
		step = &m.parent.gpuStep
	}
	if m.gpus = m.sampler.gpus.Open(step, exits, &target.Prior); m.gpus == nil {
		return nil
	}
	if exits != nil {
		tracker.kernel.NoteExits()
	}
	return gpuSource{Task: m.gpus, processes: &m.processes}
}

func (s gpuSource) follow(pid int) { s.Follow(pid) }

func (s gpuSource) appendFlags(flags record.Flags) record.Flags { return s.AppendFlags(flags) }

func (s gpuSource) read(p poll) bool {
	s.Poll(p.now, p.final, s.processes.procs.pids, p.usage, p.sample)
	return true
}

// rankGPUs gives the ranks inside a task their figures on GPUs.
type rankGPUs struct {
	task   *devices.Task
	ranks  map[string]*devices.Rank // by their first processes
	ending map[string]FoundRank     // those that have ended, and wait for a read of the devices
}

// add returns the ranks of a poll. One that has just ended still counts as running, until its figures are final.
func (g *rankGPUs) add(p *RankPoll, ranks []FoundRank) []FoundRank {
	if len(g.ending) > 0 {
		ranks = slices.AppendSeq(ranks, maps.Values(g.ending))
		slices.SortFunc(ranks, func(a, b FoundRank) int { return cmp.Compare(a.Order, b.Order) })
		clear(g.ending)
	}
	for i := range ranks {
		rank := &ranks[i]
		if g.ranks[rank.Process] == nil {
			var prior record.Usage
			if p.Prior != nil {
				prior = p.Prior(rank)
			}
			g.ranks[rank.Process] = g.task.Rank(rank.key.Number, &prior)
		}
		before := *rank
		final := g.ranks[rank.Process].Poll(p.Now, p.Final, rank.pids, &rank.Outcome, &rank.Usage, &rank.Now)
		copyCumulative(&rank.Usage, &rank.Now)
		switch {
		case final:
			delete(g.ranks, rank.Process)
		case rank.State.Final():
			g.ending[rank.Process] = before
			rank.Outcome = record.Outcome{State: record.Running, Start: rank.Start, Flags: rank.Flags}
		}
	}
	return ranks
}

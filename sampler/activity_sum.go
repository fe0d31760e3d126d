package sampler

import (
	"math"
	"slices"
	"time"

	"github.com/acctd/acctd/record"
)

// activitySum adds up the processes of a task, or of a rank inside it.
type activitySum struct {
	prior     record.Usage // what an earlier collector measured
	carried   bool         // the time since then has been added to it
	processes []*watchedProcess
	ended     waitSum

	threads record.Int
	cpus    record.CPUList
	waits   waitSum
	need    cpuNeed

	busy, quiet cpuUnion
}

// cpuUnion joins the CPUs of some processes. Those seldom change, so it keeps its last result.
type cpuUnion struct {
	added, joined []record.CPUList
	all           record.CPUList
}

func (u *cpuUnion) add(list record.CPUList) { u.added = append(u.added, list) }

// take returns the union of the lists that were added since the last call.
func (u *cpuUnion) take() record.CPUList {
	slices.Sort(u.added)
	lists := slices.Compact(u.added)
	if !slices.Equal(lists, u.joined) {
		var cpus []int
		for _, list := range lists {
			cpus = append(cpus, list.CPUs()...)
		}
		u.all = record.CPUListOf(cpus)
	}
	u.added, u.joined = u.joined[:0], lists
	return u.all
}

// update takes in the processes that are new among pids, and writes the figures to usage, which has the CPU time.
func (s *activitySum) update(from *activity, pids []int, usage *record.Usage) {
	s.addUp(from, pids)
	usage.MaxThreads = s.threads.Max(s.prior.MaxThreads)
	usage.CPUList = s.cpus
	if s.cpus == "" {
		usage.CPUList = s.prior.CPUList
	}
	if !s.carried && usage.CPUUS().Known() {
		s.carried = true
		s.ended.carryOver(&s.prior, usage.CPUUS().Or(0))
		s.addUp(from, nil)
	}
	s.waits.writeTo(usage)
}

// updateNeed follows update. The need can fall as a task goes on, so it is written only at the end.
func (s *activitySum) updateNeed(now time.Time, interval time.Duration, usage *record.Usage, final bool) {
	s.need.add(now, 2*interval, usage.CPUUS())
	// Of a task that was taken over just before its end, next to nothing has been seen.
	if final && (len(s.need.seconds) > 0 || !s.prior.CPUUS().Known()) {
		usage.NeededCPUs = s.need.cpus(usage)
	}
}

func (s *activitySum) addUp(from *activity, pids []int) {
	from.mu.Lock()
	defer from.mu.Unlock()
	s.takeIn(from, pids)
	var threads int64
	var running waitSum
	s.processes = slices.DeleteFunc(s.processes, func(process *watchedProcess) bool {
		facts := &process.facts
		if facts.ended {
			s.ended.add(facts)
			return true
		}
		running.add(facts)
		threads += facts.threads
		if facts.busy {
			s.busy.add(facts.cpus)
		} else {
			s.quiet.add(facts.cpus)
		}
		return false
	})
	s.need.setLoads(s.processes)
	s.waits = s.ended.plus(running)
	if threads > 0 {
		s.threads = s.threads.Max(record.Known(threads))
	}
	busy, quiet := s.busy.take(), s.quiet.take()
	// A script around a program is seldom bound as the program is.
	switch {
	case busy != "":
		s.cpus = busy
	case s.cpus == "":
		s.cpus = quiet
	}
}

// takeIn keeps the processes in order of pid. The caller holds from.mu.
func (s *activitySum) takeIn(from *activity, pids []int) {
	for _, pid := range pids {
		at, has := slices.BinarySearchFunc(s.processes, pid, func(p *watchedProcess, pid int) int { return p.pid - pid })
		if process := from.byPID[pid]; process != nil && !has {
			s.processes = slices.Insert(s.processes, at, process)
		}
	}
}

// waitSum is the time that some processes have spent inside MPI and OpenMP.
type waitSum struct {
	known, hasMPI       bool
	mpi, openMP, unseen time.Duration
	variance            float64 // in seconds squared
}

func (s *waitSum) add(process *processFacts) {
	if t := &process.waits; process.sampled {
		*s = s.plus(waitSum{t.Known, t.Known && t.HasMPI, t.MPI, t.OpenMP, t.Unseen, t.Variance})
	}
}

func (s waitSum) plus(t waitSum) waitSum {
	return waitSum{
		s.known || t.known, s.hasMPI || t.hasMPI, s.mpi + t.mpi, s.openMP + t.openMP, s.unseen + t.unseen, s.variance + t.variance,
	}
}

// carryOver adds what an earlier collector measured. The CPU time that nobody sampled is divided like the time
// before. That is a guess, so it counts in the error as unseen.
func (s *waitSum) carryOver(prior *record.Usage, cpuUS int64) {
	before := prior.CPUUS().Or(0)
	if !prior.OpenMPUS.Known() || before == 0 {
		return
	}
	scaled := func(us record.Int) time.Duration {
		return time.Duration(float64(us.Or(0)) * float64(max(cpuUS, before)) / float64(before) * 1e3)
	}
	deviation := scaled(prior.SamplingErrorUS).Seconds()
	unseen := time.Duration(max(cpuUS-before, 0)) * time.Microsecond
	*s = s.plus(waitSum{true, prior.MPIUS.Known(), scaled(prior.MPIUS), scaled(prior.OpenMPUS), unseen, deviation * deviation})
}

// writeTo leaves the time in MPI unknown without a library for it, since the program itself may contain one.
func (s *waitSum) writeTo(usage *record.Usage) {
	cpuUS, known := usage.CPUUS().Get()
	if !s.known || !known {
		return
	}
	mpiUS := min(s.mpi.Microseconds(), cpuUS)
	if s.hasMPI {
		usage.MPIUS = usage.MPIUS.Max(record.Known(mpiUS))
	}
	usage.OpenMPUS = usage.OpenMPUS.Max(record.Known(min(s.openMP.Microseconds(), cpuUS-mpiUS)))
	deviation := math.Hypot(math.Sqrt(s.variance), s.unseen.Seconds()/2)
	usage.SamplingErrorUS = usage.SamplingErrorUS.Max(record.Known(int64(deviation * 1e6)))
}

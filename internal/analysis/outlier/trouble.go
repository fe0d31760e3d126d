package outlier

// A trouble takes a good part of a rank's time. It is found in each rank by itself and not by comparison, so that
// it is found also when all ranks have it.

import (
	"cmp"
	"math"
	"slices"

	"github.com/acctd/acctd/record"
)

const (
	// A trouble counts from this share of a rank's time, and from this many microseconds.
	leastLostShare = 0.25
	leastLostUS    = 1_000_000
	// crowding is by how much the threads that are ready must outnumber their CPUs.
	crowding = 1.25
	// manyThreads is more than one busy thread and the helpers of its runtime, which wait too on a crowded node.
	manyThreads = 1.75
)

func (t *spent) isLong(us record.Int) bool {
	return t.elapsedUS > 0 && float64(us.Or(0)) >= max(leastLostShare*t.elapsedUS, leastLostUS)
}

// binding is the CPUs of one node that some ranks are confined to.
type binding struct {
	node string
	cpus record.CPUList
}

// crowd is the ranks that have one binding.
type crowd struct {
	ranks    []int
	cpus     float64 // 0 if unknown
	runnable float64 // how many of their threads were ready to run, on average
}

func (s *Step) crowds() map[binding]*crowd {
	crowds := map[binding]*crowd{}
	for i, rank := range s.Ranks {
		key := binding{rank.Node, rank.CPUList}
		if crowds[key] == nil {
			crowds[key] = &crowd{cpus: float64(len(rank.CPUList.CPUs()))}
		}
		if t := &s.spent[i]; t.elapsedUS > 0 {
			crowds[key].ranks = append(crowds[key].ranks, i)
			crowds[key].runnable += t.runnable() / t.elapsedUS
		}
	}
	return crowds
}

// troubleOf returns what cost a rank most, if anything did. The order of the cases matters: a rank that is short of
// memory also waits for the disk, and on most kernels a throttled one also counts as waiting for a CPU.
func (s *Step) troubleOf(i int, with *crowd) Cause {
	t := &s.spent[i]
	delay, throttled := float64(t.runDelay.Or(0)), float64(t.throttled.Or(0))
	switch {
	case s.Ranks[i].Killed():
		return ""
	case t.isLong(t.memoryStall), t.isLong(t.ioStall) && s.thrashes(i):
		return MemoryPressure
	case t.isLong(record.Known(int64(min(2*throttled, t.heldBack())))) && 3*throttled >= delay && t.runnable() >= t.elapsedUS/20:
		return Throttled
	case t.isLong(t.ioStall) && t.ioStall.Or(0) >= t.runDelay.Or(0):
		return IOWait
	case !t.isLong(t.runDelay) || delay < leastLostShare*t.runnable():
		return ""
	case with.cpus > 0 && t.runnable()/t.elapsedUS > max(crowding*with.cpus/float64(len(with.ranks)), manyThreads):
		return TooManyThreads
	}
	return SharedCPU
}

// heldBack returns the most that a rank can have lost to a quota. That is a whole cgroup's, and counts for each CPU.
func (t *spent) heldBack() float64 {
	return max(float64(t.runDelay.Or(0)), t.elapsedUS-float64(t.cpu.Or(0)))
}

// thrashes reports whether a rank waits for the disk because its mapped pages keep being dropped. The kernel counts
// only some of those waits as a memory stall.
func (s *Step) thrashes(i int) bool {
	const leastFaultsPerSecond, leastStallShare = 10, 0.05
	t := &s.spent[i]
	return float64(s.Ranks[i].MajorFaults.Or(0)) >= leastFaultsPerSecond*t.elapsedUS/1e6 &&
		float64(t.memoryStall.Or(0)) >= leastStallShare*t.elapsedUS
}

// lost returns the metric that measures a trouble, and a rank's time in it.
func (t *spent) lost(cause Cause) (key string, us record.Int) {
	switch cause {
	case MemoryPressure:
		return MemoryStall, t.memoryStall.Max(t.ioStall)
	case Throttled:
		return ThrottledTime, t.throttled.Min(record.Known(int64(t.heldBack())))
	case IOWait:
		return IOStall, t.ioStall
	}
	return RunDelay, t.runDelay
}

// findTroubles returns a finding for each trouble that some ranks have, and the trouble of each rank.
func (s *Step) findTroubles() (findings []Finding, troubles []Cause) {
	crowds := s.crowds()
	crowdOf := func(i int) *crowd { return crowds[binding{s.Ranks[i].Node, s.Ranks[i].CPUList}] }
	troubles = make([]Cause, len(s.Ranks))
	var judged []int
	for i := range s.Ranks {
		if s.spent[i].elapsedUS > 0 {
			troubles[i] = s.troubleOf(i, crowdOf(i))
			judged = append(judged, i)
		}
	}
	for _, cause := range []Cause{MemoryPressure, Throttled, IOWait, TooManyThreads, SharedCPU} {
		members := slices.DeleteFunc(slices.Clone(judged), func(i int) bool { return troubles[i] != cause })
		if len(members) == 0 {
			continue
		}
		lostUS := func(i int) float64 {
			_, us := s.spent[i].lost(cause)
			return float64(us.Or(0))
		}
		key, _ := s.spent[members[0]].lost(cause)
		f := s.troubleFinding(key, cause, members)
		f.Value = record.Known(int64(medianOf(members, lostUS)))
		if others := slices.DeleteFunc(slices.Clone(judged), func(i int) bool { return troubles[i] == cause }); len(others) > 0 {
			f.setValues(medianOf(members, lostUS), medianOf(others, lostUS))
		}
		worst := slices.MaxFunc(members, func(a, b int) int { return cmp.Compare(lostUS(a), lostUS(b)) })
		f.Evidence = s.evidenceOf(worst, crowdOf(worst))
		f.Evidence.LostShare = medianOf(members, func(i int) float64 {
			return min(lostUS(i)/max(s.spent[i].elapsedUS, s.spent[i].runnable()), 1)
		})
		findings = append(findings, f)
	}
	return findings, troubles
}

func (s *Step) evidenceOf(rank int, with *crowd) Evidence {
	t := &s.spent[rank]
	evidence := Evidence{
		CPUs: s.Ranks[rank].CPUList, Crowded: with.cpus > 0 && len(with.ranks) > 1 && with.runnable > crowding*with.cpus,
		Threads: int64(math.Round(t.runnable() / t.elapsedUS)),
	}
	for _, i := range with.ranks {
		evidence.Sharers = append(evidence.Sharers, s.Ranks[i].Number)
	}
	return evidence
}

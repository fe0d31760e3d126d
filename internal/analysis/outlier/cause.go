package outlier

import (
	"encoding/json"
	"slices"

	"github.com/acctd/acctd/record"
)

// Cause is why some ranks are slow. It is empty, and null in JSON, where the figures support none.
type Cause string

// The causes.
const (
	MoreWork       Cause = "more_work"
	SharedCPU      Cause = "shared_cpu"
	TooManyThreads Cause = "too_many_threads"
	Throttled      Cause = "throttled"
	IOWait         Cause = "io_wait"
	MemoryPressure Cause = "memory_pressure"
	Stopped        Cause = "stopped"
	SharedGPU      Cause = "shared_gpu"
)

// MarshalJSON writes the cause or null.
func (c Cause) MarshalJSON() ([]byte, error) {
	if c == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(c))
}

// Evidence is what a finding's cause rests on. Each cause fills in only some of it.
type Evidence struct {
	LostShare float64 // of their time, which the ranks spent in that trouble
	// CPUs are those of the rank that waited longest, and Sharers the numbers of the ranks on its node that have
	// just those, itself included. Crowded says that they need more than they have.
	CPUs    record.CPUList
	Sharers []int64
	Crowded bool
	Threads int64 // that were ready to run in that rank, on average

	GPU      string // one that the ranks share
	IdleGPUs int64  // on its node

	Waiting       record.Waiting // how the ranks wait
	OthersWaiting bool           // the other ranks spin in MPI
	OthersRunning bool           // some of them are not known to wait
}

// explain gives a cause to each finding of a comparison that the troubles of its ranks, or the lack of any, account for.
// The troubles are by index into the step's ranks.
func (s *Step) explain(findings []Finding, troubles []Cause) {
	worked := map[int]bool{}
	for i := range findings {
		f := &findings[i]
		switch own, others := commonCause(troubles, f.members), commonCause(troubles, f.peers); {
		case f.Metric.Key != Work && f.Metric.Key != CPU:
		case f.Direction == Low:
			if own != others {
				f.Cause = own
			}
		case own == MemoryPressure && others != own: // reclaiming memory takes CPU time
			f.Cause = own
		case s.showsMoreWork(f, others):
			f.Cause = MoreWork
			f.Evidence.OthersWaiting = s.waitedInMPI(f.peers)
			for _, member := range f.members {
				worked[member] = true
			}
		}
	}
	for i := range findings {
		if f := &findings[i]; f.Metric.Key == Elapsed && f.Direction == High {
			if own := commonCause(troubles, f.members); own != commonCause(troubles, f.peers) {
				f.Cause = own
			}
			if !slices.ContainsFunc(f.members, func(i int) bool { return !worked[i] }) {
				f.Cause = MoreWork
			}
		}
	}
}

// showsMoreWork reports whether ranks that computed more had more to do. If the others were held back, that is so only
// if those waited for them or ended sooner all the same. Imported CPU times cannot rule out another cause.
func (s *Step) showsMoreWork(f *Finding, othersTrouble Cause) bool {
	if f.Metric.Key == CPU && !s.Ranks[f.members[0]].RunDelayUS.Known() {
		return false
	}
	elapsed := func(i int) float64 { return s.spent[i].elapsedUS }
	tookLonger := medianOf(f.members, elapsed) > minRankRatio*medianOf(f.peers, elapsed)
	return othersTrouble == "" || tookLonger || f.Metric.Key == Work && s.waitedInMPI(f.peers)
}

func (s *Step) waitedInMPI(ranks []int) bool {
	return medianOf(ranks, func(i int) float64 {
		return float64(s.spent[i].mpi.Or(0)) / float64(max(s.spent[i].cpu.Or(0), 1))
	}) >= 0.1
}

// outlasted reports whether a finding only says that some ranks went on when all the others had died or hung.
func (s *Step) outlasted(f *Finding, troubles []Cause) bool {
	return f.Direction == High && f.Metric.Key != MaxRSS && len(f.peers) > 0 && len(f.peers) <= len(f.members) &&
		!slices.ContainsFunc(f.peers, func(i int) bool {
			return !s.Ranks[i].Killed() && s.Ranks[i].State != record.Failed && troubles[i] != Stopped
		})
}

// commonCause returns the trouble that more than half of the ranks have, if there is one.
func commonCause(troubles []Cause, ranks []int) Cause {
	counts := map[Cause]int{}
	for _, i := range ranks {
		counts[troubles[i]]++
		if 2*counts[troubles[i]] > len(ranks) {
			return troubles[i]
		}
	}
	return ""
}

// troubleFinding returns the finding for ranks that have one trouble. Unlike an outlier, they may be all ranks.
func (s *Step) troubleFinding(key string, cause Cause, members []int) Finding {
	f := s.finding(metricWithKey(key), Group, High, members)
	f.Cause = cause
	switch {
	case len(members) == len(s.Ranks):
		f.Kind = All
	case len(members) == 1:
		f.Kind = OneRank
	case len(f.Nodes) == 1 && s.Nodes() > 1 && 4*len(members) >= 3*len(s.nodes[f.Nodes[0]]):
		f.Kind = OneNode
	}
	return f
}

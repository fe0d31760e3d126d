package diagnosis

import (
	"cmp"
	"math"
	"slices"

	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// OOMKill describes the first OOM kill of a step. The kernel kills the largest process, which need
// not be the one that took the last of the memory, so it also says which ranks were growing.
type OOMKill struct {
	// Victim is the rank that lost a process. If it is nil, the process was outside the ranks, as a
	// launcher is, and the other fields are empty.
	Victim     *outlier.Rank
	AtMS       record.Int // from the start of the step
	LimitBytes int64      // of the victim's node; 0 if it has none

	// Polled says that some rank on the victim's node was polled before the kill. The fields below need that.
	Polled       bool
	Growing      []MemoryChange // the ranks on that node that grew, the most first
	VictimSteady bool           // the victim was polled, and did not grow
}

// MemoryChange is how a rank's memory changed in the second half of its life up to an OOM kill.
type MemoryChange struct {
	Rank               *outlier.Rank
	FromBytes, ToBytes int64
}

func (c MemoryChange) increase() int64 { return c.ToBytes - c.FromBytes }

func (c MemoryChange) grew() bool { return c.increase() >= max(8*units.MiB, c.FromBytes/10) }

// oomFinder takes the memory of one rank after another, and then explains the step's first kill.
type oomFinder struct {
	step      *jobview.Step
	firstKill map[string]record.Time    // by node
	changes   map[string][]MemoryChange // by node, up to its first kill
}

func newOOMFinder(step *jobview.Step) *oomFinder {
	f := &oomFinder{step: step, firstKill: map[string]record.Time{}, changes: map[string][]MemoryChange{}}
	for _, rank := range step.Ranks {
		f.firstKill[rank.Node] = f.firstKill[rank.Node].Min(rank.FirstOOMAt)
	}
	return f
}

func (f *oomFinder) add(rank *outlier.Rank, memory []memoryAt) {
	kill := f.firstKill[rank.Node]
	endedBefore := rank.End.Known() && !rank.Killed() && millis(rank.End) < millis(kill)
	if !kill.Known() || endedBefore {
		return
	}
	halfway := (millis(rank.Start) + millis(kill)) / 2
	change := MemoryChange{Rank: rank}
	for _, m := range memory {
		if m.ms > millis(kill) {
			break
		}
		change.ToBytes = m.bytes
		if m.ms <= halfway || change.FromBytes == 0 {
			change.FromBytes = m.bytes
		}
	}
	// No poll sees what the first victim took just before the kill, but its peak includes that.
	if rank.FirstOOMAt == kill && rank.State == record.OutOfMemory {
		change.ToBytes = max(change.ToBytes, rank.MaxRSSBytes.Or(0))
	}
	if change.FromBytes > 0 {
		f.changes[rank.Node] = append(f.changes[rank.Node], change)
	}
}

// explains reports whether the node had a kill, with polls before it.
func (f *oomFinder) explains(node string) bool { return len(f.changes[node]) > 0 }

func (f *oomFinder) result() *OOMKill {
	if slices.ContainsFunc(f.step.Inside, func(launch *jobview.Step) bool { return launch.Rows.HadOOMKill() }) {
		return nil // the launch tells more
	}
	victim := firstVictim(f.step.Ranks)
	if victim == nil {
		if f.step.Rows.HadOOMKill() {
			return &OOMKill{}
		}
		return nil
	}
	kill := &OOMKill{Victim: victim, LimitBytes: f.step.MemLimitBytes(victim.Node), Polled: f.explains(victim.Node)}
	if victim.FirstOOMAt.Known() {
		kill.AtMS = record.Known(max(millis(victim.FirstOOMAt)-millis(f.step.Start), 0))
	}
	for _, change := range f.changes[victim.Node] {
		if change.grew() {
			kill.Growing = append(kill.Growing, change)
		} else if change.Rank == victim {
			kill.VictimSteady = true
		}
	}
	slices.SortStableFunc(kill.Growing, func(a, b MemoryChange) int { return cmp.Compare(b.increase(), a.increase()) })
	return kill
}

// firstVictim returns the rank that lost a process first, or nil. A kill without a time counts as the last.
func firstVictim(ranks []*outlier.Rank) *outlier.Rank {
	killedAt := func(rank *outlier.Rank) int64 { return rank.FirstOOMAt.UnixMilli().Or(math.MaxInt64) }
	var first *outlier.Rank
	for _, rank := range ranks {
		if rank.Killed() && (first == nil || killedAt(rank) < killedAt(first)) {
			first = rank
		}
	}
	return first
}

package sampler

import (
	"strconv"
	"time"

	"github.com/acctd/acctd/internal/base/devices"
	"github.com/acctd/acctd/internal/base/launchers"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler/internal/peak"
)

// rankLimits bounds what one user can have the kernel and the store hold. docs/reference/limits.md lists them.
var rankLimits = peak.Limits{
	Ranks: 100_000, Programs: 256, UserThreads: 24_576, UserRanks: 16_384, UserPrograms: 24_576,
}

// RankTarget is a task in which to find ranks and programs.
type RankTarget struct {
	MemoryInode uint64 // of its memory cgroup, which must have had a meter; 0 if it has none
	UID         uint32
	Rank        record.Int // the task's own
	// Started says that the task's program may be running already. Unless the tracker has followed it from
	// the start, its ranks are then found in /proc.
	Started bool
	// Meter is the task's. The ranks get the figures that it reads of their processes, such as the time inside MPI.
	Meter *Meter
}

// FoundRank is a process that a launcher has started inside a task, together with its descendants.
type FoundRank struct {
	// Process tells its first process from all others of the task, however that was found.
	Process string
	Order   int64 // is higher for ranks that began later
	Rank    int64
	Launch  string
	// MayRepeat says that a later launch may have the same name. That one begins when a rank comes a second time.
	MayRepeat bool
	// IsTask says that a task stands for this rank: its own, or one that acctd exec has made.
	IsTask bool
	Name   string // of its program

	record.Outcome
	record.Usage
	Now record.Sample

	key  peak.RankKey // zero if it was found in /proc
	pids []int        // of its live processes
}

// RankPoll is what a [RankFinder] is told of its task, just after that has been polled.
type RankPoll struct {
	Now   time.Time
	Final bool // every rank ends now

	Sample record.Sample
	Peak   record.Peak
	Flags  record.Flags
	// Processes returns the task's live processes, and whether they could be listed.
	Processes func() ([]int, bool)
	// Prior returns what an earlier collector measured of a rank. It is nil but for the first poll after a takeover.
	Prior func(*FoundRank) record.Usage
}

func (p *RankPoll) cpuUS() record.Int { return p.Sample.CPUUserUS.Add(p.Sample.CPUSystemUS) }

// rankSource is one way to look inside a task. [RankFinder] describes the methods.
type rankSource interface {
	poll(p *RankPoll) []FoundRank
	programs() (programs []record.Program, missed bool)
	close()
}

// RankFinder finds the ranks and programs inside one task. Only Forget may be called concurrently with others.
type RankFinder struct {
	source  rankSource
	tracker *peak.Tracker // nil if the source is /proc
	uid     uint32

	task       *activity                // nil if the target had no meter
	activities map[string]*rankActivity // of the ranks that run, by their first processes
	gpus       *rankGPUs                // nil on a node without any
}

// RankFinder returns a finder for a task. Call it after [Sampler.Meter], and before the task's program starts.
func (s *Sampler) RankFinder(target RankTarget) *RankFinder {
	f := &RankFinder{source: &procfsRanks{sampler: s, target: target}, uid: target.UID}
	if target.Meter != nil {
		f.task = target.Meter.activity
		if task := target.Meter.gpus; task != nil {
			f.gpus = &rankGPUs{task, map[string]*devices.Rank{}, map[string]FoundRank{}}
		}
	}
	if s.tracker != nil && target.MemoryInode != 0 {
		kernel, followed := s.tracker.kernel, false
		if target.Started {
			_, followed = kernel.Task(target.MemoryInode)
		} else {
			followed = kernel.Watch(target.MemoryInode, target.UID, rankLimits) == nil
		}
		if followed {
			f.source, f.tracker = newTrackedRanks(s, target), kernel
		}
	}
	return f
}

// Poll returns the ranks that run, and those that have ended since the last poll, in the order of their starts.
func (f *RankFinder) Poll(p RankPoll) []FoundRank {
	ranks := f.source.poll(&p)
	if f.task != nil {
		f.addActivity(&p, ranks)
	}
	if f.gpus != nil {
		ranks = f.gpus.add(&p, ranks)
	}
	return ranks
}

// Programs returns what each program has used, with only its name and figures filled in. Missed says that a
// limit was reached, so that some rank or program has no record of its own. Call it after the final poll.
func (f *RankFinder) Programs() (programs []record.Program, missed bool) { return f.source.programs() }

// Forget drops what the kernel keeps of a rank that has ended. Until then, another collector can find it again.
func (f *RankFinder) Forget(rank *FoundRank) {
	if f.tracker != nil {
		f.tracker.ForgetRank(rank.key, f.uid)
	}
}

// Close releases the finder's descriptors. It leaves the tracker as it is.
func (f *RankFinder) Close() { f.source.close() }

// newFoundRank returns a rank that has only its identity. Its first process has a pid in its own pid namespace,
// and was forked so many ticks after the boot.
func newFoundRank(place launchers.Place, target *RankTarget, pid int, startTicks uint64) FoundRank {
	return FoundRank{
		Process: strconv.Itoa(pid) + "@" + strconv.FormatUint(startTicks, 10),
		Rank:    place.Rank, Launch: place.Launch, MayRepeat: place.MayRepeat,
		IsTask: place.StandsForTask && target.Rank == record.Known(place.Rank),
	}
}

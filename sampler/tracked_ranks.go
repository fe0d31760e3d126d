package sampler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/launchers"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler/internal/peak"
)

// The last of a thread's CPU time is known once the kernel has freed the thread, some milliseconds after its parent
// has reaped it.
const (
	// zombieWait is how long a rank's record waits for that. If its memory has not come back either, it waits
	// for teardownWait, since a large process takes seconds to free it.
	zombieWait   = time.Second
	teardownWait = time.Minute
	// lastThreadsWait is how long the end of a task waits, if the task has ranks or has used longTaskUS.
	lastThreadsWait = 60 * time.Millisecond
	longTaskUS      = 200_000
)

// trackedRanks reads what the tracker has found in a watched task.
type trackedRanks struct {
	sampler *Sampler
	kernel  *peak.Tracker
	target  RankTarget

	begun   uint64      // the host's count of ranks, when the task's was last read
	seen    uint64      // how many of the task's ranks have been taken up
	open    []FoundRank // those that have not been returned as ended
	ending  bool        // some of them have no thread alive
	lastCPU record.Int  // of the task
}

func newTrackedRanks(s *Sampler, target RankTarget) *trackedRanks {
	return &trackedRanks{sampler: s, kernel: s.tracker.kernel, target: target}
}

func (*trackedRanks) close() {}

func (t *trackedRanks) poll(p *RankPoll) []FoundRank {
	idle := !p.Final && !t.ending && t.lastCPU.Known() && t.lastCPU == p.cpuUS()
	t.lastCPU = p.cpuUS()
	if begun := t.kernel.RanksBegun(); begun != t.begun {
		t.begun = begun
		idle = !t.takeUpNew() && idle
	}
	if p.Final && (len(t.open) > 0 || p.cpuUS().Or(0) >= longTaskUS) {
		t.awaitLastThreads()
	}
	if len(t.open) == 0 {
		return nil
	}
	t.ending = false
	boot := readBootClock()
	for i := range t.open {
		if !idle {
			t.update(&t.open[i], p, boot)
		}
		t.open[i].Now.At = record.At(p.Now)
	}
	found := slices.Clone(t.open)
	t.open = slices.DeleteFunc(t.open, func(rank FoundRank) bool { return rank.State.Final() })
	return found
}

// takeUpNew adds the ranks that have begun to the open ones, and reports whether there were any.
func (t *trackedRanks) takeUpNew() bool {
	before := len(t.open)
	task, _ := t.kernel.Task(t.target.MemoryInode)
	for ; t.seen < task.Ranks; t.seen++ {
		key := peak.RankKey{Task: t.target.MemoryInode, Number: t.seen + 1}
		rank, ok := t.kernel.Rank(key)
		if ok && rank.Start == 0 { // the host's count rises again when it has been filled in
			break
		}
		origin, ok := t.kernel.Origin(key)
		if !ok { // an earlier collector has recorded it
			continue
		}
		launcher := launchers.Launcher{
			Identity: fmt.Sprint(t.sampler.bootID(), key.Task, origin.Launcher), Contact: origin.Contact,
		}
		if place, ok := t.sampler.variables.Place(origin.Variables, origin.Changed, launcher); ok {
			found := newFoundRank(place, &t.target, rank.PID, uint64(rank.Born/(tickUS*time.Microsecond)))
			found.key, found.Order = key, int64(key.Number)
			t.open = append(t.open, found)
		}
	}
	return len(t.open) > before
}

func (t *trackedRanks) awaitLastThreads() {
	for began := time.Now(); time.Since(began) < lastThreadsWait; time.Sleep(4 * time.Millisecond) {
		if task, _ := t.kernel.Task(t.target.MemoryInode); task.Threads <= 0 {
			return
		}
	}
}

// update brings a rank's figures up to date, and ends it if it is over.
func (t *trackedRanks) update(found *FoundRank, p *RankPoll, boot bootClock) {
	rank, ok := t.kernel.Rank(found.key)
	if !ok { // the task's cgroup is gone, and a sweep has been faster
		found.State, found.Flags = record.Unknown, found.Flags.With(record.EndUnseen)
		found.MaxRSSHighBytes, found.MaxRSSSource = record.Int{}, record.Estimate
		return
	}
	var running peak.Running
	if rank.Live > 0 {
		running = t.sampler.threads.of(t.kernel, found.key, p.Now, rank.Counted)
	}
	sinceExit := boot.now - rank.LastExit
	settled := rank.Threads <= 0 || sinceExit > teardownWait || (sinceExit > zombieWait && returnedToZero(&rank))
	over := p.Final || (rank.Live <= 0 && settled)
	t.ending = t.ending || (rank.Live <= 0 && !over)

	found.Name, found.pids = rank.Name, running.Processes
	found.IsTask = found.IsTask || rank.Wrapped
	if !found.Start.Known() {
		found.Start = boot.at(rank.Start)
	}
	setCounters(&found.Usage, &rank, rank.Used.Plus(running.Used))
	found.MaxProcesses = found.MaxProcesses.Max(known(max(len(running.Processes), 1)))
	found.FirstOOMAt = boot.at(rank.FirstOOM)
	found.Flags = rankFlags(&rank, p)
	found.Peak = rankPeak(&rank, p, over)
	found.MaxSharedBytes = record.Known(max(rank.Memory.SharedPeak, 0)).Min(found.MaxRSSBytes)
	if found.MaxRSSBytes.Known() {
		found.MaxNeededBytes = found.MaxRSSBytes.Max(record.Known(rank.Memory.Needed))
		found.MaxMappedBytes = record.Known(rank.Mapped)
	}
	found.Now = rankSample(&found.Usage, &rank, int64(len(running.Processes)))
	found.State = record.Running
	if over {
		endRank(&found.Outcome, &rank, boot)
	}
}

// setCounters keeps each counter from falling, as it would if a thread exits in the middle of a poll.
func setCounters(usage *record.Usage, rank *peak.Rank, used peak.Used) {
	totalUS := used.CPU.Microseconds()
	if rank.Live > 0 {
		totalUS = max(totalUS, usage.CPUUS().Or(0))
	} else { // these sums are whole
		usage.CPUUserUS, usage.CPUSystemUS = record.Int{}, record.Int{}
	}
	splitCPU(usage, totalUS, int64(used.User), int64(used.System))
	usage.MajorFaults = usage.MajorFaults.Max(record.Known(used.MajorFaults))
	usage.OOMKills = record.Known(rank.OOMKills)
	if rank.HasIO {
		usage.ReadBytes = usage.ReadBytes.Max(record.Known(used.ReadBytes))
		usage.WriteBytes = usage.WriteBytes.Max(record.Known(used.WriteBytes))
	}
	if rank.HasRunDelay {
		usage.RunDelayUS = usage.RunDelayUS.Max(record.Known(used.RunDelay.Microseconds()))
	}
}

func rankFlags(rank *peak.Rank, p *RankPoll) (flags record.Flags) {
	if rank.Missed {
		flags = flags.With(record.CPUPartial, record.IOPartial)
	}
	if p.Final && rank.Live > 0 && rank.End > 0 {
		flags = flags.With(record.Leftovers)
	}
	if p.Flags.Has(record.Swapped) { // nothing tells whose pages went
		flags = flags.With(record.Swapped)
	}
	return flags
}

func rankSample(usage *record.Usage, rank *peak.Rank, processes int64) record.Sample {
	sample := record.Sample{RSSBytes: record.Known(0), SharedBytes: record.Known(0), Processes: record.Known(processes)}
	if rank.Live > 0 {
		sample.RSSBytes = record.Known(max(rank.Memory.Total, 0)).Min(usage.MaxRSSBytes)
		sample.SharedBytes = record.Known(max(rank.Memory.Shared, 0)).Min(sample.RSSBytes)
	}
	copyCumulative(usage, &sample)
	return sample
}

func endRank(outcome *record.Outcome, rank *peak.Rank, boot bootClock) {
	switch status := rank.Status; {
	case rank.End == 0:
		outcome.State = record.Unknown
		rank.End = boot.now
	case status.Signaled():
		outcome.State, outcome.Signal = record.Failed, known(int(status.Signal()))
		if rank.OOMVictim && status.Signal() == syscall.SIGKILL {
			outcome.State = record.OutOfMemory
		}
	case status.ExitStatus() != 0:
		outcome.State, outcome.ExitCode = record.Failed, known(status.ExitStatus())
	default:
		outcome.State, outcome.ExitCode = record.Completed, record.Known(0)
	}
	outcome.End = boot.at(rank.End).Max(outcome.Start)
}

func (t *trackedRanks) programs() (programs []record.Program, missed bool) {
	byName := map[string]peak.Program{}
	for _, program := range t.kernel.Programs(t.target.MemoryInode) {
		sum := byName[program.Name]
		byName[program.Name] = peak.Program{
			Runs: sum.Runs + program.Runs, Peak: max(sum.Peak, program.Peak),
			AtTaskPeak: max(sum.AtTaskPeak, program.AtTaskPeak), Used: sum.Plus(program.Used),
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		sum := byName[name]
		// A run's counter is never checked against anything, unlike a rank's.
		program := record.Program{
			Name: cmp.Or(name, record.OtherPrograms), Runs: record.Known(sum.Runs),
			MaxRSSBytes: record.Known(sum.Peak), MaxRSSSource: record.Estimate,
		}
		var usage record.Usage
		splitCPU(&usage, sum.CPU.Microseconds(), int64(sum.User), int64(sum.System))
		program.CPUUserUS, program.CPUSystemUS = usage.CPUUserUS, usage.CPUSystemUS
		if sum.AtTaskPeak > 0 {
			program.AtPeakBytes = record.Known(sum.AtTaskPeak)
		}
		programs = append(programs, program)
	}
	task, _ := t.kernel.Task(t.target.MemoryInode)
	return programs, task.Missed
}

// threadSums has what the running threads of all ranks have used. The tasks of one poll share one look at them.
type threadSums struct {
	mu     sync.Mutex
	poll   time.Time
	taken  time.Duration // since the boot
	byRank map[peak.RankKey]peak.Running
}

// of returns the sums for a rank whose own were last added to at the given time. If that was after the look, a
// thread may be in both, and so it looks again.
func (s *threadSums) of(kernel *peak.Tracker, rank peak.RankKey, poll time.Time, counted time.Duration) peak.Running {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.poll.Equal(poll) || counted >= s.taken {
		s.poll, s.taken = poll, readBootClock().now
		s.byRank, _ = kernel.Running() // if that fails, the counters stand still for one poll
	}
	return s.byRank[rank]
}

// bootClock turns the kernel's times, which count from the boot, into those of records.
type bootClock struct {
	now    time.Duration
	booted time.Time
}

func readBootClock() bootClock {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime)
	now := time.Duration(uptime.Nano())
	return bootClock{now: now, booted: time.Now().Add(-now)}
}

// at takes 0 for an unknown time.
func (c bootClock) at(sinceBoot time.Duration) record.Time {
	if sinceBoot == 0 {
		return record.Time{}
	}
	return record.At(c.booted.Add(sinceBoot))
}

package gather

import (
	"cmp"
	"slices"
	"time"

	"github.com/acctd/acctd/record"
)

const (
	// foldAt is how many final records a tally holds before it adds them up.
	foldAt = 256
	// spareRecords is how many more than its own ranks a launched step keeps for its [Result].
	spareRecords = 4096
)

// tally is what a step keeps of its finished tasks. A launcher can live for weeks and start
// millions, so beyond those that are wanted they are folded into one.
type tally struct {
	wanted   int // the most records that the step returns
	records  []record.Task
	count    int
	spent    record.Sample // the sum of their counters
	unplaced bool          // some ran outside the step's cgroup
	sampled  record.Int    // the most memory that one poll saw in all tasks
}

func (t *tally) add(final record.Task, unplaced bool) {
	if t.count >= t.wanted && len(t.records) >= foldAt {
		sum := sumTasks(t.records)
		t.records = []record.Task{{StepKey: sum.StepKey, Request: sum.Request, Outcome: sum.Outcome, Usage: sum.Usage}}
	}
	t.records = append(t.records, final)
	t.count++
	t.unplaced = t.unplaced || (unplaced && final.MaxRSSBytes.Known())
	addCounters(&t.spent, &record.Sample{
		CPUUserUS: final.CPUUserUS, CPUSystemUS: final.CPUSystemUS,
		ReadBytes: final.ReadBytes, WriteBytes: final.WriteBytes, MajorFaults: final.MajorFaults,
	})
}

func (t *tally) all() []record.Task {
	if t.count > t.wanted {
		return nil
	}
	slices.SortFunc(t.records, func(a, b record.Task) int { return a.Compare(&b) })
	return t.records
}

// sumTasks is [record.SumTasks] for tasks whose step is measured too: no sum of peaks stands in for it.
func sumTasks(tasks []record.Task) record.Step {
	sum := record.SumTasks(tasks)
	sum.MaxRSSBytes = record.Int{}
	for i := range tasks {
		sum.MaxRSSBytes = sum.MaxRSSBytes.Max(tasks[i].MaxRSSBytes)
	}
	return sum
}

// plus adds what is known. A running total must not turn unknown for one task that cannot be read.
func plus(a, b record.Int) record.Int { return a.Add(b).Max(a).Max(b) }

func addCounters(total, s *record.Sample) {
	total.CPUUserUS, total.CPUSystemUS = plus(total.CPUUserUS, s.CPUUserUS), plus(total.CPUSystemUS, s.CPUSystemUS)
	total.ReadBytes, total.WriteBytes = plus(total.ReadBytes, s.ReadBytes), plus(total.WriteBytes, s.WriteBytes)
	total.MajorFaults = plus(total.MajorFaults, s.MajorFaults)
}

// record returns the step's record from its finished tasks and the given running ones.
// The caller holds s.mu.
func (s *Step) record(running []record.Task) record.Step {
	step := record.Step{StepKey: s.spec.StepKey, Request: s.spec.Request}
	tasks := running
	if len(s.tally.records) > 0 {
		tasks = slices.Concat(s.tally.records, running)
	}
	if len(tasks) > 0 {
		step = sumTasks(tasks)
	}
	step.ID, step.Start, step.Tasks = s.id, s.spec.Start, s.tally.count+len(running)
	step.Flags = step.Flags.With(s.flags...)
	unplaced := s.tally.unplaced || slices.ContainsFunc(s.tasks, func(t *Task) bool { return t.cgroup == nil })
	if s.gauge == nil || unplaced {
		step.MaxRSSBytes = step.MaxRSSBytes.Max(s.tally.sampled)
		if step.MaxRSSHighBytes.Known() {
			step.MaxRSSBytes = step.MaxRSSBytes.Min(step.MaxRSSHighBytes)
		}
		return step
	}
	if whole := s.gauge.read(); whole.usage.MaxRSSBytes.Known() && !whole.flags.Has(record.CgroupLost) {
		step.Peak = wholePeak(whole.usage.Peak, step.Peak, s.hasOthers())
		step.MaxSharedBytes = cmp.Or(whole.usage.MaxSharedBytes, step.MaxSharedBytes)
		step.MaxChargedBytes = cmp.Or(whole.usage.MaxChargedBytes, step.MaxChargedBytes)
		step.Flags = step.Flags.With(whole.flags...)
	}
	return step
}

// hasOthers reports whether the step's cgroup may have held more than its tasks.
func (s *Step) hasOthers() bool {
	return s.cgroup.HasAux() || len(s.nested) > 0 || s.spec.Watched != nil || s.flags.Has(record.Recovered)
}

// wholePeak narrows the peak of a step's cgroup by what its tasks prove: it is no less than the
// largest of them, and no more than their sum.
func wholePeak(whole, tasks record.Peak, hasOthers bool) record.Peak {
	whole.MaxRSSLowBytes = whole.MaxRSSLowBytes.Max(tasks.MaxRSSLowBytes)
	whole.MaxRSSBytes = whole.MaxRSSBytes.Max(tasks.MaxRSSBytes).Max(whole.MaxRSSLowBytes)
	if whole.MaxRSSSource != record.Exact && !hasOthers {
		whole.MaxRSSBytes = whole.MaxRSSBytes.Min(tasks.MaxRSSHighBytes)
	}
	if whole.MaxRSSHighBytes.Known() {
		whole.MaxRSSHighBytes = whole.MaxRSSHighBytes.Max(whole.MaxRSSBytes)
	}
	return whole
}

// finalRecord takes the step's final poll, once its tasks have had theirs. It returns false for a
// step in which nothing happened.
func (s *Step) finalRecord() (record.Step, bool) {
	now := time.Now()
	for _, g := range []*gauge{s.gauge, s.jobGauge} {
		if g != nil {
			s.g.inSlot(func() { g.final(now, func(meter) {}) })
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.previous != nil {
		return *s.previous, true
	}
	final := s.record(nil)
	final.State, final.End = final.State.Over(s.imposed), cmp.Or(final.End, record.At(now))
	if s.jobGauge != nil {
		if job := s.jobGauge.read().usage; job.MaxRSSSource == record.Exact && final.MaxRSSSource == record.Exact {
			peak := wholePeak(job.Peak, final.Peak, true)
			final.JobPeak = record.JobPeak{
				JobCgroup: s.cgroup.JobIdentity(), JobMaxRSSBytes: peak.MaxRSSBytes, JobMaxRSSSource: peak.MaxRSSSource,
				JobMaxRSSLowBytes: peak.MaxRSSLowBytes, JobMaxRSSHighBytes: peak.MaxRSSHighBytes,
			}
		}
	}
	if s.tally.count > 0 {
		total := s.tally.spent
		total.At, total.MaxRSSBytes = record.At(now), final.MaxRSSBytes
		s.g.commits.addPoll(record.Poll{StepKey: s.spec.StepKey, Name: s.spec.Name, JobRaw: s.spec.JobRaw, Total: total}, finalLinger)
	}
	return final, final.State.Valid()
}

package gather

// What a poll has read goes to two places: the peaks to the step's journal, and the samples to the store.

import (
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/gather/internal/sums"
	"github.com/acctd/acctd/record"
)

// noteChanges marks the tasks whose usage the last poll changed, and reports whether there are any.
// If canSave is set, it returns the peaks that the journal should get. Otherwise they wait for a later call.
//
// An estimate is built up from poll to poll, and the tracker may not outlive this process, so the
// journal's peaks are all that a successor is sure to have.
func (r *stepRecords) noteChanges(canSave bool) (peaks []*journal.Peak, changed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range r.polledTasks() {
		published := &t.published
		if t.meter.takeChanged() {
			changed = true
			published.unsaved = true
			if published.row == rowCurrent {
				published.row = rowOutdated
			}
			r.noteWaiting(t)
		}
		if !published.unsaved || !canSave {
			continue
		}
		published.unsaved = false
		// A successor finds samples through the RUNNING row, so until there is one every change is saved.
		usage := t.meter.latestReading().usage
		if published.row == noRow || published.savedPeak.isBelow(&usage) {
			published.savedPeak = savedPeak{usage.MaxRSSBytes, usage.MaxNeededBytes}
			peaks = append(peaks, &journal.Peak{ID: t.id, Usage: usage})
		}
	}
	if c := &r.step.cgroups; canSave && c.kind == memoryCgroup {
		usage := c.stepMeter.latestReading().usage
		if r.savedPeak.isBelow(&usage) {
			r.savedPeak = savedPeak{usage.MaxRSSBytes, usage.MaxNeededBytes}
			peaks = append(peaks, &journal.Peak{ID: r.step.id, Usage: usage})
		}
	}
	return peaks, changed
}

// savedPeak is what the journal has of the peaks that advice rests on.
type savedPeak struct{ rss, needed record.Int }

func (s savedPeak) isBelow(usage *record.Usage) bool {
	return hasGrown(usage.MaxRSSBytes, s.rss) || hasGrown(usage.MaxNeededBytes, s.needed)
}

// noteWaiting has the rows refreshed at once if a task has begun or ceased to wait, since a hang is found from
// them. The caller holds r.mu.
func (r *stepRecords) noteWaiting(t *Task) {
	if waiting := t.meter.latestReading().usage.Waiting; waiting != t.published.waiting {
		t.published.waiting = waiting
		r.schedule.refreshAt = r.step.spec.Start.Time()
	}
}

// hasGrown reports whether a peak exceeds the saved one by more than a hundredth and a MiB.
func hasGrown(peak, saved record.Int) bool {
	last := saved.Or(0)
	return peak.Or(0) > last+last/100+1<<20
}

// peakWriter writes a step's peaks to its journal, outside the poller's goroutine. A slow state
// directory, such as a home on NFS, then costs the polls little. The zero value is idle.
type peakWriter struct {
	writing atomic.Bool
}

// idle reports whether the last write has returned. Only then may the next begin, so that lines stay
// in order and none pile up in memory.
func (w *peakWriter) idle() bool { return !w.writing.Load() }

// write starts to write peaks, and returns a channel that is closed when that is done.
func (w *peakWriter) write(workers *workerGroup, to *journal.Journal, peaks []*journal.Peak) <-chan struct{} {
	done := make(chan struct{})
	w.writing.Store(true)
	started := workers.spawn(func() {
		for _, peak := range peaks {
			to.Append(journal.Entry{Peak: peak})
		}
		w.writing.Store(false)
		close(done)
	})
	if !started { // the step has stopped, and needs no more peaks
		close(done)
	}
	return done
}

// commitPoll hands the samples that were taken at now, and their total, to the committer. It appends
// them to samples and returns that, so that the caller can reuse the memory.
func (r *stepRecords) commitPoll(now time.Time, delay time.Duration, samples []record.TaskSample) []record.TaskSample {
	s := r.step
	r.mu.Lock()
	defer r.mu.Unlock()
	tasks := r.polledTasks()
	if len(tasks) == 0 || s.life.currentPhase() == stepStopped {
		return samples
	}
	total := r.finished.Counters
	total.At = record.At(now)
	for _, t := range tasks {
		sample := t.meter.latestSample()
		sums.AddSample(&total, &sample)
		if sample.At == total.At { // else its read is blocked, or it entered after the poll began
			samples = append(samples, record.TaskSample{ID: t.id, Rank: t.state.currentRank(), Sample: sample})
		}
	}
	r.sampledPeak = r.sampledPeak.Max(total.RSSBytes)
	total.MaxRSSBytes = r.sampledPeak
	if s.cgroups.kind == memoryCgroup {
		total.MaxRSSBytes = total.MaxRSSBytes.Max(s.cgroups.stepMeter.latestReading().usage.MaxRSSBytes)
	}
	total.CPUEnergyJoules, _ = s.energy.Joules()
	r.total = total
	s.g.commits.AddPoll(r.poll(total, samples), delay)
	return samples
}

// pollEnergy gives the step its share of what the node has used, by its tasks' latest CPU time.
func (s *Step) pollEnergy(now time.Time) {
	if s.energy == nil {
		return
	}
	r := &s.records
	r.mu.Lock()
	cpuUS := r.finished.Counters.CPUUserUS.Add(r.finished.Counters.CPUSystemUS)
	for _, t := range r.polledTasks() {
		sample := t.meter.latestSample()
		cpuUS = cpuUS.AddKnown(sample.CPUUserUS.Add(sample.CPUSystemUS))
	}
	r.mu.Unlock()
	s.energy.Poll(now, cpuUS)
}

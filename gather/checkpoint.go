package gather

import (
	"time"

	"github.com/acctd/acctd/record"
)

const (
	// announceAfter is the age at which a task gets a RUNNING row. Most short tasks never need one.
	announceAfter = time.Second
	// A RUNNING row lags behind a task that uses its CPU by at most earlyRefresh, or else a tenth of
	// the step's age up to maxRefresh. Every refresh is also an update in the cluster's database.
	earlyRefresh = 30 * time.Second
	maxRefresh   = 10 * time.Minute
)

func refreshAfter(age time.Duration) time.Duration {
	return min(4*age, max(earlyRefresh, age/10), maxRefresh)
}

// journalPeak saves a peak that has grown by a hundredth. An estimate is built up from poll to
// poll, and the tracker may not outlive us, so this is all that a successor is sure to have.
// A successor finds samples through the RUNNING row, so until there is one each poll is saved.
func (s *Step) journalPeak(id string, usage *record.Usage, journaled *record.Int, rowless bool) {
	if peak, last := usage.MaxRSSBytes.Or(0), journaled.Or(0); rowless || peak > last+last/100+1<<20 {
		*journaled = usage.MaxRSSBytes
		s.journal.note(entry{Peak: &peakEntry{id, *usage}})
	}
}

// checkpoint stores RUNNING rows for tasks that have come of age, and refreshes them ever less
// often. It returns when it next has a task to announce.
func (s *Step) checkpoint(now time.Time, force bool) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The slack lets the first poll and the announcement share one wake.
	announce := !s.polling.announceAt.IsZero() && now.Add(announceAfter/4).After(s.polling.announceAt)
	refresh := force || (!s.polling.refreshAt.IsZero() && now.After(s.polling.refreshAt))
	if s.previous != nil || !announce && !refresh {
		return s.polling.announceAt
	}
	s.polling.announceAt = time.Time{}
	if refresh || s.polling.refreshAt.IsZero() {
		s.polling.refreshAt = now.Add(refreshAfter(now.Sub(s.spec.Start.Time())))
	}
	var due []*Task
	for _, t := range s.tasks {
		switch {
		case !t.polling.announced && !force && now.Sub(t.entry.Start.Time()) < announceAfter/4:
			s.polling.announceAt = now.Add(announceAfter)
		case !t.polling.announced, refresh && t.polling.stale:
			due = append(due, t)
		}
	}
	if len(due) > 0 {
		s.spawn(s.journal.syncOnce)
		s.g.commits.expectTasks(len(due))
		for _, t := range due {
			t.polling.announced, t.polling.stale = true, false
			s.g.commits.addTask(t.record(t.gauge.read()))
		}
		s.g.commits.addStep(s.runningRecord(), finalLinger)
	}
	return s.polling.announceAt
}

// runningRecord returns the step's record so far. The caller holds s.mu.
func (s *Step) runningRecord() record.Step {
	running := make([]record.Task, len(s.tasks))
	for i, t := range s.tasks {
		running[i] = t.record(t.gauge.read())
	}
	step := s.record(running)
	step.Outcome = record.Outcome{State: record.Running, Start: step.Start, Flags: step.Flags}
	return step
}

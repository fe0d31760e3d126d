package gather

// A task that runs for a while gets a RUNNING row in the store, so that listings and the cluster's
// database show it, and so that it gets a record even if the node fails.

import (
	"time"

	"github.com/acctd/acctd/gather/internal/commit"
	"github.com/acctd/acctd/internal/base/rowlag"
)

// firstRowAge is the age at which a task gets a RUNNING row. Most short tasks never need one.
const firstRowAge = time.Second

// rowState is the state of a task's RUNNING row in the store.
type rowState uint8

const (
	noRow rowState = iota
	rowCurrent
	rowOutdated // the task's usage has changed since
)

// checkpointSchedule says when a step's RUNNING rows are next written.
type checkpointSchedule struct {
	firstRowAt time.Time // for the tasks that have none; zero if all have one
	refreshAt  time.Time // for those that are outdated; zero before the first checkpoint
}

// checkpoint stores the RUNNING rows that are due. It returns when a task next needs its first row.
func (r *stepRecords) checkpoint(now time.Time) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := &r.schedule
	// Being a little early lets the first poll and the first row share one wake of the poller.
	firstRows := !next.firstRowAt.IsZero() && now.Add(firstRowAge/4).After(next.firstRowAt)
	refresh := !next.refreshAt.IsZero() && now.After(next.refreshAt)
	if firstRows || refresh {
		r.storeRows(now, refresh, func(t *Task) bool { return now.Sub(t.start.Time()) < firstRowAge/4 })
	}
	return next.firstRowAt
}

// checkpointAll brings all RUNNING rows up to date, before the gatherer lets go of the step.
func (r *stepRecords) checkpointAll(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.storeRows(now, true, func(*Task) bool { return false })
}

// refreshRows replaces all RUNNING rows, whether or not the usage of their tasks has changed.
func (r *stepRecords) refreshRows(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range r.polledTasks() {
		if t.published.row == rowCurrent {
			t.published.row = rowOutdated
		}
	}
	firstRowAt := r.schedule.firstRowAt
	r.storeRows(now, true, func(*Task) bool { return true })
	r.schedule.firstRowAt = firstRowAt
}

// storeRows gives a row to each task that has none and is not too young. With refresh, it also replaces
// the rows that are outdated. The caller holds r.mu.
func (r *stepRecords) storeRows(now time.Time, refresh bool, tooYoung func(*Task) bool) {
	s := r.step
	r.schedule.firstRowAt = time.Time{}
	if s.history == takenOverStored {
		return
	}
	if refresh || r.schedule.refreshAt.IsZero() {
		r.schedule.refreshAt = now.Add(rowlag.RefreshAfter(now.Sub(s.spec.Start.Time())))
	}
	var due []*Task
	for _, t := range r.polledTasks() {
		switch row := t.published.row; {
		case row == noRow && tooYoung(t):
			r.schedule.firstRowAt = now.Add(firstRowAge)
		case row == noRow, row == rowOutdated && refresh:
			due = append(due, t)
		}
	}
	if len(due) == 0 {
		return
	}
	s.workers.spawn(s.journal.SyncOnce)
	// A commit can begin at any point here. Stale RUNNING tasks are found through their step, so that goes first.
	s.g.commits.AddStep(r.runningRecord(), commit.RecordDelay)
	s.g.commits.ExpectTasks(len(due))
	for _, t := range due {
		t.published.row = rowCurrent
		s.g.commits.AddTask(t.runningRecord(t.meter.latestReading()))
	}
}

package gather

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/acctd/acctd/internal/base/broadcast"
)

// taskTable lists the tasks of one step, from their entry to their release. The zero value is empty.
type taskTable struct {
	changed broadcast.Change // announces every change of the counts

	mu         sync.Mutex
	polled     []*Task // those without a final record, in order of arrival
	byID       map[string]*Task
	running    int
	unreleased int
	stuck      int
}

// taskCounts says how many tasks of a step are at each point of their life.
type taskCounts struct {
	running    int // their main process has not ended
	polled     int // they have no final record; this includes the running ones
	unreleased int // their cgroup has not been removed; this includes the polled ones
	stuck      int // they are done with, but their cgroup could not be removed
}

func (c taskCounts) noneRunning() bool { return c.running == 0 }
func (c taskCounts) nonePolled() bool  { return c.polled == 0 }
func (c taskCounts) allReleased() bool { return c.unreleased == 0 }

// finishedAreReleased reports whether every task that has a final record has been released.
func (c taskCounts) finishedAreReleased() bool { return c.unreleased == c.polled }

// update makes a change under the lock, and wakes those who wait.
func (tt *taskTable) update(change func()) {
	tt.mu.Lock()
	defer tt.changed.Announce()
	defer tt.mu.Unlock()
	change()
}

// add lists a task whose main process runs.
func (tt *taskTable) add(t *Task) {
	tt.update(func() {
		if tt.byID == nil {
			tt.byID = map[string]*Task{}
		}
		tt.byID[t.id] = t
		tt.polled = append(tt.polled, t)
		tt.running++
		tt.unreleased++
	})
}

// countUnreleased counts a task that an earlier process committed, and whose cgroup is still there.
func (tt *taskTable) countUnreleased() { tt.update(func() { tt.unreleased++ }) }

// countEnded counts the end of a task's main process.
func (tt *taskTable) countEnded() { tt.update(func() { tt.running-- }) }

// countStuck counts a task whose cgroup could not be removed.
func (tt *taskTable) countStuck() { tt.update(func() { tt.stuck++ }) }

// stopPolling is for a task that has its final record, or that is to get none.
func (tt *taskTable) stopPolling(t *Task) {
	tt.update(func() {
		if at := slices.Index(tt.polled, t); at >= 0 {
			tt.polled = slices.Delete(tt.polled, at, at+1)
		}
	})
}

// remove forgets a task that has been released.
func (tt *taskTable) remove(t *Task) {
	tt.update(func() {
		delete(tt.byID, t.id)
		tt.unreleased--
	})
}

func (tt *taskTable) find(id string) *Task {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	return tt.byID[id]
}

// findPolled returns the first task without a final record that matches, or nil.
func (tt *taskTable) findPolled(matches func(*Task) bool) *Task {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	if at := slices.IndexFunc(tt.polled, matches); at >= 0 {
		return tt.polled[at]
	}
	return nil
}

// appendPolled appends the tasks that have no final record, in order of arrival.
func (tt *taskTable) appendPolled(to []*Task) []*Task {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	return append(to, tt.polled...)
}

// all returns the tasks that were added and have not been released.
func (tt *taskTable) all() []*Task {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	return slices.Collect(maps.Values(tt.byID))
}

func (tt *taskTable) counts() taskCounts {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	return taskCounts{running: tt.running, polled: len(tt.polled), unreleased: tt.unreleased, stuck: tt.stuck}
}

// await waits for a condition on the counts, and reports whether it came true before ctx ended.
func (tt *taskTable) await(ctx context.Context, done func(taskCounts) bool) bool {
	for {
		changed := tt.changed.Next()
		if done(tt.counts()) {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

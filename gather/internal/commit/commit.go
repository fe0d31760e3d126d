// Package commit writes a gatherer's records and samples to the store, in batches, from one goroutine.
// Adding to a batch never waits for the disk, so a store that is busy or full delays no task and no poll.
package commit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// How long an addition may wait for others to share its commit.
const (
	// RecordDelay lets the records of tasks that end together share one sync of the disk. Until
	// then their cgroups are the durable copy.
	RecordDelay = 100 * time.Millisecond
	// PollDelay is for samples that no sink waits for.
	PollDelay = 10 * time.Second
	// IdlePollDelay is for a poll that only repeats the one before.
	IdlePollDelay = time.Minute
)

const (
	// fullBatchSamples is the number of samples at which a batch is sent without further delay.
	fullBatchSamples = 2048
	// maxHeldSamples bounds memory while the store refuses commits. Records are never dropped.
	maxHeldSamples = 16 * fullBatchSamples
	// busyTimeout is how long one try waits for another writer.
	busyTimeout = 5 * time.Second
)

// ErrBusy is in the error of a commit that gave up waiting for another writer.
var ErrBusy = errors.New("another process keeps the store busy")

// Status says whether commits succeed.
type Status struct {
	Err            error     // why the last try failed; nil if it succeeded
	Since          time.Time // when tries began to fail
	DroppedSamples int64     // how many did not fit in memory while they failed
}

// Committer collects records and samples, and commits them. It is safe for concurrent use.
type Committer struct {
	store *store.Store
	log   *slog.Logger
	wake  chan struct{}

	sending *batch // belongs to Run, and afterwards to Flush

	mu        sync.Mutex // never held while the store is called
	filling   *batch
	due       time.Time // when filling is to be sent; zero if nothing waits
	hurried   int       // how many calls of Hurry are in force
	status    Status
	uncounted int64 // samples that were dropped, and that the store has yet to count
}

// New returns a committer, which commits nothing until [Committer.Run] is called.
func New(to *store.Store, log *slog.Logger) *Committer {
	return &Committer{store: to, log: log, wake: make(chan struct{}, 1), filling: newBatch(), sending: newBatch()}
}

// AddTask has a task's record committed within [RecordDelay].
func (c *Committer) AddTask(task record.Task) *Pending {
	c.mu.Lock()
	defer c.mu.Unlock()
	putRow(c.filling, &c.filling.Tasks, task.ID, task.State, task)
	return c.schedule(RecordDelay)
}

// ExpectTasks makes room for n calls of [Committer.AddTask]. Growing the batch row by row would leave
// four times its size in garbage.
func (c *Committer) ExpectTasks(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.filling.Tasks = slices.Grow(c.filling.Tasks, n)
}

// AddRanks has the records of found ranks committed within [RecordDelay].
func (c *Committer) AddRanks(ranks []record.Rank) *Pending {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.filling.Ranks = slices.Grow(c.filling.Ranks, len(ranks))
	for i := range ranks {
		putRow(c.filling, &c.filling.Ranks, ranks[i].ID, ranks[i].State, ranks[i])
	}
	return c.schedule(RecordDelay)
}

// AddPrograms has the records of programs committed within [RecordDelay].
func (c *Committer) AddPrograms(programs []record.Program) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.filling.Programs = append(c.filling.Programs, programs...)
	c.schedule(RecordDelay)
}

// AddStep has a step's record committed within delay.
func (c *Committer) AddStep(step record.Step, delay time.Duration) *Pending {
	c.mu.Lock()
	defer c.mu.Unlock()
	putRow(c.filling, &c.filling.Steps, step.ID, step.State, step)
	return c.schedule(delay)
}

// AddPoll has a copy of a poll committed within delay. If too many samples wait already, it is
// dropped and counted. Final samples are always kept.
func (c *Committer) AddPoll(poll record.Poll, delay time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.filling
	final := len(poll.Tasks) > 0 && poll.Tasks[0].Final
	if !final && len(b.samples)+len(b.Polls) > maxHeldSamples {
		c.status.DroppedSamples += int64(len(poll.Tasks))
		c.uncounted += int64(len(poll.Tasks))
		return
	}
	b.putPoll(poll)
	if len(b.samples) >= fullBatchSamples {
		delay = 0
	}
	c.schedule(delay)
}

// Hurry has everything committed without delay, until the function that it returns is called.
func (c *Committer) Hurry() (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hurried++
	if !c.filling.empty() {
		c.schedule(0)
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.hurried--
	}
}

// schedule has the batch that is being filled sent within delay. The caller holds c.mu.
func (c *Committer) schedule(delay time.Duration) *Pending {
	if c.hurried > 0 {
		delay = 0
	}
	if due := time.Now().Add(delay); c.due.IsZero() || due.Before(c.due) {
		c.due = due
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
	return c.filling.pending
}

// Status returns how the last try went.
func (c *Committer) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.status
}

// Run commits each batch when it is due, until ctx ends.
func (c *Committer) Run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		case <-timer.C:
		}
		wait, waiting := c.takeIfDue()
		if wait > 0 {
			timer.Reset(wait)
		} else if waiting && !c.sendUntilStored(ctx) {
			return
		}
	}
}

// takeIfDue makes the filled batch the one to send, or says how long it has yet to wait.
func (c *Committer) takeIfDue() (wait time.Duration, waiting bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.due.IsZero() {
		return 0, false
	}
	wait = time.Until(c.due)
	if wait <= 0 {
		c.filling, c.sending = c.sending, c.filling
		c.due = time.Time{}
	}
	return wait, true
}

// sendUntilStored tries ever less often, and returns false if ctx ends first.
func (c *Committer) sendUntilStored(ctx context.Context) bool {
	for pause := 50 * time.Millisecond; !c.send(ctx, busyTimeout); pause = min(2*pause, 2*time.Second) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// send tries once to commit the batch that is being sent, and reports whether it succeeded.
func (c *Committer) send(ctx context.Context, limit time.Duration) bool {
	try, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	receipt, err := c.store.Commit(try, c.sending.Batch)
	if err != nil && ctx.Err() != nil {
		return false
	}
	if err != nil && try.Err() != nil {
		err = fmt.Errorf("%w (%w)", ErrBusy, err)
	}
	c.setStatus(err)
	if err != nil {
		return false
	}
	c.sending.pending.receipt = receipt
	close(c.sending.pending.done)
	c.sending.reset()
	return true
}

// setStatus notes the outcome of a try, and logs it if the try before went the other way.
func (c *Committer) setStatus(err error) {
	c.mu.Lock()
	wasFailing := c.status.Err != nil
	c.status.Err = err
	if err != nil && !wasFailing {
		c.status.Since = time.Now()
	}
	dropped := c.uncounted
	c.uncounted = 0
	c.mu.Unlock()
	if dropped > 0 {
		c.store.CountLoss(store.Loss{
			Kind: store.LostSamples, Items: record.Known(dropped),
			Detail: "samples do not fit in memory while the store refuses commits",
		})
	}
	switch {
	case err != nil && !wasFailing:
		c.log.Warn("cannot store records yet; they wait, with their cgroups", "error", err)
	case err == nil && wasFailing:
		c.log.Info("records are being stored again")
	}
}

// Flush makes one last, short try for each batch, after Run has returned. What it cannot store is
// left to recovery.
func (c *Committer) Flush() {
	for range 2 {
		if !c.sending.empty() && !c.send(context.Background(), time.Second) {
			return
		}
		c.mu.Lock()
		c.filling, c.sending = c.sending, c.filling
		c.mu.Unlock()
	}
}

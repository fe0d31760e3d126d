package gather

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

const (
	// finalLinger lets the records of tasks that end together share one sync of the disk.
	// Until then their cgroups are the durable copy.
	finalLinger = 100 * time.Millisecond
	// pollLinger and pollBatch say when samples that no sink waits for are stored.
	pollLinger = 10 * time.Second
	idleLinger = time.Minute // for a poll that only repeats the one before
	pollBatch  = 2048
	// maxHeldSamples bounds memory while the store refuses commits. Records are never dropped.
	maxHeldSamples = 16 * pollBatch
	// busyTimeout is how long one try waits for another writer.
	busyTimeout = 5 * time.Second
)

// ticket is handed out for what goes into one commit.
type ticket struct {
	done    chan struct{}
	receipt store.Receipt
}

// await returns the receipt once the commit has succeeded, however many tries that takes.
func (t *ticket) await(ctx context.Context) (store.Receipt, error) {
	select {
	case <-t.done:
		return t.receipt, nil
	case <-ctx.Done():
		return store.Receipt{}, context.Cause(ctx)
	}
}

// parcel is the content of one commit. Two take turns, so that polls allocate nothing.
type parcel struct {
	store.Batch
	samples []record.TaskSample // backs the Tasks of the batch's polls
	running map[string]int      // where the RUNNING row of a task or step is, by id
	ticket  *ticket
}

func (p *parcel) reset() {
	p.Tasks, p.Steps, p.running = nil, nil, nil
	p.Polls, p.samples = p.Polls[:0], p.samples[:0]
	p.ticket = &ticket{done: make(chan struct{})}
}

func (p *parcel) empty() bool { return len(p.Tasks)+len(p.Steps)+len(p.Polls) == 0 }

// put adds a row, or replaces the RUNNING row that is waiting under its id.
func put[Row any](p *parcel, rows *[]Row, id string, state record.State, row Row) {
	if at, waiting := p.running[id]; waiting {
		(*rows)[at] = row
	} else {
		*rows = append(*rows, row)
		if state.Final() {
			return
		}
		if p.running == nil {
			p.running = map[string]int{}
		}
		p.running[id] = len(*rows) - 1
	}
	if state.Final() {
		delete(p.running, id)
	}
}

// committer is the one goroutine that writes to the store. A store that is busy or full delays it alone.
type committer struct {
	store *store.Store
	log   *slog.Logger
	wake  chan struct{}

	mu            sync.Mutex
	open, sending *parcel
	due           time.Time // zero if nothing waits
	hurried       int       // callers for whom nothing lingers
	trouble       error     // why the last try failed
	troubleSince  time.Time
	dropped       int64 // samples
}

func newCommitter(to *store.Store, log *slog.Logger) *committer {
	c := &committer{store: to, log: log, wake: make(chan struct{}, 1), open: &parcel{}, sending: &parcel{}}
	c.open.reset()
	c.sending.reset()
	return c
}

// schedule has the open parcel sent within linger. The caller holds c.mu.
func (c *committer) schedule(linger time.Duration) *ticket {
	if c.hurried > 0 {
		linger = 0
	}
	if due := time.Now().Add(linger); c.due.IsZero() || due.Before(c.due) {
		c.due = due
		nudge(c.wake)
	}
	return c.open.ticket
}

// hurry sends everything at once until the function that it returns is called.
func (c *committer) hurry() (relax func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hurried++
	if !c.open.empty() {
		c.schedule(0)
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.hurried--
	}
}

func (c *committer) addTask(task record.Task) *ticket {
	c.mu.Lock()
	defer c.mu.Unlock()
	put(c.open, &c.open.Tasks, task.ID, task.State, task)
	return c.schedule(finalLinger)
}

// expectTasks makes room for many rows at once. Growing row by row would leave four times their size in garbage.
func (c *committer) expectTasks(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open.Tasks = slices.Grow(c.open.Tasks, n)
}

func (c *committer) addStep(step record.Step, linger time.Duration) *ticket {
	c.mu.Lock()
	defer c.mu.Unlock()
	put(c.open, &c.open.Steps, step.ID, step.State, step)
	return c.schedule(linger)
}

// addPoll copies a poll. Final samples, which come one by one, join the step's previous ones.
func (c *committer) addPoll(poll record.Poll, linger time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.open
	if poll.Total.At.Known() && len(p.samples)+len(p.Polls) > maxHeldSamples {
		c.dropped += int64(len(poll.Tasks))
		return
	}
	from := len(p.samples)
	p.samples = append(p.samples, poll.Tasks...)
	if n := len(p.Polls) - 1; n >= 0 && !poll.Total.At.Known() && !p.Polls[n].Total.At.Known() && p.Polls[n].StepKey == poll.StepKey {
		from -= len(p.Polls[n].Tasks)
		p.Polls = p.Polls[:n]
	}
	poll.Tasks = p.samples[from:len(p.samples):len(p.samples)]
	p.Polls = append(p.Polls, poll)
	if len(p.samples) >= pollBatch {
		linger = 0
	}
	c.schedule(linger)
}

func (c *committer) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		case <-timer.C:
		}
		if wait, waiting := c.takeIfDue(); wait > 0 {
			timer.Reset(wait)
		} else if waiting {
			for pause := 50 * time.Millisecond; !c.send(ctx, busyTimeout); pause = min(2*pause, 2*time.Second) {
				if sleep(ctx, pause) != nil {
					return
				}
			}
		}
	}
}

// takeIfDue makes the open parcel the one to send, or says how long it has yet to wait.
func (c *committer) takeIfDue() (wait time.Duration, waiting bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.due.IsZero() {
		return 0, false
	}
	if wait = time.Until(c.due); wait <= 0 {
		c.open, c.sending, c.due = c.sending, c.open, time.Time{}
	}
	return wait, true
}

// send tries once to commit the parcel that is being sent.
func (c *committer) send(ctx context.Context, limit time.Duration) bool {
	try, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	receipt, err := c.store.Commit(try, c.sending.Batch)
	if ctx.Err() != nil && err != nil {
		return false
	}
	if err != nil && try.Err() != nil {
		err = fmt.Errorf("%w (%w)", errBusy, err)
	}
	c.mu.Lock()
	before := c.trouble
	if c.trouble = err; before == nil || err == nil {
		c.troubleSince = time.Now()
	}
	c.mu.Unlock()
	switch {
	case err != nil && before == nil:
		c.log.Warn("cannot store records yet; they wait, with their cgroups", "error", err)
	case err == nil && before != nil:
		c.log.Info("records are being stored again")
	}
	if err != nil {
		return false
	}
	c.sending.ticket.receipt = receipt
	close(c.sending.ticket.done)
	c.sending.reset()
	return true
}

var errBusy = errors.New("another process keeps the store busy")

// failing returns why commits fail, if they do, and since when.
func (c *committer) failing() (since time.Time, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.troubleSince, c.trouble
}

// flush makes one last, short try after run has returned. What it cannot store is left to recovery.
func (c *committer) flush() {
	for range 2 {
		if !c.sending.empty() && !c.send(context.Background(), time.Second) {
			return
		}
		c.mu.Lock()
		c.open, c.sending = c.sending, c.open
		c.mu.Unlock()
	}
}

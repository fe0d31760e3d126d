package commit

import (
	"context"
	"slices"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// Pending is a commit that has yet to succeed. All records of one batch share it.
type Pending struct {
	done    chan struct{}
	receipt store.Receipt
}

// Await returns the store's receipt once the commit has succeeded, however many tries that takes.
// It fails only if ctx ends first.
func (p *Pending) Await(ctx context.Context) (store.Receipt, error) {
	select {
	case <-p.done:
		return p.receipt, nil
	case <-ctx.Done():
		return store.Receipt{}, context.Cause(ctx)
	}
}

// batch is the content of one commit. A committer fills one batch while it sends another, and reuses
// their memory, so that polls allocate nothing.
type batch struct {
	store.Batch
	samples []record.TaskSample // backs the Tasks of the batch's polls
	running map[string]int      // the index of the RUNNING row of a task, step or rank, by its id
	pending *Pending
}

func newBatch() *batch {
	b := &batch{}
	b.reset()
	return b
}

func (b *batch) reset() {
	b.Batch = store.Batch{Polls: b.Polls[:0]}
	b.samples = b.samples[:0]
	b.running = nil
	b.pending = &Pending{done: make(chan struct{})}
}

func (b *batch) empty() bool { return b.Records()+len(b.Polls) == 0 }

// putRow adds a row to the batch's tasks, steps or ranks, or replaces the RUNNING row that waits under its id.
func putRow[Row any](b *batch, rows *[]Row, id string, state record.State, row Row) {
	at, waiting := b.running[id]
	if waiting {
		(*rows)[at] = row
	} else {
		at = len(*rows)
		*rows = append(*rows, row)
	}
	if state.Final() {
		delete(b.running, id)
		return
	}
	if b.running == nil {
		b.running = map[string]int{}
	}
	b.running[id] = at
}

// putPoll copies a poll into the batch. The final samples of a step's tasks, and all samples of found ranks,
// come one at a time and without a total, and consecutive ones are merged into one poll.
func (b *batch) putPoll(poll record.Poll) {
	from := len(b.samples)
	if more := len(poll.Tasks); from+more > cap(b.samples) && poll.Total.At.Known() {
		// Periodic polls will go on coming, and growing in small steps would leave much garbage.
		b.samples = slices.Grow(b.samples, min(60*more, fullBatchSamples+more))
	}
	b.samples = append(b.samples, poll.Tasks...)
	if last := len(b.Polls) - 1; last >= 0 && canMerge(&b.Polls[last], &poll) {
		from -= len(b.Polls[last].Tasks)
		b.Polls = b.Polls[:last]
	}
	poll.Tasks = b.samples[from:len(b.samples):len(b.samples)]
	b.Polls = append(b.Polls, poll)
}

func canMerge(a, b *record.Poll) bool {
	return !a.Total.At.Known() && !b.Total.At.Known() && a.StepKey == b.StepKey && a.Launch == b.Launch
}

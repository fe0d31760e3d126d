// Package sinks delivers what a node's store holds to servers, at least once and in order.
//
// Each sink has a durable cursor into the store and a goroutine of its own, so an outage costs only
// time, and the failure of one sink delays no other. The backends are the subpackages sqldb and influx.
//
// The supported core is [Sink] with [Content], [Batch], [Sample], [ErrRejected], [PartialError] and
// [Auditor] for writing a backend, and [New], [Target] and the methods of [Delivery] for feeding one.
// [Delivery.Settle] exists only for the end of acctd's own commands.
package sinks

import (
	"context"
	"errors"

	"github.com/acctd/acctd/record"
)

// Sink writes to one server. Making one does no I/O, and calls on it never overlap.
// Its errors hold no secret.
type Sink interface {
	// Takes says which part of a [Batch] the sink is given.
	Takes() Content
	// Write returns nil once the server has all of the batch. Any part of it may have been written
	// before, and may be written again. After an error that wraps [ErrRejected] the batch is offered
	// in halves, until what the server refuses is alone and can be set aside. After any other error
	// the batch is offered again later. If the error has a method RetryAfter() time.Duration, the pause
	// is at least that long, up to five minutes. Write returns soon after ctx ends and keeps no
	// reference to the batch.
	Write(ctx context.Context, batch Batch) error
	// Check tries the server without storing a record. Its error says what is wrong, such as the
	// address, the credentials or a missing database, and what to do about it.
	Check(ctx context.Context) error
	// Rest closes the connections. It is called when there has been nothing to write for a while,
	// after a failed write, and at the end. A later Write or Check connects again.
	Rest()
}

// Auditor is a [Sink] of records that can tell whether its server has lost some, as a database has that
// was restored from a backup. It is then given again all that the store holds.
type Auditor interface {
	// Lacks reports whether the server no longer has a final record of a task that it was given, although
	// nobody meant to delete that. Calls on it never overlap with those of Sink.
	Lacks(ctx context.Context, task record.Task) (bool, error)
}

// ErrRejected marks an error that the content of a batch caused, so that the same batch can never
// succeed. A fault in the address, the credentials or the server is not a rejection.
var ErrRejected = errors.New("rejected")

// Content is what a sink takes.
type Content int

// The kinds of content.
const (
	Records Content = iota + 1 // tasks, steps, found ranks, programs and thinned histories
	Samples                    // every sample
	Deltas                     // every sample, with [Sample.Before]
)

// Batch is what a sink is given at one time. No id occurs twice among its records.
type Batch struct {
	Tasks     []record.Task
	Steps     []record.Step
	Histories []record.History

	Samples []Sample // oldest first

	// These are a closer look at what the tasks count already, and must never be added to them.
	Ranks         []record.Rank // those that were found inside tasks
	Programs      []record.Program
	RankHistories []record.History
	RankSamples   []Sample
}

// Len returns the number of items in the batch.
func (b Batch) Len() int {
	return len(b.Tasks) + len(b.Steps) + len(b.Histories) + len(b.Samples) +
		len(b.Ranks) + len(b.Programs) + len(b.RankHistories) + len(b.RankSamples)
}

// halve splits a batch of at least two items.
func (b Batch) halve() (first, second Batch) {
	n := b.Len() / 2
	first.Tasks, second.Tasks = cut(b.Tasks, &n)
	first.Steps, second.Steps = cut(b.Steps, &n)
	first.Histories, second.Histories = cut(b.Histories, &n)
	first.Samples, second.Samples = cut(b.Samples, &n)
	first.Ranks, second.Ranks = cut(b.Ranks, &n)
	first.Programs, second.Programs = cut(b.Programs, &n)
	first.RankHistories, second.RankHistories = cut(b.RankHistories, &n)
	first.RankSamples, second.RankSamples = cut(b.RankSamples, &n)
	return first, second
}

// cut splits off up to n items, and subtracts their number from n.
func cut[T any](items []T, n *int) (first, second []T) {
	i := min(len(items), *n)
	*n -= i
	return items[:i], items[i:]
}

// firstID returns the id of the first item in a batch that is not empty.
func (b Batch) firstID() string {
	switch {
	case len(b.Tasks) > 0:
		return b.Tasks[0].ID
	case len(b.Steps) > 0:
		return b.Steps[0].ID
	case len(b.Histories) > 0:
		return b.Histories[0].ID
	case len(b.Samples) > 0:
		return b.Samples[0].ID
	case len(b.Ranks) > 0:
		return b.Ranks[0].ID
	case len(b.Programs) > 0:
		return b.Programs[0].ID
	case len(b.RankHistories) > 0:
		return b.RankHistories[0].ID
	}
	return b.RankSamples[0].ID
}

// Sample is one sample of a task, of a found rank, or of a whole step on one node.
type Sample struct {
	record.StepKey
	Name   string // of the step
	JobRaw string // as in [record.Request]
	Launch string // of a found rank
	Total  bool   // of the whole step, and so without an id or a rank
	record.TaskSample
	// Before holds the time of the task's previous sample and the last known CPU and I/O counters,
	// whichever batch or process delivered them. It is set for a sink that takes [Deltas].
	Before record.Sample
}

// PartialError says that the server stored a batch except for some samples that it refuses permanently.
// They are counted as set aside without being searched for.
type PartialError struct {
	Refused int
	Cause   error
}

func (e PartialError) Error() string { return e.Cause.Error() }

func (e PartialError) Unwrap() error { return e.Cause }

// Package view gives each caller the records of a running collector that they may read.
//
// It knows nothing of how the caller asked. Whoever serves requests finds out who the caller is, and
// gets a [store.Reader] that adds three things to the store: it leaves out other users' records, it
// waits for what has just ended, and it gives running records their latest figures.
package view

import (
	"context"
	"iter"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// commitTimeout is how long a query waits for what has just ended to reach the store.
const commitTimeout = 2 * time.Second

// briefWait is how much of that wait passes before the caller is told of it. Usually nothing has just ended.
const briefWait = time.Millisecond

// Caller is who asks. The server must have this from a source that the caller cannot forge.
type Caller struct {
	UID  uint32
	GIDs []uint32 // the primary group and the supplementary ones
	// WhileWaiting, if set, is given each long wait to run, so that the server can do other work meanwhile.
	WhileWaiting func(wait func())
}

// Records is everything that a collector knows.
type Records struct {
	Gatherer *gather.Gatherer
	Store    store.Reader
	// OperatorGIDs returns the groups whose members may read everybody's records.
	OperatorGIDs func() []uint32
}

// Reader returns a caller's view. Root, the collector's own user and the operators read all records,
// and everybody else their own.
func (r *Records) Reader(caller Caller) *Reader {
	operators := r.OperatorGIDs()
	isOperator := slices.ContainsFunc(caller.GIDs, func(gid uint32) bool { return slices.Contains(operators, gid) })
	readsAll := caller.UID == 0 || int(caller.UID) == os.Geteuid() || isOperator
	return &Reader{records: r, uid: caller.UID, readsAll: readsAll, whileWaiting: caller.WhileWaiting}
}

// AwaitCommits waits until the tasks and steps that have ended are in the store, for at most timeout.
// It does not wait while the store refuses commits.
func (r *Records) AwaitCommits(ctx context.Context, timeout time.Duration) {
	if r.Gatherer.Health().CommitError != "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	r.Gatherer.Settle(ctx)
}

// Reader is one caller's view of the [Records].
type Reader struct {
	records  *Records
	uid      uint32
	readsAll bool

	whileWaiting func(wait func()) // may be nil
}

var _ store.RankReader = (*Reader)(nil)

// ReadsAll reports whether the caller may read other users' records.
func (r *Reader) ReadsAll() bool { return r.readsAll }

// Narrow limits a query to what the caller may read, and reports whether anything is left of it.
func (r *Reader) Narrow(query *record.Query) bool {
	if r.readsAll {
		return true
	}
	asksForOwn := len(query.UIDs) == 0 || slices.Contains(query.UIDs, r.uid)
	query.UIDs = []uint32{r.uid}
	return asksForOwn
}

// Tasks implements [store.Reader].
func (r *Reader) Tasks(ctx context.Context, query record.Query) iter.Seq2[record.Task, error] {
	latest := r.latestUsage()
	return rows(ctx, r, query, r.records.Store.Tasks, func(task record.Task) record.Task {
		task.Usage = latest.of(task.ID, task.State, task.Usage)
		return task
	})
}

// Steps implements [store.Reader].
func (r *Reader) Steps(ctx context.Context, query record.Query) iter.Seq2[record.Step, error] {
	latest := r.latestUsage()
	return rows(ctx, r, query, r.records.Store.Steps, func(step record.Step) record.Step {
		step.Usage = latest.of(step.ID, step.State, step.Usage)
		return step
	})
}

// FoundRanks implements [store.RankReader].
func (r *Reader) FoundRanks(ctx context.Context, query record.Query) iter.Seq2[record.Rank, error] {
	latest := r.latestUsage()
	read := func(ctx context.Context, query record.Query) iter.Seq2[record.Rank, error] {
		return store.FoundRanks(ctx, r.records.Store, query)
	}
	return rows(ctx, r, query, read, func(rank record.Rank) record.Rank {
		rank.Usage = latest.of(rank.ID, rank.State, rank.Usage)
		return rank
	})
}

// Programs implements [store.RankReader].
func (r *Reader) Programs(ctx context.Context, query record.Query) iter.Seq2[record.Program, error] {
	read := func(ctx context.Context, query record.Query) iter.Seq2[record.Program, error] {
		return store.Programs(ctx, r.records.Store, query)
	}
	return rows(ctx, r, query, read, func(program record.Program) record.Program { return program })
}

// History implements [store.Reader].
func (r *Reader) History(ctx context.Context, query record.Query) iter.Seq2[record.History, error] {
	return rows(ctx, r, query, r.records.Store.History, func(history record.History) record.History { return history })
}

// Live returns the running steps that the caller may read, as of their last poll.
func (r *Reader) Live() []gather.LiveStep {
	return slices.DeleteFunc(r.records.Gatherer.Live(), func(live gather.LiveStep) bool {
		return !r.readsAll && live.Step.UID != r.uid
	})
}

// Close does nothing: the store stays open for other callers.
func (r *Reader) Close() error { return nil }

// awaitCommits is [Records.AwaitCommits] for a query. Looking through the steps is work, and so is done
// once as part of the query. Only if that finds something to wait for is the wait handed to the caller.
func (r *Reader) awaitCommits(ctx context.Context) {
	wait := func() { r.records.AwaitCommits(ctx, commitTimeout) }
	if r.whileWaiting == nil {
		wait()
		return
	}
	began := time.Now()
	r.records.AwaitCommits(ctx, briefWait)
	if time.Since(began) >= briefWait {
		r.whileWaiting(wait)
	}
}

// rows reads those rows of a query that the caller may read, and passes each through update.
func rows[Row any](
	ctx context.Context, r *Reader, query record.Query,
	read func(context.Context, record.Query) iter.Seq2[Row, error], update func(Row) Row,
) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		if !r.Narrow(&query) {
			return
		}
		// A script must find the records of the launch on its previous line.
		r.awaitCommits(ctx)
		for row, err := range read(ctx, query) {
			if err == nil {
				row = update(row)
			}
			if !yield(row, err) {
				return
			}
		}
	}
}

// latestUsage returns the figures of the last poll, by the id of a running task, rank or step. Those in the
// store are renewed far less often. It asks the gatherer once, when a query first meets a running record.
type latestUsage func() map[string]record.Usage

func (r *Reader) latestUsage() latestUsage {
	return sync.OnceValue(func() map[string]record.Usage {
		byID := map[string]record.Usage{}
		for _, live := range r.Live() {
			byID[live.Step.ID] = live.Step.Usage
			for _, task := range live.Tasks {
				byID[task.Task.ID] = task.Task.Usage
				for _, rank := range task.Ranks {
					byID[rank.Rank.ID] = rank.Rank.Usage
				}
			}
		}
		return byID
	})
}

// of returns the latest figures of a record, given what the store has.
func (latest latestUsage) of(id string, state record.State, stored record.Usage) record.Usage {
	if state.Final() {
		return stored
	}
	if polled, running := latest()[id]; running {
		return polled
	}
	return stored
}

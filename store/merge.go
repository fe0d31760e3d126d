package store

import (
	"container/heap"
	"context"
	"errors"
	"iter"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// part is a source of records that lets another resolve the selectors, so that "the newest run" is
// the same in all parts.
type part interface {
	findRuns(context.Context, record.Query, schema.Runs) error
	tasks(context.Context, schema.Plan) iter.Seq2[record.Task, error]
	steps(context.Context, schema.Plan) iter.Seq2[record.Step, error]
	ranks(context.Context, schema.Plan) iter.Seq2[record.Rank, error]
	programs(context.Context, schema.Plan) iter.Seq2[record.Program, error]
	history(context.Context, schema.Plan) iter.Seq2[record.History, error]
	Close() error
}

// merged is a Reader over parts.
type merged []part

// Merge reads several readers as one, and closes them when it is closed. The newest run of a job is
// the newest in any of them. Of the records with one id, a final one wins, and else the first
// reader's; histories are joined.
func Merge(readers ...Reader) Reader {
	if len(readers) == 1 {
		return readers[0]
	}
	var all merged
	for _, r := range readers {
		switch r := r.(type) {
		case merged:
			all = append(all, r...)
		case *Store:
			all = append(all, storePart{r.db, r})
		default:
			all = append(all, readerPart{r})
		}
	}
	return all
}

// storePart is a Store as a part.
type storePart struct {
	*database
	store *Store
}

func (o storePart) Close() error { return o.store.Close() }

func (m merged) Close() error {
	var err error
	for _, p := range m {
		err = errors.Join(err, p.Close())
	}
	return err
}

// Tasks implements [Reader].
func (m merged) Tasks(ctx context.Context, q record.Query) iter.Seq2[record.Task, error] {
	return read(ctx, m, q, part.tasks, (*record.Task).Compare, func(kept, other *record.Task) {
		if !kept.State.Final() && other.State.Final() {
			*kept = *other
		}
	})
}

// Steps implements [Reader].
func (m merged) Steps(ctx context.Context, q record.Query) iter.Seq2[record.Step, error] {
	return read(ctx, m, q, part.steps, (*record.Step).Compare, func(kept, other *record.Step) {
		if !kept.State.Final() && other.State.Final() {
			*kept = *other
		}
	})
}

// FoundRanks implements [RankReader].
func (m merged) FoundRanks(ctx context.Context, q record.Query) iter.Seq2[record.Rank, error] {
	return read(ctx, m, q, part.ranks, (*record.Rank).Compare, func(kept, other *record.Rank) {
		if !kept.State.Final() && other.State.Final() {
			*kept = *other
		}
	})
}

// Programs implements [RankReader].
func (m merged) Programs(ctx context.Context, q record.Query) iter.Seq2[record.Program, error] {
	return read(ctx, m, q, part.programs, (*record.Program).Compare, func(_, _ *record.Program) {})
}

// History implements [Reader].
func (m merged) History(ctx context.Context, q record.Query) iter.Seq2[record.History, error] {
	compare := func(a, b *record.History) int {
		first := record.Task{ID: a.ID, StepKey: a.StepKey, Rank: a.Rank}
		second := record.Task{ID: b.ID, StepKey: b.StepKey, Rank: b.Rank}
		if q.FoundRanks {
			return (&record.Rank{Task: first, Launch: a.Launch}).Compare(&record.Rank{Task: second, Launch: b.Launch})
		}
		return first.Compare(&second)
	}
	return read(ctx, m, q, part.history, compare, func(kept, other *record.History) {
		kept.Samples = schema.Thin(append(kept.Samples, other.Samples...), maxSamples)
	})
}

func (m merged) plan(ctx context.Context, q record.Query) (schema.Plan, error) {
	runs := schema.Runs{}
	for _, p := range m {
		if err := p.findRuns(ctx, q, runs); err != nil {
			return schema.Plan{}, err
		}
	}
	return schema.NewPlan(q, runs), nil
}

// read merges one kind of stream from all parts. join makes one record of two with the same id.
func read[T any](ctx context.Context, m merged, q record.Query,
	stream func(part, context.Context, schema.Plan) iter.Seq2[T, error],
	compare func(a, b *T) int, join func(kept, other *T)) iter.Seq2[T, error] {
	return schema.Planned(ctx, q, m.plan, func(plan schema.Plan) iter.Seq2[T, error] {
		if len(m) == 1 {
			return stream(m[0], ctx, plan)
		}
		return func(yield func(T, error) bool) {
			queue := &queue[T]{compare: compare}
			for place, p := range m {
				next, stop := iter.Pull2(stream(p, ctx, plan))
				defer stop()
				if row, err, ok := next(); err != nil {
					yield(row, err)
					return
				} else if ok {
					queue.streams = append(queue.streams, &pulled[T]{row, next, place})
				}
			}
			heap.Init(queue)
			for row := new(T); queue.Len() > 0; {
				*row = queue.streams[0].row
				err := queue.advance()
				for err == nil && queue.Len() > 0 && compare(row, &queue.streams[0].row) == 0 {
					join(row, &queue.streams[0].row)
					err = queue.advance()
				}
				if !yield(*row, err) || err != nil {
					return
				}
			}
		}
	})
}

// pulled is a stream with its next record.
type pulled[T any] struct {
	row   T
	next  func() (T, error, bool)
	place int
}

// queue is a heap of streams, by their next record.
type queue[T any] struct {
	streams []*pulled[T]
	compare func(a, b *T) int
}

func (q *queue[T]) advance() error {
	row, err, ok := q.streams[0].next()
	q.streams[0].row = row
	if ok {
		heap.Fix(q, 0)
	} else {
		heap.Pop(q)
	}
	return err
}

func (q *queue[T]) Len() int      { return len(q.streams) }
func (q *queue[T]) Swap(i, j int) { q.streams[i], q.streams[j] = q.streams[j], q.streams[i] }
func (q *queue[T]) Push(s any)    { q.streams = append(q.streams, s.(*pulled[T])) }

func (q *queue[T]) Pop() any {
	q.streams = q.streams[:len(q.streams)-1]
	return nil
}

func (q *queue[T]) Less(i, j int) bool {
	order := q.compare(&q.streams[i].row, &q.streams[j].row)
	return order < 0 || order == 0 && q.streams[i].place < q.streams[j].place
}

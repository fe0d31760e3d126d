package schema

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"iter"
	"slices"
	"strconv"

	"github.com/acctd/acctd/record"
)

// Source reads records from one database, a page at a time. From SQLite each page is a query of its
// own, so that a listing left open in a pager holds no lock. A server streams one query, since its
// readers block nobody and it may have to sort.
type Source struct {
	Dialect  Dialect
	PageRows int
	// Version is that of the database's tables. Figures that came later are read as unknown, so
	// reading needs no migration.
	Version int
	// Query runs a statement that has question marks for placeholders. For SQLite it may call read
	// again, with fresh rows, if an attempt fails.
	Query func(ctx context.Context, statement string, args []any, read func(*sql.Rows) error) error
}

// Plan resolves a query against this database alone.
func (s Source) Plan(ctx context.Context, q record.Query) (Plan, error) {
	runs := Runs{}
	err := s.FindRuns(ctx, q, runs)
	return NewPlan(q, runs), err
}

// Filter returns the conditions of a query other than its selectors. Each begins with AND.
func (s Source) Filter(q record.Query) (where string, args []any) {
	if len(q.UIDs) > 0 {
		where += " AND uid IN " + Marks(len(q.UIDs))
		for _, uid := range q.UIDs {
			args = append(args, int64(uid))
		}
	}
	if q.Since.Known() {
		where += " AND (ended_at>=? OR ended_at IS NULL AND (state='RUNNING' OR started_at>=?))"
		args = append(args, s.Dialect.Time(q.Since), s.Dialect.Time(q.Since))
	}
	if q.Until.Known() {
		where += " AND started_at<=?"
		args = append(args, s.Dialect.Time(q.Until))
	}
	if q.Running {
		where += " AND state='RUNNING'"
	}
	return where, args
}

// errStopped ends a query whose reader has had enough.
var errStopped = errors.New("stopped")

// pages streams what a plan selects. Each page is valid until the next.
func pages[T any](ctx context.Context, s Source, t *Table[T], plan Plan) iter.Seq2[[]T, error] {
	return func(yield func([]T, error) bool) {
		if t.since > s.Version {
			return
		}
		p := pager[T]{Source: s, table: t, plan: plan, yield: yield}
		for _, span := range plan.spans() {
			if err := p.read(ctx, span); err != nil {
				if !p.stopped {
					yield(nil, err)
				}
				return
			}
		}
	}
}

type pager[T any] struct {
	Source
	table   *Table[T]
	plan    Plan
	page    []T
	yield   func([]T, error) bool
	stopped bool
}

// flush hands the page to the reader, and empties it.
func (p *pager[T]) flush() error {
	if len(p.page) > 0 && !p.yield(p.page, nil) {
		p.stopped = true
		return errStopped
	}
	p.page = p.page[:0]
	return nil
}

// statement returns the query for a span. Its first two arguments, which the caller adds, are the sort
// keys to read between.
func (p *pager[T]) statement(span span) (statement string, args []any) {
	where, args := p.Filter(p.plan.Query)
	if len(span.steps) > 0 {
		var steps []any
		for _, step := range span.steps {
			steps = append(steps, p.Dialect.text(step))
		}
		where += " AND (step IN " + Marks(len(steps))
		args = append(args, steps...)
		if p.table.launch != nil {
			where += " OR launch IN " + Marks(len(steps))
			args = append(args, steps...)
		}
		where += ")"
	}
	if len(p.plan.Ranks) > 0 && p.table.name != "steps" {
		where += " AND task_rank IN " + Marks(len(p.plan.Ranks))
		for _, rank := range p.plan.Ranks {
			args = append(args, rank)
		}
	}
	return "SELECT sort_key," + p.table.ColumnsOf(p.Version) + " FROM " + p.table.name +
		" WHERE sort_key>? AND sort_key<?" + where + " ORDER BY sort_key", args
}

func (p *pager[T]) read(ctx context.Context, span span) error {
	statement, args := p.statement(span)
	paged := p.Dialect == SQLite
	if paged {
		statement += " LIMIT " + strconv.Itoa(p.PageRows)
		if err := p.skipOld(ctx, &span); err != nil {
			return err
		}
	}
	for after, more := span.from, true; more; {
		err := p.Query(ctx, statement, append([]any{after, span.to}, args...), func(rows *sql.Rows) error {
			last, count, err := p.scan(rows, !paged)
			after = last
			more = paged && count == p.PageRows
			return err
		})
		if err != nil {
			return err
		}
		if err := p.flush(); err != nil {
			return err
		}
	}
	return nil
}

// scan puts the rows that the plan selects on a new page, and returns the last sort key and the count
// of all rows. If streaming is set, it flushes each page as it fills.
func (p *pager[T]) scan(rows *sql.Rows, streaming bool) (last []byte, count int, err error) {
	var key sql.RawBytes
	launch := cmp.Or(p.table.launch, new(""))
	p.page = p.page[:0]
	for ; rows.Next(); count++ {
		row, err := p.table.Scan(rows, &key)
		if err != nil {
			return nil, 0, err
		}
		last = append(last[:0], key...)
		if p.plan.SelectsLaunch(p.table.stepKey, *launch) && p.plan.IsOfNewestUse(p.table.stepKey, *p.table.start) {
			p.page = append(p.page, row)
		}
		if streaming && len(p.page) == p.PageRows {
			if err := p.flush(); err != nil {
				return nil, 0, err
			}
		}
	}
	return last, count, nil
}

// skipOld starts a listing of recent records at the first of them. Job ids mostly rise with time, so
// that spares reading a year's records to list a day's.
func (p *pager[T]) skipOld(ctx context.Context, span *span) error {
	if !p.plan.Since.Known() || len(p.plan.Jobs) > 0 {
		return nil
	}
	// The plus sign stops SQLite from using the index on sort_key, so that it uses the one on ended_at.
	statement := "SELECT MIN(+sort_key) FROM " + p.table.name + " WHERE ended_at>=? OR ended_at IS NULL"
	return p.Query(ctx, statement, []any{p.Dialect.Time(p.plan.Since)}, func(rows *sql.Rows) (err error) {
		var first []byte
		if rows.Next() {
			err = rows.Scan(&first)
		}
		if len(first) == 0 {
			span.from = span.to // nothing is recent
		} else {
			span.from = first[:len(first)-1] // just below the first, since from is not part of the span
		}
		return err
	})
}

// Rows streams the records that a plan selects, in order.
func Rows[T any](ctx context.Context, s Source, table func() *Table[T], plan Plan) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for page, err := range pages(ctx, s, table(), plan) {
			if err != nil {
				yield(*new(T), err)
				return
			}
			for i := range page {
				if !yield(page[i], nil) {
					return
				}
			}
		}
	}
}

// historyRows bounds the samples that are in memory at once.
const historyRows = 64

// Histories streams the histories of the tasks that a plan selects, leaving out those with no
// samples. fill is given some histories at a time, in order, and adds their samples.
func Histories(ctx context.Context, s Source, plan Plan,
	fill func(context.Context, []record.History) error) iter.Seq2[record.History, error] {
	return func(yield func(record.History, error) bool) {
		for page, err := range pages(ctx, s, historyKeys(plan.FoundRanks), plan) {
			if err != nil {
				yield(record.History{}, err)
				return
			}
			for some := range slices.Chunk(page, historyRows) {
				if err := fill(ctx, some); err != nil {
					yield(record.History{}, err)
					return
				}
				for _, history := range some {
					if len(history.Samples) > 0 && !yield(history, nil) {
						return
					}
				}
				clear(some)
			}
		}
	}
}

// Planned makes the plan when the stream is first read, and then streams by it.
func Planned[T any](ctx context.Context, q record.Query, plan func(context.Context, record.Query) (Plan, error),
	read func(Plan) iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		p, err := plan(ctx, q)
		if err != nil {
			yield(*new(T), err)
			return
		}
		read(p)(yield)
	}
}

package schema

import (
	"bytes"
	"context"
	"database/sql"
	"iter"
	"slices"
	"strconv"

	"github.com/acctd/acctd/record"
)

// Source reads records from one database, a page at a time. It holds no lock and no connection
// while its caller works, so a listing left open in a pager delays no commit.
type Source struct {
	Dialect  Dialect
	PageRows int
	// Query runs a statement that has question marks for placeholders. It may call read again, with
	// fresh rows, if an attempt fails.
	Query func(ctx context.Context, statement string, args []any, read func(*sql.Rows) error) error
}

// Plan resolves a query against this database alone.
func (s Source) Plan(ctx context.Context, q record.Query) (Plan, error) {
	runs := Runs{}
	err := s.FindRuns(ctx, q, runs)
	return NewPlan(q, runs), err
}

// FindRuns adds the runs that the query's selectors may mean.
func (s Source) FindRuns(ctx context.Context, q record.Query, runs Runs) error {
	var prefixes [][]byte
	for _, job := range Candidates(q.Jobs) {
		prefixes = append(prefixes, appendID(nil, string(job)))
		for digits := 1; digits <= maxMemberDigits; digits++ {
			stem := append([]byte{byte(len(job) + 1 + digits)}, job...)
			prefixes = append(prefixes, append(slices.Clip(stem), '+'), append(stem, '_'))
		}
	}
	slices.SortFunc(prefixes, bytes.Compare)
	for _, table := range []string{"steps", "tasks"} {
		if err := s.skipScan(ctx, table, prefixes, q.UIDs, runs); err != nil {
			return err
		}
	}
	return nil
}

// runHead is the first row of a run in a table. Its start stands for that of the run, which spares
// reading a hundred thousand ranks to compare two runs.
type runHead struct {
	sortKey []byte
	record.JobKey
	start record.Time
}

// skipScan visits the head of each run under the sorted prefixes, and leaps over the rest.
func (s Source) skipScan(ctx context.Context, table string, prefixes [][]byte, uids []uint32, runs Runs) error {
	var from []byte
	var last record.JobKey
	for limit := 1; len(prefixes) > 0; {
		if bytes.Compare(from, prefixes[0]) < 0 {
			from = prefixes[0]
		}
		heads, err := s.heads(ctx, table, from, Past(prefixes[len(prefixes)-1]), limit)
		if err != nil || len(heads) == 0 {
			return err
		}
		limit = min(2*limit, s.PageRows)
		for _, head := range heads {
			for len(prefixes) > 0 && bytes.Compare(head.sortKey, Past(prefixes[0])) > 0 {
				prefixes = prefixes[1:]
			}
			if len(prefixes) == 0 || !bytes.HasPrefix(head.sortKey, prefixes[0]) {
				limit = 1
			} else if head.JobKey != last && (len(uids) == 0 || slices.Contains(uids, head.UID)) {
				runs.Add(head.JobKey, head.start)
			}
			last = head.JobKey
		}
		from = Past(runPrefix(last))
		if end := heads[len(heads)-1].sortKey; bytes.Compare(from, end) <= 0 { // a row that was edited by hand
			from = append(end, 0)
		}
	}
	return nil
}

func (s Source) heads(ctx context.Context, table string, from, to []byte, limit int) (heads []runHead, err error) {
	statement := "SELECT sort_key,cluster,job,run,uid,origin,started_at FROM " + table +
		" WHERE sort_key>=? AND sort_key<? ORDER BY sort_key LIMIT " + strconv.Itoa(limit)
	err = s.Query(ctx, statement, []any{from, to}, func(rows *sql.Rows) error {
		for heads = nil; rows.Next(); {
			var h runHead
			if err := rows.Scan(&h.sortKey, &h.Cluster, &h.Job, &h.Run, &h.UID, &h.Origin, &cell{field: &h.start}); err != nil {
				return err
			}
			heads = append(heads, h)
		}
		return nil
	})
	return heads, err
}

// filter returns the conditions of a query other than its selectors.
func (s Source) filter(q record.Query) (where string, args []any) {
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

// pages streams what a plan selects. Each page is valid until the next.
func pages[T any](ctx context.Context, s Source, t *Table[T], plan Plan) iter.Seq2[[]T, error] {
	return func(yield func([]T, error) bool) {
		var page []T
		for _, span := range plan.spans() {
			where, args := s.filter(plan.Query)
			if len(span.steps) > 0 {
				where += " AND step IN " + Marks(len(span.steps))
				for _, step := range span.steps {
					args = append(args, s.Dialect.text(step))
				}
			}
			statement := "SELECT sort_key," + t.Columns() + " FROM " + t.name + " WHERE sort_key>? AND sort_key<?" +
				where + " ORDER BY sort_key LIMIT " + strconv.Itoa(s.PageRows)
			for after, count := span.from, s.PageRows; count == s.PageRows; {
				err := s.Query(ctx, statement, append([]any{after, span.to}, args...), func(rows *sql.Rows) error {
					var key sql.RawBytes
					after = nil
					for page, count = page[:0], 0; rows.Next(); count++ {
						row, err := t.Scan(rows, &key)
						if err != nil {
							return err
						}
						if after = append(after[:0], key...); plan.Selects(t.stepKey(&t.row)) {
							page = append(page, row)
						}
					}
					return nil
				})
				if err != nil {
					yield(nil, err)
					return
				}
				if len(page) > 0 && !yield(page, nil) {
					return
				}
			}
		}
	}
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

// HistoryRows bounds the samples that are in memory at once.
const HistoryRows = 64

// Histories streams the histories of the tasks that a plan selects, leaving out those with no
// samples. fill is given some histories at a time, in order, and adds their samples.
func Histories(ctx context.Context, s Source, plan Plan, fill func(context.Context, []record.History) error) iter.Seq2[record.History, error] {
	return func(yield func(record.History, error) bool) {
		for page, err := range pages(ctx, s, historyHeads(), plan) {
			if err != nil {
				yield(record.History{}, err)
				return
			}
			for some := range slices.Chunk(page, HistoryRows) {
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

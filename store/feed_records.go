package store

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

const (
	feedPage = 128 // records that are read at a time
	// maxChangedSamples ends a stretch early, so that long histories take about 3 MiB.
	maxChangedSamples = feedPage * schema.SentSamples
	// firstHistoryMS is the age from which a running task's history is sent. One that has fallen asleep
	// earlier has it sent then, since its record may not change again.
	firstHistoryMS = 20_000
)

// nextRecords needs no snapshot: a row that changes meanwhile moves past the head, and comes later.
func (f *Feed) nextRecords(ctx context.Context, limit int, c *Changes) (err error) {
	db := f.store.db
	head := c.To
	nowMS := time.Now().UnixMilli()
	maps.DeleteFunc(f.due, func(_ string, dueMS int64) bool { return dueMS <= nowMS })
	f.dueOnceDelivered = map[string]int64{}
	c.To = c.From
	if head-c.From >= Position(limit) { // a backlog, which is mostly tasks
		c.Tasks = make([]record.Task, 0, min(limit, 8*feedPage))
	}
	pageEnd := forEachTable("SELECT seq FROM {table} WHERE seq>?1 AND seq<=?2", " UNION ALL ") +
		" ORDER BY seq LIMIT 1 OFFSET ?3"
	for samples := 0; c.To < head && samples < maxChangedSamples && c.Records() < limit; {
		from, before := c.To, c.Batch
		c.To = head
		// The page ends at the last of the wanted records, or at the head if there are fewer.
		wanted := min(limit-c.Records(), feedPage)
		if err := db.get(ctx, pageEnd, []any{from, head, wanted - 1}, &c.To); err != nil {
			return err
		}
		if err := c.addChanged(ctx, db, from, c.To); err != nil {
			return err
		}
		due := make([]record.History, 0, len(c.Tasks)+len(c.Ranks)-len(before.Tasks)-len(before.Ranks))
		for i := len(before.Tasks); i < len(c.Tasks); i++ {
			due = f.appendIfDue(due, &c.Tasks[i], "", nowMS)
		}
		for i := len(before.Ranks); i < len(c.Ranks); i++ {
			due = f.appendIfDue(due, &c.Ranks[i].Task, c.Ranks[i].Launch, nowMS)
		}
		if err := fillToSend(ctx, db, due); err != nil {
			return err
		}
		for _, history := range due {
			samples += len(history.Samples)
			switch {
			case len(history.Samples) == 0:
			case history.Launch != "":
				c.RankHistories = append(c.RankHistories, history)
			default:
				c.Histories = append(c.Histories, history)
			}
		}
	}
	return nil
}

// forEachTable repeats a piece of SQL for each table of records, whose name replaces {table}.
func forEachTable(piece, between string) string {
	pieces := schema.RecordTables()
	for i, table := range pieces {
		pieces[i] = strings.ReplaceAll(piece, "{table}", table)
	}
	return strings.Join(pieces, between)
}

// addChanged adds the records whose positions lie after from, and up to to.
func (b *Batch) addChanged(ctx context.Context, db *database, from, to Position) error {
	var errs [4]error
	b.Tasks, errs[0] = appendChanged(ctx, b.Tasks, db, schema.Tasks(), from, to)
	b.Steps, errs[1] = appendChanged(ctx, b.Steps, db, schema.Steps(), from, to)
	b.Ranks, errs[2] = appendChanged(ctx, b.Ranks, db, schema.Ranks(), from, to)
	b.Programs, errs[3] = appendChanged(ctx, b.Programs, db, schema.Programs(), from, to)
	return cmp.Or(errs[:]...)
}

func appendChanged[T any](ctx context.Context, all []T, db *database, table *schema.Table[T],
	from, to Position) ([]T, error) {
	// Compiling the full query takes longer than to find that it has no rows.
	var first Position
	err := db.get(ctx, "SELECT seq FROM "+table.Name()+" WHERE seq>? AND seq<=? LIMIT 1", []any{from, to}, &first)
	if err != nil || first == 0 {
		return all, err
	}
	statement := "SELECT seq," + table.Columns() + " FROM " + table.Name() + " WHERE seq>? AND seq<=? ORDER BY seq"
	return appendRows(ctx, all, db, table, statement, []any{from, to})
}

// appendRows appends the records of a query that selects seq and then the table's columns.
func appendRows[T any](ctx context.Context, all []T, db *database, table *schema.Table[T],
	statement string, args []any) ([]T, error) {
	known := len(all)
	err := db.query(ctx, statement, args, func(rows *sql.Rows) error {
		var seq int64
		all = all[:known]
		return eachRow(rows, func(rows *sql.Rows) error {
			row, err := table.Scan(rows, &seq)
			if err != nil {
				return fmt.Errorf("%w: %w", errBadRow, err)
			}
			all = append(all, row)
			return nil
		})
	})
	return all, err
}

// appendIfDue appends an empty history for a task or found rank that has finished, or whose age has grown by half
// since its history was last sent. One that runs for a week so has its history sent some 25 times, however often
// its record changes.
func (f *Feed) appendIfDue(due []record.History, t *record.Task, launch string, nowMS int64) []record.History {
	ageMS := nowMS - t.Start.UnixMilli().Or(nowMS)
	switch {
	case t.State.Final():
		delete(f.due, t.ID)
	case (ageMS >= firstHistoryMS || t.Waiting != "") && f.due[t.ID] == 0:
		f.dueOnceDelivered[t.ID] = nowMS + ageMS/2
	default:
		return due
	}
	return append(due, record.History{ID: t.ID, StepKey: t.StepKey, Rank: t.Rank, Launch: launch})
}

// fillToSend sorts histories by step, and adds as many samples as a sink gets.
func fillToSend(ctx context.Context, db *database, histories []record.History) error {
	h := historyReader{db: db, limit: schema.SentSamples, lenient: true}
	h.logged.only = map[string]bool{}
	for i := range histories {
		h.logged.only[histories[i].ID] = true
	}
	slices.SortStableFunc(histories, func(a, b record.History) int {
		return cmp.Or(a.Compare(b.JobKey), cmp.Compare(a.Step, b.Step))
	})
	return h.fill(ctx, histories)
}

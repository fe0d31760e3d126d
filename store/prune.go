package store

import (
	"context"
	"database/sql"
	"math"
	"slices"
	"time"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// Retention says which finished records to delete. Its zero value keeps all.
type Retention struct {
	Before time.Time // those that ended before this
	// MaxBytes deletes the oldest until records and histories take no more. Samples that wait for a
	// sink do not count, or a sink's outage would have records deleted. The backlog limit bounds those.
	MaxBytes int64
}

// Pruned counts records.
type Pruned struct {
	Tasks, Steps int64 // deleted, as are their ranks and programs
	// Undelivered were due to go, and stay because a sink has yet to take them or has refused them.
	Undelivered int64
}

const (
	pruneRows = 250
	// delivered holds for a record r that every feed has passed, and that none has set aside as it is now.
	delivered = "seq<=? AND NOT EXISTS " +
		"(SELECT 1 FROM set_aside a WHERE a.id=r.id AND a.seq>=r.seq AND a.feed LIKE '%.records')"
)

// Prune deletes finished records that all sinks have, with their histories, and gives the space back.
// It works in short transactions, so commits go on meanwhile.
func (s *Store) Prune(ctx context.Context, r Retention) (Pruned, error) {
	p := pruner{Store: s}
	err := s.repeat(ctx, func() (bool, error) { return s.fold(time.Now().UnixMilli(), foldAfterMS) })
	if before := record.At(r.Before); err == nil && before.Known() {
		err = s.repeat(ctx, func() (bool, error) { return p.deleteSome(before, pruneRows) })
	}
	due := record.At(r.Before)
	if err == nil && r.MaxBytes > 0 {
		err = s.repeat(ctx, func() (bool, error) { return p.shrink(r.MaxBytes, &due) })
	}
	if err == nil {
		err = p.deleteOrphans(ctx)
	}
	if err == nil {
		err = s.repeat(ctx, s.vacuum)
	}
	if err == nil && due.Known() {
		err = s.w.write(ctx, false, func() error { return p.countUndelivered(due) })
	}
	return p.Pruned, err
}

// repeat runs each step in a transaction until one reports that there is no more to do. It rests in
// between, since SQLite's lock has no queue and other processes would never get a turn.
func (s *Store) repeat(ctx context.Context, step func() (more bool, err error)) error {
	for more := true; more; {
		err := s.w.write(ctx, false, func() (err error) {
			more, err = step()
			return err
		})
		if err == nil && more {
			err = pause(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type pruner struct {
	*Store
	Pruned
}

// reached returns the position that all feeds of records have passed.
func (p *pruner) reached() (int64, error) {
	cursors, err := p.cursors(Records)
	reached := int64(math.MaxInt64)
	for _, seq := range cursors {
		reached = min(reached, seq)
	}
	return reached, err
}

// countUndelivered counts the records that ended before due, and that stay only for a sink.
func (p *pruner) countUndelivered(due record.Time) error {
	reached, err := p.reached()
	if err != nil {
		return err
	}
	expired, args := schema.SQLite.Expired(due)
	args = append(args, reached)
	held := " r WHERE " + expired + " AND NOT (+" + delivered + ")"
	return p.w.get("SELECT "+forEachTable("(SELECT COUNT(*) FROM {table}"+held+")", "+"),
		slices.Repeat(args, len(schema.RecordTables())), &p.Undelivered)
}

func (p *pruner) deleteSome(before record.Time, rows int64) (more bool, err error) {
	reached, err := p.reached()
	if err != nil {
		return false, err
	}
	expired, args := schema.SQLite.Expired(before)
	for _, t := range []struct {
		table      string
		dependents []string
		count      *int64
	}{
		{"tasks", []string{"histories WHERE task_id"}, &p.Pruned.Tasks},
		{"steps", []string{"summed_steps WHERE id"}, &p.Pruned.Steps},
		{"ranks", []string{"histories WHERE task_id"}, new(int64)},
		{"programs", nil, new(int64)},
	} {
		var ids []string
		// The plus sign stops SQLite from using the index on seq, so that it uses the one on ended_at.
		statement := "SELECT id FROM " + t.table + " r WHERE " + expired + " AND +" + delivered + " LIMIT ?"
		err := p.w.each(statement, append(args, reached, rows), func(rows *sql.Rows) error {
			ids = append(ids, "")
			return rows.Scan(&ids[len(ids)-1])
		})
		for _, id := range ids {
			for _, from := range append(t.dependents, t.table+" WHERE id") {
				if err == nil {
					err = p.w.exec("DELETE FROM "+from+"=?", id)
				}
			}
		}
		if err != nil {
			return false, err
		}
		*t.count += int64(len(ids))
		more = more || len(ids) > 0
	}
	return more, nil
}

// shrink deletes some of the oldest records if the store is too large. It moves due up to the
// end of the records that it wants gone, which is past all of them if too few have been delivered.
func (p *pruner) shrink(limit int64, due *record.Time) (more bool, err error) {
	var used int64
	err = p.w.get(`SELECT (page_count-freelist_count)*page_size
		- COALESCE((SELECT MAX(seq) FROM polls)-(SELECT MIN(seq) FROM polls),0)*3/2
		FROM pragma_page_count, pragma_freelist_count, pragma_page_size`, nil, &used)
	if err != nil || used <= limit {
		return false, err
	}
	reached, err := p.reached()
	if err != nil {
		return false, err
	}
	// No task takes more than 16 KiB with its history, so this deletes no more than it must.
	rows := min((used-limit)>>14+1, pruneRows)
	last := int64(math.MaxInt64 - 1)
	err = p.w.get("SELECT ended_at FROM tasks r WHERE ended_at NOT NULL AND +"+delivered+
		" ORDER BY ended_at LIMIT 1 OFFSET ?", []any{reached, rows - 1}, &last)
	if err != nil {
		return false, err
	}
	before := record.AtUnixMilli(record.Known(last + 1))
	*due = due.Max(before)
	return p.deleteSome(before, rows)
}

// deleteOrphans deletes histories that have no task: the task was pruned while its last polls waited for a
// sink, or it died with its collector. A task may still be recovered, so they get a month.
func (p *pruner) deleteOrphans(ctx context.Context) error {
	const stride = 5000
	old := time.Now().AddDate(0, -1, 0).UnixMilli()
	var from int64
	return p.repeat(ctx, func() (more bool, err error) {
		var first sql.NullInt64
		err = p.w.get("SELECT MIN(rowid) FROM histories WHERE rowid>=?", []any{from}, &first)
		if err != nil || !first.Valid {
			return false, err
		}
		from = first.Int64 + stride
		return true, p.w.exec(`DELETE FROM histories WHERE rowid>=? AND rowid<? AND at<?
			AND NOT EXISTS (SELECT 1 FROM tasks WHERE id=task_id)
			AND NOT EXISTS (SELECT 1 FROM ranks WHERE id=task_id)`, first.Int64, from, old)
	})
}

func (s *Store) vacuum() (more bool, err error) {
	var before, after int64
	const free = "SELECT freelist_count FROM pragma_freelist_count"
	if err := s.w.get(free, nil, &before); err != nil || before == 0 {
		return false, err
	}
	if err := s.w.exec("PRAGMA incremental_vacuum(1024)"); err != nil {
		return false, err
	}
	err = s.w.get(free, nil, &after)
	return after > 0 && after < before, err
}

package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// salvage is one copy of all that can be read of a former database into the present one.
//
// Each row keeps its position, counted on from the present heads. If those are zero the sinks keep their
// cursors too. Otherwise they are given everything again, which does no harm.
type salvage struct {
	from, to *connection
	base     heads // of the present database, before the copy
	reached  heads // the highest positions in the former one
	losses   []Loss
}

// salvage copies in one transaction. It fails only if the present database does. The caller holds w.lock.
func (w *writer) salvage(ctx context.Context, from *connection) error {
	s := &salvage{from: from, to: w.connection}
	if err := w.transact(ctx, true, s.copyAll); err != nil {
		w.noteDamage(err)
		return err
	}
	w.generation.Add(1)
	for _, loss := range s.losses {
		w.losses.add(loss)
	}
	return nil
}

func (s *salvage) copyAll() error {
	if err := s.to.get(getHeads, nil, &s.base.records, &s.base.polls); err != nil {
		return err
	}
	_ = s.from.get(getHeads, nil, &s.reached.records, &s.reached.polls) // the rows tell nearly the same
	for _, copyPart := range []func() error{
		func() error { return copyRecords(s, schema.Tasks(), upsertTask(), taskIsValid) },
		func() error { return copyRecords(s, schema.Steps(), upsertStep(), stepIsValid) },
		s.copyRanksAndPrograms, s.copySummedSteps, s.copyPolls, s.copyHistories, s.copyFeeds,
	} {
		if err := copyPart(); err != nil {
			return err
		}
	}
	return s.to.exec(setHeads, s.base.records+s.reached.records, s.base.polls+s.reached.polls)
}

func taskIsValid(t *record.Task) bool { return t.ID != "" && t.State.Valid() && t.Origin.Valid() }
func stepIsValid(s *record.Step) bool { return s.ID != "" && s.State.Valid() && s.Origin.Valid() }

// formerVersion tells the version of the former database, which an older release may have written, by its columns.
func (s *salvage) formerVersion() int {
	version, _ := schema.VersionWith(func(table string) (columns []string, err error) {
		_ = s.from.each("SELECT name FROM pragma_table_info(?)", []any{table}, func(rows *sql.Rows) error {
			columns = append(columns, "")
			return rows.Scan(&columns[len(columns)-1])
		})
		return columns, nil
	})
	return version
}

func (s *salvage) copyRanksAndPrograms() error {
	if s.formerVersion() < schema.RanksSince {
		return nil
	}
	err := copyRecords(s, schema.Ranks(), upsertRank(), func(r *record.Rank) bool { return taskIsValid(&r.Task) })
	if err != nil {
		return err
	}
	return copyRecords(s, schema.Programs(), upsertProgram(), func(p *record.Program) bool {
		return p.ID != "" && p.Origin.Valid()
	})
}

func copyRecords[T any](s *salvage, table *schema.Table[T], upsert string, isValid func(*T) bool) error {
	var args []any
	copied := int64(0)
	whole, err := s.eachRow(table.Name(), table.ColumnsOf(s.formerVersion()),
		func(rows *sql.Rows, seq *int64) error {
			row, err := table.Scan(rows, seq)
			if err != nil || !isValid(&row) {
				return errUnreadable
			}
			copied++
			s.reached.records = max(s.reached.records, *seq)
			args = table.AppendValues(append(args[:0], s.base.records+*seq), schema.SQLite, &row)
			return s.to.exec(upsert, args...)
		})
	if !whole {
		s.losses = append(s.losses, Loss{
			Kind: LostRecords, Items: s.countMissing(table.Name(), copied),
			Detail: fmt.Sprintf("some %s in the damaged store could not be read; saved: %d", table.Name(), copied),
		})
	}
	return err
}

// countMissing asks the indexes of a table how many rows it had.
func (s *salvage) countMissing(table string, copied int64) (missing record.Int) {
	for _, index := range []string{table + "_in_order", table + "_by_end", "sqlite_autoindex_" + table + "_1"} {
		var rows int64
		if s.from.get("SELECT COUNT(*) FROM "+table+" INDEXED BY "+index, nil, &rows) == nil && rows >= copied {
			missing = missing.Max(record.Known(rows - copied))
		}
	}
	return missing
}

// copySummedSteps ignores damage. A summed step that is not marked counts as measured, and so stays as it is.
func (s *salvage) copySummedSteps() (err error) {
	_ = s.from.each("SELECT id FROM summed_steps", nil, func(rows *sql.Rows) error {
		var id string
		if rows.Scan(&id) == nil {
			err = s.to.exec("INSERT INTO summed_steps VALUES (?) ON CONFLICT DO NOTHING", id)
		}
		return err
	})
	return err
}

func (s *salvage) copyPolls() error {
	whole, err := s.eachRow("polls", "step, at, samples, data", func(rows *sql.Rows, seq *int64) error {
		var step, at, samples int64
		var data []byte
		if rows.Scan(seq, &step, &at, &samples, &data) != nil || len(data) == 0 {
			return errUnreadable
		}
		s.reached.polls = max(s.reached.polls, *seq)
		return s.to.exec(insertPoll, s.base.polls+*seq, step, at, samples, data)
	})
	if !whole {
		s.losses = append(s.losses, Loss{Kind: LostSamples, Detail: "some polls in the damaged store could not be read"})
	}
	return err
}

func (s *salvage) copyHistories() error {
	whole, err := s.eachRow("histories", "task_id, at, data", func(rows *sql.Rows, rowID *int64) error {
		var id string
		var at int64
		var data []byte
		if rows.Scan(rowID, &id, &at, &data) != nil || len(data) == 0 {
			return errUnreadable
		}
		return s.to.exec("INSERT INTO histories VALUES (?,?,?) ON CONFLICT DO NOTHING", id, at, data)
	})
	if !whole {
		s.losses = append(s.losses,
			Loss{Kind: LostSamples, Detail: "some histories in the damaged store could not be read"})
	}
	return err
}

// copyFeeds copies the cursors, but only if what the servers refused can be read too. Else that would be pruned.
func (s *salvage) copyFeeds() error {
	if s.base != (heads{}) {
		return nil
	}
	whole, err := s.eachRow("set_aside", "feed, id, seq, reason", func(rows *sql.Rows, rowID *int64) error {
		var feed, id, reason string
		var seq int64
		if rows.Scan(rowID, &feed, &id, &seq, &reason) != nil {
			return errUnreadable
		}
		return s.to.exec(putSetAside, feed, id, seq, reason)
	})
	if !whole || err != nil {
		return err
	}
	_, err = s.eachRow("feeds", "name, seq, set_aside, dropped, memo", func(rows *sql.Rows, rowID *int64) error {
		var name string
		var seq, setAside, dropped int64
		var memo []byte
		if rows.Scan(rowID, &name, &seq, &setAside, &dropped, &memo) != nil {
			return errUnreadable
		}
		head := s.reached.records
		if isFeedOf(name, Polls) {
			head = s.reached.polls
		}
		return s.to.exec("REPLACE INTO feeds (name, seq, set_aside, dropped, memo) VALUES (?,?,?,?,?)",
			name, min(seq, head), setAside, dropped, memo)
	})
	return err
}

// errUnreadable is what a visitor of [salvage.eachRow] says of a row that makes no sense.
var errUnreadable = errors.New("the row is unreadable")

// maxRowID is past any position that a store can reach.
const maxRowID = math.MaxInt64 / 4

// eachRow visits the rows of a former table that can be read, and reports whether those were all. The
// visitor scans the row's id, and then the given columns. Its errors but errUnreadable end the visit.
func (s *salvage) eachRow(table, columns string, visit func(*sql.Rows, *int64) error) (whole bool, err error) {
	statement := "SELECT rowid," + columns + " FROM " + table + " WHERE rowid>=? ORDER BY rowid"
	whole = true
	for next := int64(0); next < maxRowID; next = s.pastDamage(table, next) {
		damage := s.from.each(statement, []any{next}, func(rows *sql.Rows) error {
			var id int64
			err = visit(rows, &id)
			if errors.Is(err, errUnreadable) {
				whole, err = false, nil
			}
			if id < next || id >= maxRowID {
				return errUnreadable
			}
			next = id + 1
			return err
		})
		if damage == nil || err != nil {
			return whole, err
		}
		whole = false
	}
	return false, nil
}

// pastDamage returns the row id from which a table can be read again, given one at which it cannot.
func (s *salvage) pastDamage(table string, from int64) int64 {
	seek := func(least int64) (found int64, ok bool) {
		found = maxRowID
		err := s.from.get("SELECT rowid FROM "+table+" WHERE rowid>=? ORDER BY rowid LIMIT 1", []any{least}, &found)
		return found, err == nil && found >= least
	}
	if found, ok := seek(from); ok { // the page is sound, and the content of this row is not
		return min(found, maxRowID) + 1
	}
	// The steps grow slowly, so as not to leap over a few sound pages that lie between damaged ones.
	bad := from
	for good := from + 1; good < maxRowID; good += 1 + (good-from)/16 {
		if _, ok := seek(good); !ok {
			bad = good
			continue
		}
		for bad+1 < good {
			middle := bad + (good-bad)/2
			if _, ok := seek(middle); ok {
				good = middle
			} else {
				bad = middle
			}
		}
		return good
	}
	return maxRowID
}

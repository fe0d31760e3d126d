package store

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// Batch is what one commit stores.
type Batch struct {
	Tasks []record.Task
	Steps []record.Step
	Polls []record.Poll

	Ranks    []record.Rank // those that were found inside tasks
	Programs []record.Program
}

// Records returns the number of records in the batch, of all kinds.
func (b *Batch) Records() int { return len(b.Tasks) + len(b.Steps) + len(b.Ranks) + len(b.Programs) }

// Receipt proves that final records are on disk. Only [Store.Commit] makes one that covers anything.
type Receipt struct{ ids []string }

// Covers reports whether the final record with this id is on disk.
func (r Receipt) Covers(id string) bool {
	_, found := slices.BinarySearch(r.ids, id)
	return found
}

// heads are the newest positions in the two kinds of feed. A position counts the changes of records, or
// the bytes of polls, that the store has ever taken.
type heads struct{ records, polls int64 }

const (
	getHeads = "SELECT records, polls FROM heads"
	setHeads = "UPDATE heads SET records=?, polls=?"
)

// Commit stores a batch, all or nothing, and survives a power cut if the batch holds a final record.
// A record replaces the one with its id, except that a final one is never replaced by a RUNNING or a
// poorer one. Commit waits for a busy store until ctx ends, and keeps no reference to the batch.
func (s *Store) Commit(ctx context.Context, batch Batch) (Receipt, error) {
	if batch.Records()+len(batch.Polls) == 0 {
		return Receipt{}, nil
	}
	var final []string
	lacksID := false
	note := func(id string, state record.State) {
		lacksID = lacksID || id == ""
		if state.Final() {
			final = append(final, id)
		}
	}
	for i := range batch.Tasks {
		note(batch.Tasks[i].ID, batch.Tasks[i].State)
	}
	for i := range batch.Steps {
		note(batch.Steps[i].ID, batch.Steps[i].State)
	}
	for i := range batch.Ranks {
		note(batch.Ranks[i].ID, batch.Ranks[i].State)
	}
	for i := range batch.Programs {
		note(batch.Programs[i].ID, record.Completed)
	}
	if lacksID {
		return Receipt{}, errors.New("a record has no id")
	}
	var foldAtMS int64
	change := func() error {
		var head heads
		if err := s.w.get(getHeads, nil, &head.records, &head.polls); err != nil {
			return err
		}
		// What is inside a task comes before it, so that a sink that has a final task has all of that too.
		if err := upsert(s.w, schema.Ranks, upsertRank, batch.Ranks, &head.records); err != nil {
			return err
		}
		if err := upsert(s.w, schema.Programs, upsertProgram, batch.Programs, &head.records); err != nil {
			return err
		}
		if err := upsert(s.w, schema.Tasks, upsertTask, batch.Tasks, &head.records); err != nil {
			return err
		}
		if err := upsert(s.w, schema.Steps, upsertStep, batch.Steps, &head.records); err != nil {
			return err
		}
		var err error
		if foldAtMS, err = s.logPolls(batch.Polls, &head.polls); err != nil {
			return err
		}
		return s.w.exec(setHeads, head.records, head.polls)
	}
	err := s.w.write(ctx, len(final) > 0, change)
	if isDamage(err) || errors.Is(err, errReplaced) { // the next write goes to a sound file
		err = s.w.write(ctx, len(final) > 0, change)
	}
	if err != nil {
		return Receipt{}, err
	}
	s.changed.Announce()
	if foldAtMS != 0 {
		s.foldSoon(ctx, foldAtMS)
	}
	s.losses.save()
	slices.Sort(final)
	return Receipt{final}, nil
}

var (
	upsertTask    = sync.OnceValue(func() string { return schema.Tasks().Upsert(schema.SQLite, 1) })
	upsertRank    = sync.OnceValue(func() string { return schema.Ranks().Upsert(schema.SQLite, 1) })
	upsertProgram = sync.OnceValue(func() string { return schema.Programs().Upsert(schema.SQLite, 1) })
	upsertStep    = sync.OnceValue(func() string { return schema.Steps().Upsert(schema.SQLite, 1) })
)

// upsert gives each row that changes the next position in the feed.
func upsert[T any](w *writer, newTable func() *schema.Table[T], text func() string, rows []T, seq *int64) error {
	if len(rows) == 0 {
		return nil
	}
	table := newTable()
	var args []any
	for i := range rows {
		args = table.AppendValues(append(args[:0], *seq+1), schema.SQLite, &rows[i])
		changed, err := w.count(text(), args...)
		if err != nil {
			return err
		}
		*seq += changed
	}
	return nil
}

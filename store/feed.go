package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/internal/base/filelock"
	"github.com/acctd/acctd/internal/base/statedir"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store/internal/blob"
)

// Kind is what a feed carries.
type Kind string

// The kinds of feed.
const (
	Records Kind = "records" // each record again whenever it has changed
	Polls   Kind = "polls"   // every poll, in the order of commits
)

// Position is a place in a feed. Later places are greater.
type Position int64

// Feed is one sink's durable cursor. What it has not passed is neither pruned nor, within the
// backlog limit, thinned. Status may be called at any time; the other methods serve one goroutine.
type Feed struct {
	ahead   *readAhead // nil unless ReadAhead has prepared the next changes
	store   *Store
	kind    Kind
	name    string
	lock    *os.File
	touched atomic.Int64 // Unix seconds
	// due says, by task id and in Unix milliseconds, when the history of a running task is next sent.
	due map[string]int64
	// dueOnceDelivered holds the same for the histories that Next last returned. Advance moves it to due.
	dueOnceDelivered map[string]int64
	// generation is the writer's as of the last Next. Its positions mean nothing in a later file.
	generation int64
	// unsaved is an advance that did not fit on the disk. Delivery goes on from it, so that a full disk
	// strands no backlog.
	unsaved atomic.Pointer[advance]
}

// Feed registers a sink, which starts with all that the store holds, and returns its feed. It never
// waits. A sink that nobody registers or reads for eight days no longer holds anything back.
func (s *Store) Feed(sink string, kind Kind) (*Feed, error) {
	if kind != Records && kind != Polls {
		return nil, fmt.Errorf("%q is not a kind of feed", kind)
	}
	f := &Feed{store: s, kind: kind, name: feedName(sink, kind), due: map[string]int64{}}
	f.generation = s.w.generation.Load()
	s.feeds.add(f.name)
	return f, f.register()
}

func (f *Feed) path() string { return filepath.Join(f.store.dir, feedsDir, f.name) }

func (f *Feed) register() error {
	now := time.Now()
	if now.Unix()-f.touched.Load() < 3600 {
		return nil
	}
	err := touch(f.path())
	if err == nil {
		f.touched.Store(now.Unix())
	}
	if statedir.IsFull(err) { // see ownFeeds
		return nil
	}
	return explain(f.store.w.path, err)
}

// TryLock claims the feed for this Feed, and reports false if another has it, in any process. Hold
// it from Next to Advance. It ends with Unlock or with the process.
func (f *Feed) TryLock() (bool, error) {
	if err := f.register(); err != nil || f.lock != nil {
		return f.lock != nil, err
	}
	lock, err := lockFile(f.path())
	if errors.Is(err, fs.ErrNotExist) && touch(f.path()) == nil { // the directory had been deleted
		lock, err = lockFile(f.path())
	}
	if errors.Is(err, filelock.ErrTaken) {
		return false, nil
	}
	f.lock = lock
	return err == nil, explain(f.store.w.path, err)
}

// Unlock gives up the claim, if there is one.
func (f *Feed) Unlock() {
	if f.lock != nil {
		_ = filelock.Close(f.lock)
		f.lock = nil
	}
}

// Changes is a stretch of a feed.
type Changes struct {
	Batch
	Histories     []record.History // of the finished tasks in the batch, and now and then of a running one
	RankHistories []record.History // likewise of its found ranks
	Memo          []byte           // as last given to Advance
	// From is the cursor, and To the position to advance it to. They are equal if nothing waits.
	From, To Position
}

// Next returns what follows the cursor, and does not move it. The limit counts records, or samples;
// one poll may exceed it. No id comes twice among the records.
func (f *Feed) Next(ctx context.Context, limit int) (Changes, error) {
	if err := f.register(); err != nil {
		return Changes{}, err
	}
	f.generation = f.store.w.generation.Load()
	var c Changes
	err := f.readRow(ctx, ", f.memo", &c.From, &c.To, &c.Memo)
	if unsaved := f.unsavedPast(c.From); unsaved != nil {
		c.From, c.Memo = unsaved.to, unsaved.memo
	}
	ahead := f.ahead
	f.ahead = nil
	switch {
	case err != nil, c.From == c.To:
	case ahead != nil && ahead.From == c.From && ahead.generation == f.generation && ahead.limit <= limit:
		ahead.Memo, f.dueOnceDelivered = c.Memo, ahead.due
		return ahead.Changes, nil
	default:
		err = f.read(ctx, limit, &c)
	}
	return c, err
}

// read fills c with the changes from c.From, up to c.To at most.
func (f *Feed) read(ctx context.Context, limit int, c *Changes) error {
	if f.kind == Polls {
		return f.nextPolls(ctx, max(limit, 1), c)
	}
	return f.nextRecords(ctx, max(limit, 1), c)
}

// readAhead is what Next may return once the cursor has reached it.
type readAhead struct {
	Changes
	generation int64
	limit      int
	due        map[string]int64 // its dueOnceDelivered
}

// ReadAhead prepares the next call of Next, for a cursor that will have moved to from. It is for the time in which a
// server takes the changes before that. Call it for a backlog only, and never beside another method of the feed.
func (f *Feed) ReadAhead(ctx context.Context, from, head Position, limit int) {
	ahead := &readAhead{Changes{From: from, To: head}, f.generation, limit, nil}
	current := f.dueOnceDelivered
	if f.read(ctx, limit, &ahead.Changes) == nil { // else Next meets the same error
		f.ahead = ahead
	}
	ahead.due, f.dueOnceDelivered = f.dueOnceDelivered, current
}

// readRow reads the cursor, the head, and any further columns of the feed's row f.
func (f *Feed) readRow(ctx context.Context, columns string, targets ...any) error {
	statement := "SELECT COALESCE(f.seq,0), h." + string(f.kind) + columns +
		" FROM heads h LEFT JOIN feeds f ON f.name=?"
	return f.store.db.get(ctx, statement, []any{f.name}, targets...)
}

func (f *Feed) nextPolls(ctx context.Context, limit int, c *Changes) error {
	head := c.To
	const statement = "SELECT seq, samples, data FROM polls WHERE seq>? AND seq<=? ORDER BY seq"
	return f.store.db.query(ctx, statement, []any{c.From, head}, func(rows *sql.Rows) error {
		c.Polls, c.To = nil, head
		var last Position
		total := 0
		return eachRow(rows, func(rows *sql.Rows) error {
			var seq Position
			var samples int
			var data sql.RawBytes
			if err := rows.Scan(&seq, &samples, &data); err != nil {
				return fmt.Errorf("%w: %w", errBadRow, err)
			}
			total += samples
			if total > limit && last != 0 {
				c.To = last
				return errEnough
			}
			last = seq
			// An unreadable poll must not hold up all that follow it. The fold counts it, and sets it aside.
			var poll record.Poll
			if blob.ReadPoll(&poll, data) == nil {
				c.Polls = append(c.Polls, poll)
			}
			return nil
		})
	})
}

// FeedStatus is how a feed stands.
type FeedStatus struct {
	Cursor, Head Position
	Backlog      int64     // records or samples that wait
	SetAside     int64     // those that the server refused
	Dropped      int64     // samples that the backlog limit cost
	LastRejected Rejection // zero if there has been none
}

// Positions returns the cursor and the newest position, at less cost than Status.
func (f *Feed) Positions(ctx context.Context) (cursor, head Position, err error) {
	err = f.readRow(ctx, "", &cursor, &head)
	if unsaved := f.unsavedPast(cursor); unsaved != nil {
		cursor = unsaved.to
	}
	return cursor, head, err
}

// Status counts the backlog. It needs no lock.
func (f *Feed) Status(ctx context.Context) (FeedStatus, error) {
	cursor := "COALESCE(f.seq,0)"
	if unsaved := f.unsavedPast(0); unsaved != nil {
		cursor = fmt.Sprintf("MAX(%s,%d)", cursor, unsaved.to)
	}
	backlog := forEachTable("(SELECT COUNT(*) FROM {table} WHERE seq>"+cursor+")", "+")
	if f.kind == Polls {
		backlog = "(SELECT COALESCE(SUM(samples),0) FROM polls WHERE seq>" + cursor + ")"
	}
	var s FeedStatus
	err := f.readRow(ctx, ", "+cursor+", "+backlog+", COALESCE(f.set_aside,0), COALESCE(f.dropped,0)",
		new(Position), &s.Head, &s.Cursor, &s.Backlog, &s.SetAside, &s.Dropped)
	if err == nil && s.SetAside > 0 {
		err = f.store.db.get(ctx, "SELECT id, reason FROM set_aside WHERE feed=? ORDER BY rowid DESC LIMIT 1",
			[]any{f.name}, &s.LastRejected.ID, &s.LastRejected.Reason)
	}
	return s, err
}

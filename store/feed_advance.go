package store

import (
	"context"
	"maps"

	"github.com/acctd/acctd/internal/base/statedir"
)

// Rejection is an item that a server refused for good.
type Rejection struct {
	ID     string // of the record, or of the sample's task
	Reason string
}

// keptRejections bounds the reasons that are kept for samples. Those for records are all kept,
// since they save the records from pruning.
const keptRejections = 100

const putSetAside = "REPLACE INTO set_aside VALUES (?,?,?,?)"

// advance is a position that a sink has reached, with its memo.
type advance struct {
	generation int64
	to         Position
	memo       []byte
}

// unsavedPast returns the advance that is only in memory, if there is one and it is past the stored cursor.
func (f *Feed) unsavedPast(cursor Position) *advance {
	unsaved := f.unsaved.Load()
	if unsaved == nil || unsaved.to <= cursor || unsaved.generation != f.store.w.generation.Load() {
		return nil
	}
	return unsaved
}

// Advance moves the cursor, never backwards, and with it stores what the sink set aside and its memo:
// bytes that the store does not read, and hands back with the next changes. A power cut, a full disk or
// a repair may undo all this, so that the sink is given the same again.
func (f *Feed) Advance(ctx context.Context, to Position, memo []byte, setAside []Rejection) error {
	w := f.store.w
	maps.Copy(f.due, f.dueOnceDelivered)
	err := w.write(ctx, false, func() error {
		if f.generation != w.generation.Load() {
			return nil
		}
		if err := w.exec(addFeed, f.name); err != nil {
			return err
		}
		for _, r := range setAside {
			if err := w.exec(putSetAside, f.name, r.ID, int64(to), r.Reason); err != nil {
				return err
			}
		}
		if f.kind == Polls && len(setAside) > 0 {
			err := w.exec(`DELETE FROM set_aside WHERE rowid IN
				(SELECT rowid FROM set_aside WHERE feed=? ORDER BY rowid DESC LIMIT -1 OFFSET ?)`,
				f.name, keptRejections)
			if err != nil {
				return err
			}
		}
		return w.exec("UPDATE feeds SET seq=MAX(seq,?), memo=?, set_aside=set_aside+? WHERE name=?",
			int64(to), memo, len(setAside), f.name)
	})
	// What was set aside must be noted before the cursor passes it, or it could be pruned.
	if statedir.IsFull(err) && len(setAside) == 0 {
		f.unsaved.Store(&advance{generation: f.generation, to: to, memo: memo})
		return nil
	}
	return err
}

// Rewind has the sink given all that the store holds, as if it were new. Hold the lock for it.
func (f *Feed) Rewind(ctx context.Context) error {
	w := f.store.w
	return w.write(ctx, true, func() error {
		w.afterCommit(func() {
			f.unsaved.Store(nil)
			clear(f.due)
		})
		if err := w.exec("DELETE FROM set_aside WHERE feed=?", f.name); err != nil {
			return err
		}
		return w.exec("UPDATE feeds SET seq=0, memo=NULL WHERE name=?", f.name)
	})
}

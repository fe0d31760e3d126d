package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/acctd/acctd/internal/base/statedir"
	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/notes"
	"github.com/acctd/acctd/store"
)

// openWait is how long the daemon's start waits for the store. Saving the rows of a large damaged one
// takes far longer, and ranks would start unmeasured meanwhile.
const openWait = time.Second

// state is what the daemon holds of its state directory. The gatherer looks after the journals.
type state struct {
	records *store.Store
	lock    storeLock
	notes   *notes.Dir
	opening chan error // gets the result of the first try to open the store, and is then closed
}

// openState succeeds also if the directory is full or the store is damaged.
func openState(ctx context.Context, c *config.Config, log *slog.Logger) (*state, error) {
	records, err := store.New(c.StateDir, c.Node)
	if err != nil {
		return nil, err
	}
	records.LogLosses(log)
	s := &state{records: records, lock: storeLock{dir: records.Dir()}, opening: make(chan error, 1)}
	go func() {
		defer close(s.opening)
		s.opening <- records.Repair(ctx)
	}()
	select {
	case err = <-s.opening:
	case <-time.After(openWait):
	}
	if statedir.IsFull(err) {
		log.Warn("cannot store records yet; tasks are measured all the same", "error", err)
		err = nil
	}
	if err == nil {
		if err = s.lock.take(ctx); err != nil {
			err = fmt.Errorf("the state directory %s: %w", c.StateDir, err)
		}
	}
	if err != nil {
		s.close()
		return nil, err
	}
	s.notes, err = notes.OpenWatched(records.Dir(), func(path string) {
		records.CountLoss(store.Loss{Kind: store.LostExitNotes, Detail: path + " was deleted, so the tasks " +
			"that ran then have no exit status if they end while the daemon is down"})
		records.SaveLosses() // once the directory is made again, a successor could not tell
	})
	if err != nil {
		log.Warn("exits that occur while the daemon is down may be unknown", "error", err)
	}
	return s, nil
}

// keep brings back the lock and the notes if they are deleted, until ctx ends.
func (s *state) keep(ctx context.Context) {
	ticks := time.Tick(statedir.CheckInterval)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			_ = s.lock.take(ctx)
			_ = s.notes.Restore()
		}
	}
}

func (s *state) close() {
	<-s.opening
	s.notes.Close()
	_ = s.records.Close()
	s.lock.release()
}

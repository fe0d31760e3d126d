package sinks

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/acctd/acctd/internal/base/broadcast"
	"github.com/acctd/acctd/store"
)

// progress is the part of a worker's state that Flush, Settle and Status read.
type progress struct {
	cursor       store.Position
	caughtUpAt   time.Time // an instant at which nothing waited; zero since a rewind
	audits       int       // how often the server was asked whether it has lost records
	lacking      bool      // it has, and has not been given them again
	delivered    time.Time // the last write that succeeded
	writingSince time.Time // zero between writes
	failingSince time.Time // zero unless err is set
	failures     int       // since the worker began
	err          error     // of the last pass that was not locked out
	lockedOut    bool      // the last pass found another process delivering
	setAside     int64     // by this process
}

// sharedProgress guards a progress, and wakes those who wait for it to change.
type sharedProgress struct {
	mu      sync.Mutex
	current progress
	changed broadcast.Change
}

func (s *sharedProgress) get() progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *sharedProgress) update(change func(*progress)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.current)
	s.changed.Announce()
}

// endPass records how a pass ended.
func (s *sharedProgress) endPass(result passResult, err error) {
	s.update(func(p *progress) {
		p.lockedOut = result == lockedOut && err == nil
		if p.lockedOut {
			return // the server was not tried, so what is known of it still holds
		}
		p.err = err
		if err == nil {
			p.failingSince = time.Time{}
			return
		}
		p.failures++
		if p.failingSince.IsZero() {
			p.failingSince = time.Now()
		}
	})
}

// maxSilence is how long a write may go unanswered before Settle gives up on it.
const maxSilence = time.Second

// flush returns nil once all that the store holds at the call has arrived. Otherwise its error counts
// what has not. Unless throughFailures is set, it gives up when a write fails or goes unanswered.
func (w *worker) flush(ctx context.Context, throughFailures bool) error {
	// Counting is quick and needs no lock, so it is done even if ctx has ended.
	counting, cancel := withGrace(ctx)
	defer cancel()

	_, head, err := w.feed.Positions(counting)
	if err != nil {
		return err
	}
	cause := w.awaitCursor(ctx, head, throughFailures)
	status, err := w.feed.Status(counting)
	now := w.progress.get()
	switch {
	case cause != nil && err != nil:
		return fmt.Errorf("%s still wait: %w", w.policy.unit, cause)
	case now.lacking:
		return errors.New("the server has lost records again, and will be given them after a pause")
	case cause != nil && status.Cursor < head:
		return fmt.Errorf("%s still to deliver: %w", w.count(status.Backlog), cause)
	case now.setAside > 0:
		return fmt.Errorf("%s set aside: %s", w.count(now.setAside), status.LastRejected.Reason)
	}
	return nil
}

// count writes a number with its unit, such as "1 record" or "2 samples".
func (w *worker) count(n int64) string {
	if n == 1 {
		return "1 " + w.policy.unit[:len(w.policy.unit)-1]
	}
	return fmt.Sprintf("%d %s", n, w.policy.unit)
}

// awaitCursor returns nil when the cursor has reached head, or else why it has not.
func (w *worker) awaitCursor(ctx context.Context, head store.Position, throughFailures bool) error {
	w.waiters.Add(1)
	defer w.waiters.Add(-1)
	called := time.Now()
	first := w.progress.get()
	mustAudit := throughFailures && w.auditor != nil
	if mustAudit {
		w.audits.wanted.Store(true)
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
	for {
		changed := w.progress.changed.Next()
		now := w.progress.get()
		// A repair of the store can give it lower positions, and the cursor then never reaches head.
		arrived := now.cursor >= head || now.caughtUpAt.After(called)
		if arrived && !now.lacking && (!mustAudit || now.audits > first.audits) {
			return nil
		}
		if !throughFailures && now.failures > first.failures && now.err != nil {
			return now.err
		}
		var silent <-chan time.Time
		if !throughFailures && !now.writingSince.IsZero() {
			silent = time.After(maxSilence - time.Since(now.writingSince))
		}
		select {
		case <-changed:
			continue
		case <-silent:
		case <-ctx.Done():
		}
		return now.reason()
	}
}

// reason says why delivery has not come further.
func (p progress) reason() error {
	switch {
	case p.err != nil:
		return p.err
	case !p.writingSince.IsZero() && time.Since(p.writingSince) >= maxSilence:
		return errors.New("the server has not answered")
	case !p.writingSince.IsZero(): // A healthy InfluxDB 3 takes up to a second to confirm a write.
		return errors.New("time ran out before the server confirmed the last write, which it may have stored")
	case p.lockedOut:
		return errors.New("another acctd process is delivering")
	}
	return errors.New("time ran out")
}

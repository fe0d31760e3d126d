package sinks

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/acctd/acctd/store"
)

// progress is what a courier lets other goroutines see.
type progress struct {
	cursor       store.Position
	delivered    time.Time // the last write that succeeded
	writingSince time.Time // zero between writes
	failingSince time.Time
	failures     int // in all
	err          error
	lockedOut    bool
	setAside     int64 // by this process
}

// board holds a progress and announces its changes.
type board struct {
	mu      sync.Mutex
	now     progress
	changed chan struct{}
}

// get returns the progress, and a channel that is closed when it changes.
func (b *board) get() (progress, <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.now, b.changed
}

func (b *board) update(change func(*progress)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.now)
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

func (b *board) reach(cursor store.Position) { b.update(func(p *progress) { p.cursor = cursor }) }

// passed notes how a pass ended.
func (b *board) passed(outcome outcome, err error) {
	b.update(func(p *progress) {
		if p.lockedOut = outcome == lockedOut && err == nil; p.lockedOut {
			return // this says nothing of the server
		}
		if p.err = err; err == nil {
			p.failingSince = time.Time{}
			return
		}
		if p.failures++; p.failingSince.IsZero() {
			p.failingSince = time.Now()
		}
	})
}

// silence is how long a write may go unanswered before an impatient waiter gives up on it.
const silence = time.Second

// wait returns nil once all that the store holds now has arrived.
func (c *courier) wait(ctx context.Context, patient bool) error {
	// Counting is quick and needs no lock, so it is done even if ctx has ended.
	counting, cancel := outlast(ctx)
	defer cancel()

	_, head, err := c.feed.Positions(counting)
	if err != nil {
		return err
	}
	why := c.await(ctx, head, patient)
	status, err := c.feed.Status(counting)
	now, _ := c.progress.get()
	switch {
	case why != nil && err != nil:
		return fmt.Errorf("%s still wait: %w", c.pace.unit, why)
	case why != nil && status.Cursor < head:
		return fmt.Errorf("%s still to deliver: %w", c.count(status.Backlog), why)
	case now.setAside > 0:
		return fmt.Errorf("%s set aside: %s", c.count(now.setAside), status.LastRejected.Reason)
	}
	return nil
}

func (c *courier) count(n int64) string {
	if n == 1 {
		return "1 " + c.pace.unit[:len(c.pace.unit)-1]
	}
	return fmt.Sprintf("%d %s", n, c.pace.unit)
}

// await returns nil when the cursor has reached head, or else why it has not.
func (c *courier) await(ctx context.Context, head store.Position, patient bool) error {
	c.waiters.Add(1)
	defer c.waiters.Add(-1)
	first, _ := c.progress.get()
	select {
	case c.kick <- struct{}{}:
	default:
	}
	for {
		now, changed := c.progress.get()
		if now.cursor >= head {
			return nil
		}
		if !patient && now.failures > first.failures && now.err != nil {
			return now.err
		}
		var silent <-chan time.Time
		if !patient && !now.writingSince.IsZero() {
			silent = time.After(silence - time.Since(now.writingSince))
		}
		select {
		case <-changed:
			continue
		case <-silent:
		case <-ctx.Done():
		}
		return now.excuse()
	}
}

func (p progress) excuse() error {
	switch {
	case p.err != nil:
		return p.err
	case !p.writingSince.IsZero() && time.Since(p.delivered) > silence:
		return errors.New("the server has not answered")
	case p.lockedOut:
		return errors.New("another acctd process is delivering")
	}
	return errors.New("time ran out")
}

package sinks

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/store"
)

// pace is what differs between delivering records and delivering samples.
type pace struct {
	kind     store.Kind
	unit     string
	maxBatch int
	gather   time.Duration // between passes, so that a burst of commits makes one write
	rest     time.Duration // without a write, before the connections are closed
}

func paceOf(content Content) pace {
	if content == Records {
		return pace{store.Records, "records", 1024, time.Second, 2 * time.Second}
	}
	return pace{store.Polls, "samples", 4096, 50 * time.Millisecond, time.Minute}
}

const (
	lookAround  = 5 * time.Second        // for what other processes committed and left behind
	lockRetry   = 250 * time.Millisecond // while another process delivers
	hurriedLock = 20 * time.Millisecond
)

// courier carries one feed to one sink.
type courier struct {
	Target
	pace     pace
	store    *store.Store
	feed     *store.Feed
	progress board
	waiters  atomic.Int32  // in Flush or Settle
	kick     chan struct{} // ends a pause

	// These belong to the goroutine in run.
	trouble  trouble
	limit    int      // for the next batch; it shrinks if the server cannot take one in time
	samples  []Sample // reused between batches
	lastUsed time.Time
}

func newCourier(from *store.Store, target Target, log *slog.Logger) (*courier, error) {
	pace := paceOf(target.Takes())
	feed, err := from.Feed(target.Name, pace.kind)
	return &courier{
		Target: target, pace: pace, store: from, feed: feed, kick: make(chan struct{}, 1),
		trouble: trouble{log: log}, limit: pace.maxBatch / 4,
	}, err
}

// outcome is how a pass ended, if without an error.
type outcome int

const (
	caughtUp outcome = iota
	more
	lockedOut
)

func (c *courier) run(ctx context.Context) {
	defer c.Rest()
	for ctx.Err() == nil {
		changed := c.store.Changed()
		outcome, err := c.pass(ctx)
		if err != nil && ctx.Err() != nil {
			return
		}
		c.progress.passed(outcome, err)
		hurried := c.waiters.Load() > 0
		if err != nil {
			c.rest()
			c.pause(ctx, c.trouble.failed(err, hurried), nil)
			continue
		}
		if outcome != lockedOut {
			c.trouble.succeeded()
		}
		switch {
		case outcome == more:
		case outcome == lockedOut && hurried:
			c.pause(ctx, hurriedLock, nil)
		case outcome == lockedOut:
			c.rest()
			c.pause(ctx, lockRetry, nil)
		default:
			c.idle(ctx, changed)
		}
	}
}

// idle waits for the next commit, and closes the connections if that takes long.
func (c *courier) idle(ctx context.Context, changed <-chan struct{}) {
	since, longest := time.Now(), lookAround
	if left := c.pace.rest - time.Since(c.lastUsed); left > 0 {
		longest = min(longest, left)
	} else {
		c.rest()
	}
	if c.pause(ctx, longest, changed) {
		c.pause(ctx, c.pace.gather-time.Since(since), nil)
	}
}

func (c *courier) rest() {
	if !c.lastUsed.IsZero() {
		c.Rest()
		c.lastUsed, c.samples = time.Time{}, nil
	}
}

// pause waits for at most the given span, and reports whether it was changed that ended it.
func (c *courier) pause(ctx context.Context, span time.Duration, changed <-chan struct{}) bool {
	select {
	case <-changed:
		return true
	case <-time.After(span):
	case <-c.kick:
	case <-ctx.Done():
	}
	return false
}

// pass delivers one batch. It holds the sink's lock for no longer, so a process that backs off,
// or is suspended between batches, keeps no other from delivering.
func (c *courier) pass(ctx context.Context) (outcome, error) {
	cursor, head, err := c.feed.Positions(ctx)
	if err != nil {
		return caughtUp, err
	}
	if c.progress.reach(cursor); cursor >= head {
		return caughtUp, nil
	}
	if locked, err := c.feed.TryLock(); !locked {
		return lockedOut, err
	}
	defer c.feed.Unlock()
	changes, err := c.feed.Next(ctx, c.limit)
	if err != nil {
		return caughtUp, err
	}
	batch, memo := c.pack(&changes)
	setAside, err := c.write(ctx, batch)
	if err != nil {
		return caughtUp, err
	}
	late, cancel := outlast(ctx) // which spares the server the same batch again
	defer cancel()
	if err := c.feed.Advance(late, changes.To, memo, setAside); err != nil {
		return caughtUp, err
	}
	c.trouble.setAside(setAside)
	c.progress.update(func(p *progress) { p.cursor, p.setAside = changes.To, p.setAside+int64(len(setAside)) })
	if changes.To >= head {
		return caughtUp, nil
	}
	c.limit = min(2*c.limit, c.pace.maxBatch)
	return more, nil
}

// pack returns the batch for a stretch of the feed, and the memo that goes with the stretch's end.
func (c *courier) pack(changes *store.Changes) (Batch, []byte) {
	c.samples = c.samples[:0]
	for i := range changes.Polls {
		poll := &changes.Polls[i]
		c.samples = slices.Grow(c.samples, len(poll.Tasks)+1)
		for _, task := range poll.Tasks {
			c.samples = append(c.samples, Sample{StepKey: poll.StepKey, Name: poll.Name, JobRaw: poll.JobRaw, TaskSample: task})
		}
		if poll.Total.At.Known() {
			total := Sample{StepKey: poll.StepKey, Name: poll.Name, JobRaw: poll.JobRaw, Total: true}
			total.Sample = poll.Total
			c.samples = append(c.samples, total)
		}
	}
	var memo []byte
	if c.Takes() == Deltas {
		memo = link(c.samples, changes.Memo)
	}
	return Batch{Tasks: changes.Tasks, Steps: changes.Steps, Histories: changes.Histories, Samples: c.samples}, memo
}

// write gives the sink a batch, in ever smaller parts if it is rejected, and returns what the
// server refuses for good.
func (c *courier) write(ctx context.Context, batch Batch) ([]store.Rejection, error) {
	if batch.Len() == 0 {
		return nil, nil
	}
	err := c.writeOnce(ctx, batch)
	if partial, is := errors.AsType[PartialError](err); is {
		return slices.Repeat([]store.Rejection{{Reason: err.Error()}}, min(partial.Refused, batch.Len())), nil
	}
	if !errors.Is(err, ErrRejected) {
		return nil, err
	}
	if batch.Len() == 1 {
		return []store.Rejection{{ID: batch.firstID(), Reason: err.Error()}}, nil
	}
	first, second := batch.halve()
	setAside, err := c.write(ctx, first)
	if err != nil {
		return nil, err
	}
	others, err := c.write(ctx, second)
	return append(setAside, others...), err
}

func (c *courier) writeOnce(ctx context.Context, batch Batch) error {
	limited, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	c.progress.update(func(p *progress) { p.writingSince = time.Now() })
	err := c.Write(limited, batch)
	c.lastUsed = time.Now()
	c.progress.update(func(p *progress) {
		if p.writingSince = (time.Time{}); err == nil {
			p.delivered = c.lastUsed
		}
	})
	// A driver's own deadline, taken from the context, can fire a moment before the context does.
	if deadline, _ := limited.Deadline(); err != nil && !c.lastUsed.Before(deadline) {
		c.limit = max(c.limit/4, 16)
		return fmt.Errorf("no answer within %v", c.Timeout)
	}
	return err
}

// outlast returns a context that ends a moment after ctx does, for quick work on the store.
func outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(100*time.Millisecond, cancel) })
	return late, func() {
		stop()
		cancel()
	}
}

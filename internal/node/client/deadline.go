package client

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
)

// These deadlines are the most that a hung daemon can delay a task.
const (
	// StartDeadline is how long a task waits to start while the daemon answers nothing.
	StartDeadline = 2 * time.Second
	// busyDeadline is how long it waits for a daemon that still answers other requests. That is longer,
	// because a task that starts without the daemon gets no record.
	busyDeadline = 10 * time.Second
	// ExitDeadline is how long the report of an exit may take. It is short, because the daemon can also
	// learn the exit from the task's exit note.
	ExitDeadline = 250 * time.Millisecond
)

// startContext bounds a call for which a task waits before it starts.
func (c Client) startContext(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithTimeout(ctx, busyDeadline)
	ctx, stop := c.whileAlive(ctx)
	return ctx, func() { stop(); cancel() }
}

// whileAlive returns a context that ends once the daemon has answered nothing for [StartDeadline]. It asks
// the daemon for a hello at intervals until done is called.
func (c Client) whileAlive(ctx context.Context) (_ context.Context, done func()) {
	const pause = StartDeadline / 8
	ctx, giveUp := context.WithCancelCause(ctx)
	var pinging errgroup.Group
	pinging.Go(func() error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(pause):
			}
			asking, cancel := context.WithTimeout(ctx, StartDeadline-pause)
			if _, err := c.Hello(asking); errors.Is(err, ErrSilent) {
				giveUp(ErrSilent)
			}
			cancel()
		}
	})
	return ctx, func() { giveUp(nil); _ = pinging.Wait() }
}

// MaxTries is how often a request is sent to a daemon that hangs up. A daemon that is dying may hang up
// twice before its socket is gone.
const MaxTries = 4

// RetryDuringRestart calls try again and again while nobody listens on the socket, for up to [StartDeadline].
func RetryDuringRestart(ctx context.Context, try func() error) error {
	deadline := time.Now().Add(StartDeadline)
	for {
		time.Sleep(50 * time.Millisecond)
		if err := try(); !Absent(err) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

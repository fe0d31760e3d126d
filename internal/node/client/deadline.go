package client

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
)

// The most that a hung daemon can delay a task, at its start and at its end. Missing the first loses
// the task, so a daemon that shows it is only busy gets longer. Missing the second loses nothing.
const (
	StartDeadline = 2 * time.Second
	busyDeadline  = 10 * time.Second
	ExitDeadline  = 250 * time.Millisecond
)

// startContext bounds a call for which a task waits before it starts.
func (c Client) startContext(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithTimeout(ctx, busyDeadline)
	ctx, stop := c.whileAlive(ctx)
	return ctx, func() { stop(); cancel() }
}

// whileAlive returns a context that ends once the daemon has shown no life for [StartDeadline].
func (c Client) whileAlive(ctx context.Context) (_ context.Context, done func()) {
	const pause = StartDeadline / 8
	ctx, giveUp := context.WithCancelCause(ctx)
	var pulse errgroup.Group
	pulse.Go(func() error {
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
	return ctx, func() { giveUp(nil); _ = pulse.Wait() }
}

// MaxOffers is how often a task is offered to a daemon that hangs up. One that is dying may do so twice.
const MaxOffers = 4

// ThroughRestart tries again while nobody listens, up to [StartDeadline].
func ThroughRestart(ctx context.Context, try func() error) error {
	for deadline := time.Now().Add(StartDeadline); ; {
		time.Sleep(50 * time.Millisecond)
		if err := try(); !Absent(err) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

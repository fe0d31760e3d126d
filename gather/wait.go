package gather

import (
	"context"
	"time"
)

// sleep waits for d, and returns an error if ctx ends first.
func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// until tests a condition ever less often, and reports whether it came true before ctx ended.
// Cgroup v1 and bare process trees have no event for becoming empty, and most are empty at once.
func until(ctx context.Context, done func() bool) bool {
	for pause := 250 * time.Microsecond; !done(); pause = min(2*pause, 250*time.Millisecond) {
		if sleep(ctx, pause) != nil {
			return done()
		}
	}
	return true
}

// within is until with a time limit.
func within(ctx context.Context, limit time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return until(ctx, done)
}

// notify wakes the goroutine that receives from a channel of capacity one, now or when it next looks.
func notify(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

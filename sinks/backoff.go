package sinks

import (
	"errors"
	"math/rand/v2"
	"time"
)

const (
	firstBackoff      = 250 * time.Millisecond
	maxBackoff        = 30 * time.Second
	maxAwaitedBackoff = time.Second     // while a caller waits in Flush or Settle
	maxRetryAfter     = 5 * time.Minute // the longest pause that a server can ask for
)

// backoff doubles the pause between a sink's retries. The zero value is ready for use.
type backoff struct {
	last time.Duration // zero after a success
}

// next returns how long to pause after err. The pause is partly random, so that a cluster's nodes
// do not all return to a server at once.
func (b *backoff) next(err error, awaited bool) time.Duration {
	b.last = min(max(2*b.last, firstBackoff), maxBackoff)
	pause := b.last
	if awaited {
		pause = min(pause, maxAwaitedBackoff)
	}
	jitter := rand.N(pause / 2)
	var busy interface{ RetryAfter() time.Duration }
	if errors.As(err, &busy) {
		return max(pause/2, min(busy.RetryAfter(), maxRetryAfter)) + jitter
	}
	return pause/2 + jitter
}

func (b *backoff) reset() { b.last = 0 }

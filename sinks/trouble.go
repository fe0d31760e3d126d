package sinks

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/acctd/acctd/store"
)

const (
	firstBackoff   = 250 * time.Millisecond
	maxBackoff     = 30 * time.Second
	hurriedBackoff = time.Second // the most while someone waits in Flush
	maxRetryAfter  = 5 * time.Minute
	logEvery       = 5 * time.Minute
)

// trouble paces a sink's retries and its log lines.
type trouble struct {
	log     *slog.Logger
	backoff time.Duration // zero while all is well
	since   time.Time
	told    bool // of this outage, so its end is told too

	failuresLogged, rejectionsLogged time.Time
	rejections                       int // since the last line about them
}

// failed returns how long to pause. The jitter keeps a cluster's nodes from all returning at once.
func (t *trouble) failed(err error, hurried bool) time.Duration {
	if t.backoff == 0 {
		t.since = time.Now()
	}
	if due(&t.failuresLogged) {
		t.log.Warn("delivery fails; the store keeps the backlog", "error", err, "for", time.Since(t.since).Round(time.Second))
		t.told = true
	}
	t.backoff = min(max(2*t.backoff, firstBackoff), maxBackoff)
	pause := t.backoff
	if hurried {
		pause = min(pause, hurriedBackoff)
	}
	jitter := rand.N(pause / 2)
	var busy interface{ RetryAfter() time.Duration }
	if errors.As(err, &busy) {
		return max(pause/2, min(busy.RetryAfter(), maxRetryAfter)) + jitter
	}
	return pause/2 + jitter
}

func (t *trouble) succeeded() {
	if t.told {
		t.log.Info("delivery works again", "after", time.Since(t.since).Round(time.Second))
	}
	t.backoff, t.told = 0, false
}

func (t *trouble) setAside(rejections []store.Rejection) {
	if t.rejections += len(rejections); len(rejections) > 0 && due(&t.rejectionsLogged) {
		last := rejections[len(rejections)-1]
		t.log.Warn("set aside what the server refuses", "count", t.rejections, "id", last.ID, "error", last.Reason)
		t.rejections = 0
	}
}

// due reports whether it is time for another line of one kind, and notes it if so.
func due(last *time.Time) bool {
	if time.Since(*last) < logEvery {
		return false
	}
	*last = time.Now()
	return true
}

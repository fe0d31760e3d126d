package sinks

import (
	"log/slog"
	"time"

	"github.com/acctd/acctd/store"
)

const logInterval = 5 * time.Minute

// failureLog logs a sink's failed writes and its rejections, each at most once in logInterval.
type failureLog struct {
	log *slog.Logger

	outageStart  time.Time // zero while writes succeed
	outageLogged bool      // the end of an outage is logged only if the outage was
	failureLines rateLimit

	rejections     int // since the last line about them
	rejectionLines rateLimit
}

func (f *failureLog) failed(err error) {
	if f.outageStart.IsZero() {
		f.outageStart = time.Now()
	}
	if f.failureLines.allow() {
		f.log.Warn("delivery fails; the store keeps the backlog", "error", err, "for", f.outageLength())
		f.outageLogged = true
	}
}

func (f *failureLog) succeeded() {
	if f.outageLogged {
		f.log.Info("delivery works again", "after", f.outageLength())
	}
	f.outageStart = time.Time{}
	f.outageLogged = false
}

func (f *failureLog) outageLength() time.Duration {
	return time.Since(f.outageStart).Round(time.Second)
}

func (f *failureLog) setAside(rejections []store.Rejection) {
	f.rejections += len(rejections)
	if len(rejections) > 0 && f.rejectionLines.allow() {
		last := rejections[len(rejections)-1]
		f.log.Warn("set aside what the server refuses", "count", f.rejections, "id", last.ID, "error", last.Reason)
		f.rejections = 0
	}
}

// rateLimit allows one log line in each logInterval.
type rateLimit struct{ last time.Time }

func (r *rateLimit) allow() bool {
	if time.Since(r.last) < logInterval {
		return false
	}
	r.last = time.Now()
	return true
}

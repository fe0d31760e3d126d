package sinks

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/store"
)

// batchPolicy holds what differs between delivering records and delivering samples.
type batchPolicy struct {
	kind     store.Kind
	unit     string
	maxBatch int
	// minGap is the least time between two passes, so that a burst of commits makes one write.
	minGap time.Duration
	// maxIdle is how long the connections stay open without a write.
	maxIdle time.Duration
}

func policyFor(content Content) batchPolicy {
	if content == Records {
		return batchPolicy{
			kind: store.Records, unit: "records", maxBatch: 1024, minGap: time.Second, maxIdle: 2 * time.Second,
		}
	}
	return batchPolicy{
		kind: store.Polls, unit: "samples", maxBatch: 4096, minGap: 50 * time.Millisecond, maxIdle: time.Minute,
	}
}

const (
	// idleCheckInterval is how often an idle worker looks at the store, since nothing wakes it when
	// another process commits something and then ends without delivering it.
	idleCheckInterval = 5 * time.Second
	// lockRetryPause is the time between tries for the sink's lock while another process holds it.
	lockRetryPause = 250 * time.Millisecond
	// awaitedLockRetryPause is that time while a caller waits in Flush or Settle.
	awaitedLockRetryPause = 20 * time.Millisecond
)

// worker delivers one feed of the store to one sink, a batch at a time.
type worker struct {
	Target
	policy   batchPolicy
	store    *store.Store
	feed     *store.Feed
	auditor  Auditor // nil if the sink is none
	audits   auditSchedule
	progress sharedProgress
	waiters  atomic.Int32  // the number of callers in Flush or Settle
	wake     chan struct{} // a send ends the current or the next pause

	// Only the goroutine in run uses these.
	backoff              backoff
	log                  failureLog
	limit                int       // on the next batch; it shrinks if the server cannot take one in time
	samples, rankSamples []Sample  // reused between batches
	lastUsed             time.Time // of the connections; zero while they are closed
}

func newWorker(from *store.Store, target Target, log *slog.Logger) (*worker, error) {
	policy := policyFor(target.Takes())
	feed, err := from.Feed(target.Name, policy.kind)
	w := &worker{
		Target: target, policy: policy, store: from, feed: feed, wake: make(chan struct{}, 1),
		log: failureLog{log: log}, limit: policy.maxBatch / 4,
	}
	if policy.kind == store.Records {
		w.auditor, _ = target.Sink.(Auditor)
	}
	w.audits.postpone(firstIdleAudit)
	return w, err
}

// passResult is how a pass ended, if it ended without an error.
type passResult int

const (
	caughtUp    passResult = iota // the sink has all that the store held when the pass began
	moreWaiting                   // the store holds more than fitted in the batch
	lockedOut                     // another process is delivering to this sink
)

// run delivers until ctx ends.
func (w *worker) run(ctx context.Context) {
	defer w.Rest()
	for ctx.Err() == nil {
		changed := w.store.Changed()
		result, err := w.pass(ctx)
		if err != nil && ctx.Err() != nil {
			return
		}
		w.progress.endPass(result, err)
		awaited := w.waiters.Load() > 0
		if err != nil {
			w.disconnect()
			w.log.failed(err)
			w.pause(ctx, w.backoff.next(err, awaited), nil)
			continue
		}
		if result != lockedOut {
			w.log.succeeded()
			w.backoff.reset()
		}
		switch {
		case result == moreWaiting:
		case result == lockedOut && awaited:
			w.pause(ctx, awaitedLockRetryPause, nil)
		case result == lockedOut:
			w.disconnect()
			w.pause(ctx, lockRetryPause, nil)
		default:
			w.idle(ctx, changed)
		}
	}
}

// idle waits for the next commit, and closes the connections if that takes long.
func (w *worker) idle(ctx context.Context, changed <-chan struct{}) {
	since := time.Now()
	longest := idleCheckInterval
	if left := w.policy.maxIdle - time.Since(w.lastUsed); left > 0 {
		longest = min(longest, left)
	} else {
		w.disconnect()
	}
	if w.pause(ctx, longest, changed) {
		w.pause(ctx, w.policy.minGap-time.Since(since), nil)
	}
}

func (w *worker) disconnect() {
	if !w.lastUsed.IsZero() {
		w.Rest()
		w.lastUsed = time.Time{}
		w.samples, w.rankSamples = nil, nil
	}
}

// pause waits for at most the given span, and reports whether the channel changed ended the wait.
func (w *worker) pause(ctx context.Context, span time.Duration, changed <-chan struct{}) bool {
	select {
	case <-changed:
		return true
	case <-time.After(span):
	case <-w.wake:
	case <-ctx.Done():
	}
	return false
}

// pass delivers one batch. It holds the sink's lock only for that batch, so a process that backs
// off, or is suspended between batches, does not keep other processes from delivering.
func (w *worker) pass(ctx context.Context) (passResult, error) {
	began := time.Now()
	cursor, head, err := w.feed.Positions(ctx)
	if err != nil {
		return caughtUp, err
	}
	w.progress.update(func(p *progress) {
		p.cursor = cursor
		if cursor >= head {
			p.caughtUpAt = began
		}
	})
	if cursor >= head && !w.auditIsDue() {
		return caughtUp, nil
	}
	if locked, err := w.feed.TryLock(); !locked {
		return lockedOut, err
	}
	defer w.feed.Unlock()
	if cursor >= head {
		return w.auditWhileIdle(ctx)
	}
	changes, err := w.feed.Next(ctx, w.limit)
	if err != nil {
		return caughtUp, err
	}
	batch, memo := w.makeBatch(&changes)
	var reading sync.WaitGroup
	if limit := min(2*w.limit, w.policy.maxBatch); changes.To < head {
		reading.Go(func() { w.feed.ReadAhead(ctx, changes.To, head, limit) })
	}
	setAside, err := w.write(ctx, batch)
	reading.Wait()
	if err != nil {
		return caughtUp, err
	}
	if rewound, err := w.audit(ctx, changes.Memo); rewound || err != nil {
		return moreWaiting, err
	}
	if w.auditor != nil {
		memo = lastDelivered(batch.Tasks, setAside, changes.Memo)
	}
	// The server has the batch. Moving the cursor even if ctx has just ended saves sending it again.
	advancing, cancel := withGrace(ctx)
	defer cancel()
	if err := w.feed.Advance(advancing, changes.To, memo, setAside); err != nil {
		return caughtUp, err
	}
	w.log.setAside(setAside)
	w.progress.update(func(p *progress) {
		p.cursor = changes.To
		p.setAside += int64(len(setAside))
	})
	if changes.To >= head {
		return caughtUp, nil
	}
	w.limit = min(2*w.limit, w.policy.maxBatch)
	return moreWaiting, nil
}

// makeBatch returns the batch for some changes and, for a sink that takes [Deltas], the encoded
// [deltaState] after them.
func (w *worker) makeBatch(changes *store.Changes) (Batch, []byte) {
	w.samples, w.rankSamples = w.samples[:0], w.rankSamples[:0]
	for i := range changes.Polls {
		poll := &changes.Polls[i]
		samples := &w.samples
		if poll.Launch != "" {
			samples = &w.rankSamples
		}
		*samples = slices.Grow(*samples, len(poll.Tasks)+1)
		for _, task := range poll.Tasks {
			*samples = append(*samples, Sample{
				StepKey: poll.StepKey, Name: poll.Name, JobRaw: poll.JobRaw, Launch: poll.Launch, TaskSample: task,
			})
		}
		if poll.Total.At.Known() {
			total := Sample{StepKey: poll.StepKey, Name: poll.Name, JobRaw: poll.JobRaw, Total: true}
			total.Sample = poll.Total
			w.samples = append(w.samples, total)
		}
	}
	var deltas []byte
	if w.Takes() == Deltas {
		deltas = fillDeltas(w.samples, changes.Memo)
	}
	return Batch{
		Tasks: changes.Tasks, Steps: changes.Steps, Histories: changes.Histories, Samples: w.samples,
		Ranks: changes.Ranks, Programs: changes.Programs, RankHistories: changes.RankHistories, RankSamples: w.rankSamples,
	}, deltas
}

// write gives the sink a batch, in ever smaller parts if it is rejected, and returns what the
// server refuses permanently.
func (w *worker) write(ctx context.Context, batch Batch) ([]store.Rejection, error) {
	if batch.Len() == 0 {
		return nil, nil
	}
	err := w.writeOnce(ctx, batch)
	if partial, ok := errors.AsType[PartialError](err); ok {
		return slices.Repeat([]store.Rejection{{Reason: err.Error()}}, min(partial.Refused, batch.Len())), nil
	}
	if !errors.Is(err, ErrRejected) {
		return nil, err
	}
	if batch.Len() == 1 {
		return []store.Rejection{{ID: batch.firstID(), Reason: err.Error()}}, nil
	}
	first, second := batch.halve()
	setAside, err := w.write(ctx, first)
	if err != nil {
		return nil, err
	}
	others, err := w.write(ctx, second)
	return append(setAside, others...), err
}

func (w *worker) writeOnce(ctx context.Context, batch Batch) error {
	limited, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	w.progress.update(func(p *progress) { p.writingSince = time.Now() })
	err := w.Write(limited, batch)
	w.lastUsed = time.Now()
	w.progress.update(func(p *progress) {
		p.writingSince = time.Time{}
		if err == nil {
			p.delivered = w.lastUsed
		}
	})
	// A driver's own deadline, taken from the context, can fire a moment before the context does.
	deadline, _ := limited.Deadline()
	if err != nil && !w.lastUsed.Before(deadline) {
		w.limit = max(w.limit/4, 16)
		return fmt.Errorf("no answer within %v", w.Timeout)
	}
	return err
}

// withGrace returns a context that ends 100 ms after ctx does, for quick work on the store.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	extended, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(100*time.Millisecond, cancel) })
	return extended, func() {
		stop()
		cancel()
	}
}

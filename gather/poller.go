package gather

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/gather/internal/commit"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// stallAfter is how long one read of a meter, or one write of a journal, may hold up the other polls.
const stallAfter = 50 * time.Millisecond

// poller is the one goroutine that polls all tasks. It wakes once an interval, and not at all
// without a step.
type poller struct {
	g     *Gatherer
	epoch time.Time // steps of one interval are due together, at its multiples from here

	interval atomic.Int64
	lastCost atomic.Int64
	wake     chan struct{}

	// Only the poller's goroutine touches these. The slices are reused, so that a poll allocates nothing
	// for each task.
	stall   *time.Timer
	tasks   []*Task
	meters  []*guardedMeter
	samples []record.TaskSample
}

func newPoller(g *Gatherer) *poller {
	p := &poller{g: g, epoch: time.Now(), wake: make(chan struct{}, 1), stall: time.NewTimer(stallAfter)}
	p.stall.Stop()
	p.interval.Store(int64(g.options.Interval))
	return p
}

// SetInterval changes the time between polls, also for running steps that have none of their own.
func (g *Gatherer) SetInterval(interval time.Duration) error {
	if err := units.CheckInterval(interval); err != nil {
		return err
	}
	g.poller.interval.Store(int64(interval))
	g.poller.reschedule()
	return nil
}

// reschedule has the poller work out anew when it next has something to do.
func (p *poller) reschedule() { notify(p.wake) }

// lastRoundCost returns how long the last round that polled anything took.
func (p *poller) lastRoundCost() time.Duration { return time.Duration(p.lastCost.Load()) }

func (p *poller) run(ctx context.Context) {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		timer.Stop()
		if next := p.round(); !next.IsZero() {
			timer.Reset(time.Until(next))
		}
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
		case <-timer.C:
		}
	}
}

// round polls the steps that are due, and returns when the next poll or checkpoint is.
func (p *poller) round() (next time.Time) {
	now := time.Now()
	polled := false
	for _, s := range p.g.steps.all() {
		interval := cmp.Or(s.spec.Interval, time.Duration(p.interval.Load()))
		lastTick := p.epoch.Add(now.Sub(p.epoch).Truncate(interval))
		if !s.lastRound.IsZero() && lastTick.After(s.lastRound) {
			p.poll(s, now)
			polled = true
		}
		s.lastRound = now
		for _, at := range [...]time.Time{lastTick.Add(interval), s.records.checkpoint(now)} {
			if !at.IsZero() && (next.IsZero() || at.Before(next)) {
				next = at
			}
		}
	}
	if polled {
		p.lastCost.Store(int64(time.Since(now)))
	}
	return next
}

// poll reads a step and its tasks, has their peaks saved, and then hands their samples to the committer.
// In that order, a recovered record never says less than a sample that a sink has already got.
func (p *poller) poll(s *Step, now time.Time) {
	p.g.subreaper.sweepUnlessBusy()
	p.tasks = s.tasks.appendPolled(p.tasks[:0])
	if len(p.tasks) == 0 {
		return
	}
	defer clear(p.tasks)
	p.meters = p.meters[:0]
	for _, t := range p.tasks {
		p.meters = append(p.meters, t.meter)
	}
	if s.cgroups.kind == memoryCgroup {
		p.meters = append(p.meters, s.cgroups.stepMeter)
	}
	if !p.readAll(p.meters, now) {
		p.meters = nil // a blocked reader still has the slice
	}

	peaks, changed := s.records.noteChanges(s.peaks.idle())
	if len(peaks) > 0 {
		p.awaitBriefly(s.peaks.write(s.workers, s.journal, peaks))
	}
	p.samples = s.records.commitPoll(now, p.commitDelay(changed), p.samples[:0])

	if p.g.log.Enabled(s.workers.ctx, slog.LevelDebug) { // the arguments alone would allocate
		p.g.log.Debug("polled", "job", s.spec.Job, "step", s.spec.Step, "tasks", len(p.tasks), "took", time.Since(now))
	}
}

// commitDelay returns how long the samples of a poll may wait, given whether any task's usage changed.
func (p *poller) commitDelay(changed bool) time.Duration {
	switch {
	case p.g.options.Stream:
		return 0
	case changed:
		return commit.PollDelay
	}
	return commit.IdlePollDelay
}

// readAll polls meters in a goroutine, and goes on in another if a read blocks. It reports whether none did.
func (p *poller) readAll(meters []*guardedMeter, now time.Time) bool {
	var claimed atomic.Int64
	for first := true; ; first = false {
		done := make(chan struct{})
		go func() {
			defer close(done)
			for i := claimed.Add(1); i <= int64(len(meters)); i = claimed.Add(1) {
				meters[i-1].poll(now)
			}
		}()
		if p.awaitReader(done, &claimed) {
			return first
		}
	}
}

// awaitReader returns false if the reader stops making progress.
func (p *poller) awaitReader(done <-chan struct{}, claimed *atomic.Int64) bool {
	before := int64(-1)
	for !p.awaitBriefly(done) {
		progress := claimed.Load()
		if progress == before {
			return false
		}
		before = progress
	}
	return true
}

// awaitBriefly reports whether done was closed within stallAfter.
func (p *poller) awaitBriefly(done <-chan struct{}) bool {
	p.stall.Reset(stallAfter)
	defer p.stall.Stop()
	select {
	case <-done:
		return true
	case <-p.stall.C:
		return false
	}
}

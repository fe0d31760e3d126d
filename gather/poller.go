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

const (
	// stallAfter is how long one read of a meter, one write of a journal or one removal of a cgroup may
	// hold up the others.
	stallAfter = 50 * time.Millisecond
	// minReadsPerWait is the fewest reads within stallAfter that count as healthy. Hundreds are usual.
	minReadsPerWait = 4
)

// polled is a task, or the meter of a step. Its poll may block.
type polled interface{ poll(now time.Time) }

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
	due     []*Step
	tasks   []*Task
	meters  []polled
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
	steps := p.g.steps.all()
	polled := p.pollDue(steps, now)
	for _, s := range steps {
		nextLook := p.lookEarly(s, now)
		s.lastRound = now
		_, nextTick := p.ticks(s, now)
		for _, at := range [...]time.Time{nextTick, nextLook, s.records.checkpoint(now)} {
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

func (p *poller) intervalOf(s *Step) time.Duration {
	return cmp.Or(s.spec.Interval, time.Duration(p.interval.Load()))
}

// ticks returns the last time at which a step was due, and the next.
func (p *poller) ticks(s *Step, now time.Time) (last, next time.Time) {
	interval := p.intervalOf(s)
	last = p.epoch.Add(now.Sub(p.epoch).Truncate(interval))
	return last, last.Add(interval)
}

// pollDue polls those of the steps that are due, and reports whether any was. It reads all their meters
// in one go, so that blocked reads are waited for once, and not once for each step.
func (p *poller) pollDue(steps []*Step, now time.Time) (anyDue bool) {
	p.due, p.meters = p.due[:0], p.meters[:0]
	for _, s := range steps {
		lastTick, _ := p.ticks(s, now)
		if !s.lastRound.IsZero() && lastTick.After(s.lastRound) {
			anyDue = true
			p.addToRound(s)
		}
	}
	if !anyDue {
		return false
	}
	p.g.subreaper.sweepUnlessBusy()
	if !p.readAll(p.meters, now) {
		p.meters = nil // a blocked reader still has the slice
	}
	for _, s := range p.due {
		p.save(s, now)
	}
	clear(p.due)
	return true
}

// addToRound lists a step and its meters for this round, unless it has no task to poll.
func (p *poller) addToRound(s *Step) {
	p.tasks = s.tasks.appendPolled(p.tasks[:0])
	if len(p.tasks) == 0 {
		return
	}
	p.due = append(p.due, s)
	for _, t := range p.tasks {
		p.meters = append(p.meters, t)
	}
	if s.cgroups.kind == memoryCgroup {
		p.meters = append(p.meters, s.cgroups.stepMeter)
	}
	clear(p.tasks)
}

// save has the peaks of a step that was just read saved, and then hands its samples to the committer.
// In that order, a recovered record never says less than a sample that a sink has already got.
func (p *poller) save(s *Step, now time.Time) {
	peaks, changed := s.records.noteChanges(s.peaks.idle())
	if len(peaks) > 0 {
		p.awaitBriefly(s.peaks.write(s.workers, s.journal, peaks))
	}
	s.pollEnergy(now)
	p.samples = s.records.commitPoll(now, p.commitDelay(changed), p.samples[:0])

	if p.g.log.Enabled(s.workers.ctx, slog.LevelDebug) { // the arguments alone would allocate
		p.g.log.Debug("polled", "job", s.spec.Job, "step", s.spec.Step, "tasks", s.tasks.counts().unreleased,
			"took", time.Since(now))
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

// readAll polls meters in a goroutine, and reports whether all reads returned. While reads block or
// crawl it doubles the goroutines, so that the wait grows with the logarithm of the blocked meters.
func (p *poller) readAll(meters []polled, now time.Time) bool {
	total := int64(len(meters))
	if total == 0 {
		return true
	}
	var claimed, finished atomic.Int64
	done := make(chan struct{})
	read := func() {
		for i := claimed.Add(1); i <= total; i = claimed.Add(1) {
			meters[i-1].poll(now)
			if finished.Add(1) == total {
				close(done)
			}
		}
	}
	go read()
	readers := int64(1)
	before := int64(-minReadsPerWait) // one wait proves nothing, since we may have had no CPU during it
	for !p.awaitBriefly(done) {
		progress := finished.Load() - before
		before += progress
		unclaimed := total - claimed.Load()
		if unclaimed <= 0 && progress == 0 {
			return false
		}
		if progress < minReadsPerWait {
			for range min(readers, unclaimed, maxNewThreads) {
				readers++
				go read()
			}
		}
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

package gather

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/record"
)

// stallAfter is how long one read may hold up the others.
const stallAfter = 50 * time.Millisecond

// polling is the poller's state for one step.
type polling struct {
	lastSeen   time.Time // when the poller last looked at the step
	announceAt time.Time // zero if every task has its RUNNING row
	refreshAt  time.Time
	total      record.Sample
	journaled  record.Int
}

// taskPolling is the poller's state for one task.
type taskPolling struct {
	announced bool
	stale     bool // its RUNNING row is out of date
	journaled record.Int
}

// poller is the one goroutine that polls all tasks. It wakes once an interval, and not at all
// without a step.
type poller struct {
	g        *Gatherer
	epoch    time.Time // steps of one interval are due together, at its multiples from here
	interval atomic.Int64
	lastCost atomic.Int64
	wake     chan struct{}
	stall    *time.Timer

	tasks   []*Task
	gauges  []*gauge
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
	if err := checkInterval(interval); err != nil {
		return err
	}
	g.poller.interval.Store(int64(interval))
	g.poller.reschedule()
	return nil
}

func (p *poller) reschedule() { nudge(p.wake) }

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

// round serves the steps that are due, and returns when the next one is.
func (p *poller) round() (next time.Time) {
	now, polled := time.Now(), false
	for _, s := range p.g.Steps() {
		interval := cmp.Or(s.spec.Interval, time.Duration(p.interval.Load()))
		tick := now.Sub(p.epoch).Truncate(interval)
		s.mu.Lock()
		due := !s.polling.lastSeen.IsZero() && p.epoch.Add(tick).After(s.polling.lastSeen)
		s.polling.lastSeen = now
		s.mu.Unlock()
		if due {
			p.poll(s, now)
			polled = true
		}
		for _, at := range [...]time.Time{p.epoch.Add(tick + interval), s.checkpoint(now, false)} {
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

func (p *poller) poll(s *Step, now time.Time) {
	p.g.orphans.sweep(p.g)
	s.mu.Lock()
	p.tasks, p.gauges = append(p.tasks[:0], s.tasks...), p.gauges[:0]
	s.mu.Unlock()
	if len(p.tasks) == 0 {
		return
	}
	for _, t := range p.tasks {
		p.gauges = append(p.gauges, t.gauge)
	}
	if s.gauge != nil {
		p.gauges = append(p.gauges, s.gauge)
	}
	if !p.readAll(p.gauges, now) {
		p.gauges = nil // a blocked reader still has them
	}
	p.report(s, now)
	if p.g.log.Enabled(s.ctx, slog.LevelDebug) { // the arguments alone would allocate
		p.g.log.Debug("polled", "job", s.spec.Job, "step", s.spec.Step, "tasks", len(p.tasks), "took", time.Since(now))
	}
	clear(p.tasks)
}

// readAll polls gauges in a goroutine, and goes on in another if a read blocks. It reports whether none did.
func (p *poller) readAll(gauges []*gauge, now time.Time) bool {
	var claimed atomic.Int64
	for smooth := true; ; smooth = false {
		done := make(chan struct{})
		go func() {
			defer close(done)
			for i := claimed.Add(1); i <= int64(len(gauges)); i = claimed.Add(1) {
				gauges[i-1].poll(now)
			}
		}()
		if p.awaitReader(done, &claimed) {
			return smooth
		}
	}
}

// awaitReader returns false if the reader stops making progress.
func (p *poller) awaitReader(done <-chan struct{}, claimed *atomic.Int64) bool {
	defer p.stall.Stop()
	for seen := int64(-1); ; {
		p.stall.Reset(stallAfter)
		select {
		case <-done:
			return true
		case <-p.stall.C:
			before := seen
			if seen = claimed.Load(); seen == before {
				return false
			}
		}
	}
}

// report hands the samples that were just taken to the committer.
func (p *poller) report(s *Step, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.tasks) == 0 || s.stopped {
		return
	}
	total, linger := s.tally.spent, idleLinger
	total.At, p.samples = record.At(now), p.samples[:0]
	for _, t := range s.tasks {
		t.gauge.mu.Lock()
		latest := &t.gauge.latest
		addSample(&total, &latest.sample)
		if latest.sample.At == total.At {
			p.samples = append(p.samples, record.TaskSample{ID: t.id, Rank: t.entry.Rank, Sample: latest.sample})
		}
		if latest.fresh {
			latest.fresh, t.polling.stale, linger = false, true, pollLinger
			s.journalPeak(t.id, &latest.usage, &t.polling.journaled, !t.polling.announced)
		}
		t.gauge.mu.Unlock()
	}
	s.tally.sampled = s.tally.sampled.Max(total.RSSBytes)
	total.MaxRSSBytes = s.tally.sampled
	if s.gauge != nil {
		whole := s.gauge.read()
		total.MaxRSSBytes = total.MaxRSSBytes.Max(whole.usage.MaxRSSBytes)
		s.journalPeak(s.id, &whole.usage, &s.polling.journaled, false)
	}
	s.polling.total = total
	if p.g.options.Stream {
		linger = 0
	}
	p.g.commits.addPoll(record.Poll{StepKey: s.spec.StepKey, Name: s.spec.Name, JobRaw: s.spec.JobRaw, Total: total, Tasks: p.samples}, linger)
}

func addSample(total, s *record.Sample) {
	addCounters(total, s)
	total.RSSBytes, total.SharedBytes = plus(total.RSSBytes, s.RSSBytes), plus(total.SharedBytes, s.SharedBytes)
	total.CacheBytes, total.Processes = plus(total.CacheBytes, s.CacheBytes), plus(total.Processes, s.Processes)
}

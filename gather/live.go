package gather

import (
	"context"
	"slices"
	"time"

	"github.com/acctd/acctd/record"
)

// LiveStep is a running step as of its last poll.
type LiveStep struct {
	Step  record.Step   `json:"step"`
	Now   record.Sample `json:"now"`
	Tasks []LiveTask    `json:"tasks"`
}

// LiveTask is a running task as of its last poll.
type LiveTask struct {
	Task record.Task   `json:"task"`
	Now  record.Sample `json:"now"`
}

// Live returns the steps that have not ended, in the order of listings. It reads nothing from the kernel.
func (g *Gatherer) Live() []LiveStep {
	var steps []LiveStep
	for _, s := range g.Steps() {
		s.mu.Lock()
		if s.previous == nil {
			live := LiveStep{Step: s.runningRecord(), Now: s.polling.total}
			for _, t := range s.tasks {
				latest := t.gauge.read()
				live.Tasks = append(live.Tasks, LiveTask{t.record(latest), latest.sample})
			}
			slices.SortFunc(live.Tasks, func(a, b LiveTask) int { return a.Task.Compare(&b.Task) })
			steps = append(steps, live)
		}
		s.mu.Unlock()
	}
	slices.SortFunc(steps, func(a, b LiveStep) int { return a.Step.Compare(&b.Step) })
	return steps
}

// Poll reads the task now, and returns it as of its last poll if that takes longer than limit.
func (t *Task) Poll(limit time.Duration) LiveTask {
	now := time.Now()
	t.gauge.use(limit, func(m meter) { t.gauge.keep(m.Poll(now), now) })
	latest := t.gauge.read()
	t.step.mu.Lock()
	defer t.step.mu.Unlock()
	return LiveTask{t.record(latest), latest.sample}
}

// PollPeak is [Task.Poll] for a caller that needs only the peak to be current, which is far cheaper
// where peaks are exact.
func (t *Task) PollPeak(limit time.Duration) record.Usage {
	now := time.Now()
	t.gauge.use(limit, func(m meter) {
		sample := t.gauge.read().sample
		if !m.PollPeak() {
			sample = m.Poll(now)
		}
		t.gauge.keep(sample, now)
	})
	return t.gauge.read().usage
}

// Settle returns once the tasks and steps that have ended are in the store, or when ctx ends.
func (g *Gatherer) Settle(ctx context.Context) {
	defer g.commits.hurry()()
	for _, s := range g.Steps() {
		orphaned := s.spec.Owner.PID != 0 && !s.spec.Owner.Alive()
		until(ctx, func() bool { return s.ctx.Err() != nil || s.settled(orphaned) })
	}
}

// settled reports whether the step has nothing on its way to the store.
func (s *Step) settled(orphaned bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	lingering := false
	for _, t := range s.byID {
		if t.exit != nil && !t.lingering {
			return false
		}
		lingering = lingering || t.lingering
	}
	ending := s.running == 0 && (orphaned || s.closed)
	return !ending || (lingering && s.spec.KillLeftovers)
}

// Health is how a gatherer is doing.
type Health struct {
	Steps            int        `json:"steps"`
	Tasks            int        `json:"tasks"`
	PollUS           int64      `json:"poll_us"` // how long the last poll of all tasks took
	MissedFinalPolls int64      `json:"missed_final_polls"`
	DroppedSamples   int64      `json:"dropped_samples"` // while the store refused commits
	StuckSteps       int        `json:"stuck_steps"`     // that have ended, and whose cgroups are not yet removed
	DyingCgroups     record.Int `json:"dying_cgroups"`   // on the whole host
	// CommitError says why records cannot be stored, if so, and CommitErrorSince since when.
	CommitError      string      `json:"commit_error,omitempty"`
	CommitErrorSince record.Time `json:"commit_error_since,omitzero"`
}

// Health returns how the gatherer is doing.
func (g *Gatherer) Health() Health {
	health := Health{PollUS: time.Duration(g.poller.lastCost.Load()).Microseconds()}
	for _, s := range g.Steps() {
		s.mu.Lock()
		health.Steps, health.Tasks = health.Steps+1, health.Tasks+s.held
		s.mu.Unlock()
	}
	g.mu.Lock()
	health.MissedFinalPolls, health.StuckSteps = g.missed, len(g.stuck)
	g.mu.Unlock()
	g.commits.mu.Lock()
	health.DroppedSamples = g.commits.dropped
	g.commits.mu.Unlock()
	if since, err := g.commits.failing(); err != nil {
		health.CommitError, health.CommitErrorSince = err.Error(), record.At(since)
	}
	if n, known := g.host.layout.DyingCgroups(); known {
		health.DyingCgroups = record.Known(n)
	}
	return health
}

package gather

import (
	"context"
	"slices"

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
	Task  record.Task   `json:"task"`
	Now   record.Sample `json:"now"`
	Ranks []LiveRank    `json:"ranks,omitempty"` // those that run inside it
}

// LiveRank is a running rank that was found inside a task, as of its last poll.
type LiveRank struct {
	Rank record.Rank   `json:"rank"`
	Now  record.Sample `json:"now"`
}

// Live returns the steps that have not ended, in the order of listings. It reads nothing from the kernel.
func (g *Gatherer) Live() []LiveStep {
	var steps []LiveStep
	for _, s := range g.steps.all() {
		if s.history == takenOverStored {
			continue
		}
		live := s.records.live()
		slices.SortFunc(live.Tasks, func(a, b LiveTask) int { return a.Task.Compare(&b.Task) })
		steps = append(steps, live)
	}
	slices.SortFunc(steps, func(a, b LiveStep) int { return a.Step.Compare(&b.Step) })
	return steps
}

// Settle returns once the tasks and steps that have ended are in the store, or when ctx ends.
func (g *Gatherer) Settle(ctx context.Context) {
	stopHurrying := g.commits.Hurry()
	defer stopHurrying()
	for _, s := range g.steps.all() {
		ownerGone := s.spec.Owner.PID != 0 && !s.spec.Owner.Alive()
		until(ctx, func() bool { return s.workers.ctx.Err() != nil || !expectsCommit(s, ownerGone) })
	}
}

// expectsCommit reports whether a final record of the step, or of one of its tasks, is on its way to
// the store. One that waits for processes to end is not: that can take any time.
func expectsCommit(s *Step, ownerGone bool) bool {
	// This is read first, so that a task which ends meanwhile is either seen below or still running here.
	noneRunning := s.tasks.counts().noneRunning()
	outlived := false
	for _, t := range s.tasks.all() {
		stage := t.state.currentStage()
		if stage == taskEnded {
			return true
		}
		outlived = outlived || stage == taskOutlived
	}
	ending := noneRunning && (ownerGone || s.life.currentPhase() != stepOpen)
	// A launched step gives its leftovers their grace before it ends. Other steps do not wait for them.
	inGrace := outlived && s.way == wayLaunch
	return ending && !inGrace
}

package gather

import "github.com/acctd/acctd/record"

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
	commits := g.commits.Status()
	health := Health{
		PollUS:           g.poller.lastRoundCost().Microseconds(),
		MissedFinalPolls: g.missedFinalPolls.Load(),
		DroppedSamples:   commits.DroppedSamples,
	}
	for _, s := range g.steps.all() {
		health.Steps++
		health.Tasks += s.tasks.counts().unreleased
	}
	health.StuckSteps = g.steps.countStuck()
	if commits.Err != nil {
		health.CommitError = commits.Err.Error()
		health.CommitErrorSince = record.At(commits.Since)
	}
	if n, ok := g.host.layout.DyingCgroups(); ok {
		health.DyingCgroups = record.Known(n)
	}
	return health
}

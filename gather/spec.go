package gather

import (
	"cmp"
	"fmt"
	"time"

	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// StepSpec describes a step that is about to start.
type StepSpec struct {
	// Cluster and Node default to the gatherer's, Attempt to 1 and Step to "0". An empty Run joins
	// the job's newest run on this node, or starts another if that has these ranks already.
	record.StepKey
	record.Request
	Start record.Time `json:"start"` // now by default
	// FirstRank and Tasks are the ranks that the step will have on this node, if they are known.
	FirstRank int `json:"first_rank,omitempty"`
	Tasks     int `json:"tasks,omitempty"`
	// Interval replaces the gatherer's time between polls.
	Interval time.Duration `json:"interval_ns,omitempty"`
	// Label is the caller's own text. It outlives a restart; see [Step.Spec].
	Label string `json:"label,omitempty"`

	// Owner is the launcher. Once it has exited, the step ends with its last task. Without an
	// owner only [Step.End] ends it, or the recovery after a gatherer that was not resident.
	Owner Process `json:"owner,omitzero"`
	// KillLeftovers has all processes killed when the step ends. Otherwise they are flagged and left alone.
	KillLeftovers bool `json:"kill_leftovers,omitempty"`
	// Grace is the time from SIGTERM to SIGKILL for those processes. It replaces [Options.Grace].
	Grace time.Duration `json:"grace_ns,omitempty"`
	// Limit enforces MemLimitBytes. Otherwise that is only recorded.
	Limit bool `json:"limit,omitempty"`

	// Under is the pid below whose cgroups the step's are made; this process by default.
	Under int `json:"-"`
	// Within is a step inside whose cgroups they are made instead.
	Within *Step `json:"-"`
	// Watched is set for a step whose cgroups belong to another program; see [Step.Watch].
	Watched *Watched `json:"watched,omitempty"`
}

// Watched names the directories of a step and of its job, one for each hierarchy in which they have
// one. Either list may be empty.
type Watched struct {
	Step []string `json:"step"`
	Job  []string `json:"job"`
}

// StepInfo is what a gatherer made of a [StepSpec].
type StepInfo struct {
	ID string `json:"id"` // of the step's record
	record.StepKey
	// Source is the best that its tasks' peaks can be.
	Source record.Source `json:"source"`
	// Notices tell the user, one line each, what cannot be measured or enforced here.
	Notices []string `json:"notices,omitempty"`
}

// TaskSpec describes a task that is about to run its program.
type TaskSpec struct {
	Rank  record.Int  `json:"rank"`  // unknown for a launcher such as mpirun
	Start record.Time `json:"start"` // now by default
	// Process is the task's main process, which waits before its exec. A task that could not be
	// started has none, and gets a record without figures.
	Process Process `json:"process,omitzero"`
	// Reporter is the process that will have [Task.Exited] called, usually the parent.
	Reporter Process `json:"reporter,omitzero"`
}

// completeSpec fills in the defaults of a spec, and checks it.
func completeSpec(spec *StepSpec, options *Options) error {
	spec.Cluster = cmp.Or(spec.Cluster, options.Cluster)
	spec.Node = cmp.Or(spec.Node, options.Node)
	spec.Attempt = cmp.Or(spec.Attempt, 1)
	spec.Step = cmp.Or(spec.Step, "0")
	spec.Start = cmp.Or(spec.Start, record.At(time.Now()))
	if !spec.Origin.Valid() {
		return fmt.Errorf("%.40q is not an origin", spec.Origin)
	}
	return cmp.Or(
		record.CheckID("job id", spec.Job), record.CheckID("step id", spec.Step),
		record.CheckID("run id", cmp.Or(spec.Run, "1")),
		record.CheckID("cluster", spec.Cluster), record.CheckID("node", spec.Node),
		units.CheckInterval(cmp.Or(spec.Interval, MinInterval)),
	)
}

// specToJournal returns the part of a spec that outlives a restart.
func specToJournal(spec *StepSpec) journal.Spec {
	return journal.Spec{
		StepKey: spec.StepKey, Request: spec.Request, Start: spec.Start, FirstRank: spec.FirstRank, Tasks: spec.Tasks,
		Interval: spec.Interval, Label: spec.Label, Owner: journal.Process(spec.Owner),
		KillLeftovers: spec.KillLeftovers, Grace: spec.Grace, Limit: spec.Limit,
		Watched: (*journal.Watched)(spec.Watched),
	}
}

func specFromJournal(spec *journal.Spec) StepSpec {
	return StepSpec{
		StepKey: spec.StepKey, Request: spec.Request, Start: spec.Start, FirstRank: spec.FirstRank, Tasks: spec.Tasks,
		Interval: spec.Interval, Label: spec.Label, Owner: Process(spec.Owner),
		KillLeftovers: spec.KillLeftovers, Grace: spec.Grace, Limit: spec.Limit, Watched: (*Watched)(spec.Watched),
	}
}

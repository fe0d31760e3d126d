package wire

import (
	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

// The ops. Each comment gives the body of the request and, after the arrow, that of the reply.
const (
	OpHello      Op = "hello"       // → Hello
	OpAdopt      Op = "adopt"       // Adopt → Adopted
	OpExit       Op = "exit"        // Exit
	OpBegin      Op = "begin"       // Begin → gather.StepInfo
	OpEnter      Op = "enter"       // Enter → Adopted
	OpImpose     Op = "impose"      // End
	OpEnd        Op = "end"         // End → gather.Result
	OpTasks      Op = "tasks"       // record.Query → rows of record.Task
	OpSteps      Op = "steps"       // record.Query → rows of record.Step
	OpHistory    Op = "history"     // record.Query → rows of record.History
	OpFoundRanks Op = "found_ranks" // record.Query → rows of record.Rank
	OpPrograms   Op = "programs"    // record.Query → rows of record.Program
	OpLive       Op = "live"        // → rows of gather.LiveStep
	OpStatus     Op = "status"      // → Status

	// These read the cluster's database. The first five are otherwise like those above.
	OpClusterTasks      Op = "cluster_tasks"
	OpClusterSteps      Op = "cluster_steps"
	OpClusterHistory    Op = "cluster_history"
	OpClusterFoundRanks Op = "cluster_found_ranks"
	OpClusterPrograms   Op = "cluster_programs"
	OpUsage             Op = "usage" // usage.Request → rows of usage.Row, usage.Overview
	OpNodes             Op = "nodes" // nodes.Request → rows of nodes.Node

	// These are the Slurm plugin's, and no Go client sends them.
	OpWatch       Op = "watch"
	OpWatchRevise Op = "watch_revise"
	OpWatchPoll   Op = "watch_poll"
	OpWatchEnd    Op = "watch_end"
)

// Hello identifies the daemon that answers.
type Hello struct {
	Version string `json:"version"`
	Cluster string `json:"cluster"`
	Node    string `json:"node"`
	// The paths are empty for the private socket of acctd run.
	StateDir string `json:"state_dir"`
	Config   string `json:"config"`
	// ReadsCluster says that the daemon answers from the cluster's database too.
	ReadsCluster bool `json:"reads_cluster,omitempty"`
}

// Launch is a client's claim about the step that its task belongs to. The daemon adds the uid, the
// cluster and the node.
type Launch struct {
	Job     string `json:"job"`
	Run     string `json:"run"`
	Attempt int    `json:"attempt"`
	Step    string `json:"step"`
	record.Request
	// OnRepeat says what begins when the same launcher hands over a rank for the second time. By
	// default nothing does, and the rank is one more task of the step.
	OnRepeat Repeat `json:"on_repeat,omitempty"`
	// Reused says that an earlier launcher may have claimed the same run. If one did, this launch gets
	// the next number.
	Reused bool `json:"reused,omitempty"`
}

// Repeat is what a repeated rank begins.
type Repeat = runs.Repeat

// What a repeated rank can begin.
const (
	NewRun  = runs.NewRun
	NewStep = runs.NewStep
)

// Adopt hands over a process that waits before exec. Its pidfd and that of its launcher come with
// the line, in that order, or else their pids are given.
type Adopt struct {
	Launch
	Rank record.Int `json:"rank"`
	// Within is the id of the step of acctd run that holds the launch. With Join, the first launch
	// there becomes part of that step.
	Within      string `json:"within,omitempty"`
	Join        bool   `json:"join,omitempty"`
	PID         int    `json:"pid,omitempty"`
	LauncherPID int    `json:"launcher_pid,omitempty"`
}

// Adopted answers [Adopt]. The descriptor of an exit note may come with it: an [Exit] that is written
// there reaches the daemon even if that is down at the time.
type Adopted struct {
	TaskID string `json:"task_id"`
	StepID string `json:"step_id"`
}

// Begin starts a step whose tasks the caller starts itself. The step ends with [End], or when the
// caller exits.
type Begin struct {
	Job     string `json:"job"`
	Run     string `json:"run"` // empty for the daemon to choose
	Attempt int    `json:"attempt"`
	Step    string `json:"step"`
	record.Request
	FirstRank  int   `json:"first_rank"`
	Tasks      int   `json:"tasks"`
	IntervalMS int64 `json:"interval_ms,omitempty"`
	GraceMS    int64 `json:"grace_ms,omitempty"` // from SIGTERM to SIGKILL for what is left when the step ends
	Exact      bool  `json:"exact,omitempty"`    // refuse the step unless its peaks will be exact
}

// Enter adds a waiting process to a step that the caller began. Its pidfd comes with the line, or
// else its pid is given. With neither, it is a task that could not be started.
type Enter struct {
	StepID string     `json:"step_id"`
	Rank   record.Int `json:"rank"`
	PID    int        `json:"pid,omitempty"`
	Aux    bool       `json:"aux,omitempty"` // a prolog or epilog, which is no task
}

// End names a step that the caller began. State is set if the step has one that does not follow from
// its tasks' exits, such as CANCELLED.
type End struct {
	StepID string       `json:"step_id"`
	State  record.State `json:"state,omitempty"`
}

// Status is how the daemon is doing.
type Status struct {
	Hello
	PID        int          `json:"pid"`
	Started    record.Time  `json:"started"`
	IntervalMS int64        `json:"interval_ms"`
	Level      gather.Level `json:"level"`
	gather.Health
	Connections     int            `json:"connections"`
	AcceptedTasks   int64          `json:"accepted_tasks"`
	RefusedRequests int64          `json:"refused_requests"`
	Goroutines      int            `json:"goroutines"`
	ReloadError     string         `json:"reload_error,omitempty"` // of the last reload
	Sinks           []sinks.Status `json:"sinks"`
	Losses          []store.Loss   `json:"losses"`
}

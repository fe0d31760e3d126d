package wire

import "github.com/acctd/acctd/record"

// The ops.
const (
	OpHello   Op = "hello"   // → Hello
	OpAdopt   Op = "adopt"   // Adopt → Adopted
	OpExit    Op = "exit"    // Exit
	OpTasks   Op = "tasks"   // record.Query → rows of record.Task
	OpSteps   Op = "steps"   // record.Query → rows of record.Step
	OpHistory Op = "history" // record.Query → rows of record.History
	OpLive    Op = "live"    // → rows of LiveStep
	OpStatus  Op = "status"  // → Status
)

// Hello says who answers.
type Hello struct {
	Version string `json:"version"`
	Cluster string `json:"cluster"`
	Node    string `json:"node"`
}

// Launch is a client's claim about the step that its task belongs to. The daemon adds the uid, the
// cluster and the node.
type Launch struct {
	Job     string `json:"job"`
	Run     string `json:"run"`
	Attempt int    `json:"attempt"`
	Step    string `json:"step"`
	record.Request
	// OnRepeat says what a rank begins that the same launcher has had before. By default it is just
	// one more task of the step.
	OnRepeat Repeat `json:"on_repeat,omitempty"`
	// Reused says that an earlier launch may have had this run too. If one did, this gets another.
	Reused bool `json:"reused,omitempty"`
}

// Repeat is what a repeated rank begins.
type Repeat string

// What a repeated rank can begin.
const (
	NewRun  Repeat = "run"
	NewStep Repeat = "step"
)

// Adopt hands over a process that waits before exec. Its pidfd and that of its launcher come with
// the line, in that order, or else their pids are given.
type Adopt struct {
	Launch
	Rank record.Int `json:"rank"`
	// Within is the id of a step of acctd run, which the first launch inside it joins.
	Within      string `json:"within,omitempty"`
	PID         int    `json:"pid,omitempty"`
	LauncherPID int    `json:"launcher_pid,omitempty"`
}

// Adopted answers [Adopt]. The descriptor of a note may come with it: an [Exit] that is written
// there reaches the daemon even if that is down at the time.
type Adopted struct {
	TaskID string `json:"task_id"`
	StepID string `json:"step_id"`
	Job    string `json:"job"`
	Run    string `json:"run"`
	Step   string `json:"step"`
}

// Exit is what a task's parent saw when it reaped the main process.
type Exit struct {
	TaskID     string      `json:"task_id"`
	WaitStatus uint32      `json:"wait_status"`
	End        record.Time `json:"end"`

	CPUUserUS         record.Int `json:"cpu_user_us"`
	CPUSystemUS       record.Int `json:"cpu_system_us"`
	MaxRSSBytes       record.Int `json:"max_rss_bytes"`
	InheritedRSSBytes record.Int `json:"inherited_rss_bytes"` // the most that MaxRSSBytes can owe to the parent
	MajorFaults       record.Int `json:"major_faults"`
	ReadBytes         record.Int `json:"read_bytes"`
	WriteBytes        record.Int `json:"write_bytes"`
}

// LiveStep is a running step with its running tasks.
type LiveStep struct {
	record.Step
	Now     record.Sample `json:"now"`
	Running []LiveTask    `json:"running"`
}

// LiveTask is a running task: its figures so far, and its latest sample.
type LiveTask struct {
	ID    string      `json:"id"`
	Rank  record.Int  `json:"rank"`
	Start record.Time `json:"start"`
	record.Usage
	Now record.Sample `json:"now"`
}

package journal

import (
	"maps"
	"time"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/gather/internal/sums"
	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// Version is the format that this build writes. It rises with any change that an earlier build would misread.
//
// Version 2 has the entries Done, Released, StepDone, Finished, Launches and Continues. In version 1 only the store
// tells which tasks are finished.
const Version = 2

// Entry is one line of a journal. One of its fields is set.
type Entry struct {
	Begin   *Begin                `json:"begin,omitempty"`
	Mkdir   string                `json:"intend,omitempty"` // a job or step directory that is about to be made
	Cgroups *hierarchy.SavedPaths `json:"cgroups,omitempty"`
	Task    *Task                 `json:"task,omitempty"` // replaces an earlier one of that id
	Exit    *TaskExit             `json:"exit,omitempty"`
	Peak    *Peak                 `json:"peak,omitempty"`
	Drop    string                `json:"drop,omitempty"`   // the id of a task whose program never ran
	State   record.State          `json:"state,omitempty"`  // a state that was imposed on the step
	Ending  bool                  `json:"ending,omitempty"` // the step takes no more tasks

	Done     *Done          `json:"done,omitempty"`
	Released string         `json:"released,omitempty"`  // the id of a task of which no cgroup is left
	StepDone *record.Step   `json:"step_done,omitempty"` // the step's final record, which has been committed
	Finished *sums.Finished `json:"finished,omitempty"`  // stands for the lines of all tasks released before a rewrite
	Launches *Launches      `json:"launches,omitempty"`  // replaces an earlier one of that id
	// Continues is the first line of a continuation, and names the [Begin.Rewrites] of its journal.
	Continues int `json:"continues,omitempty"`
}

// Done holds a task's final record, once that has been committed. The record is never made again,
// whatever becomes of the store.
type Done struct {
	Record    record.Task `json:"record"`
	HadCgroup bool        `json:"had_cgroup,omitempty"`
}

// Launches counts the launches inside a task that have the same name.
type Launches struct {
	ID      string       `json:"id"` // of the task
	Repeats runs.Repeats `json:"repeats"`
}

// Begin is the first line. Inodes in the later lines hold only in its boot, and pids only in its pid namespace.
type Begin struct {
	Version  int    `json:"version"`
	Boot     string `json:"boot"`
	PIDSpace string `json:"pid_space"`
	Resident bool   `json:"resident,omitempty"` // a daemon began the step
	Rewrites int    `json:"rewrites,omitempty"` // how often the file has been written anew
	Spec     Spec   `json:"spec"`
}

// Spec is the part of a gather.StepSpec that outlives a restart.
type Spec struct {
	record.StepKey
	record.Request
	Start         record.Time   `json:"start"`
	FirstRank     int           `json:"first_rank,omitempty"`
	Tasks         int           `json:"tasks,omitempty"`
	Interval      time.Duration `json:"interval_ns,omitempty"`
	Label         string        `json:"label,omitempty"`
	Owner         Process       `json:"owner,omitzero"`
	KillLeftovers bool          `json:"kill_leftovers,omitempty"`
	Grace         time.Duration `json:"grace_ns,omitempty"`
	Limit         bool          `json:"limit,omitempty"`
	Watched       *Watched      `json:"watched,omitempty"`
}

// Watched is the stored form of a gather.Watched.
type Watched struct {
	Step []string `json:"step"`
	Job  []string `json:"job"`
}

// Process is the stored form of a gather.Process.
type Process struct {
	PID   int    `json:"pid"`
	Ticks uint64 `json:"ticks"`
}

// Task says who a task is and where its cgroup lies.
type Task struct {
	ID       string            `json:"id"`
	Rank     record.Int        `json:"rank"`
	Start    record.Time       `json:"start"`
	Process  Process           `json:"process,omitzero"`
	Reporter Process           `json:"reporter,omitzero"`
	Cgroup   hierarchy.Address `json:"cgroup,omitempty"`
	Flags    record.Flags      `json:"flags,omitempty"`
	Launcher string            `json:"launcher,omitempty"` // the id of the task from which it descends
	Children ChildUsage        `json:"absorbed,omitzero"`
	Placed   bool              `json:"placed,omitempty"` // false while it is on its way into its cgroup
}

// TaskExit says how a task's main process ended.
type TaskExit struct {
	ID string `json:"id"`
	Exit
}

// Exit is the stored form of a gather.Exit.
type Exit struct {
	Code   record.Int   `json:"code,omitzero"`
	Signal record.Int   `json:"signal,omitzero"`
	At     record.Time  `json:"at,omitzero"`
	State  record.State `json:"state,omitempty"`
	Flags  record.Flags `json:"flags,omitempty"`
	Used   sampler.Exit `json:"used,omitzero"`
}

// Peak saves the usage of a task or of the step, whose estimated peak cannot be read from the cgroup again.
type Peak struct {
	ID    string       `json:"id"`
	Usage record.Usage `json:"usage"`
}

// ChildUsage is the part of a launcher's counters that was used by ranks which are tasks of their own.
// The counters that the first release knew have fixed keys, and any other is in Others.
type ChildUsage struct {
	Ranks       int64            `json:"ranks"` // how many have ended
	CPUUserUS   int64            `json:"cpu_user_us"`
	CPUSystemUS int64            `json:"cpu_system_us"`
	MajorFaults int64            `json:"major_faults"`
	ReadBytes   int64            `json:"read_bytes"`
	WriteBytes  int64            `json:"write_bytes"`
	Others      map[string]int64 `json:"others,omitempty"` // by the figure's key
}

// Of returns the amount of the figure that has this key.
func (c *ChildUsage) Of(key string) int64 {
	if field := c.fixedField(key); field != nil {
		return *field
	}
	return c.Others[key]
}

// Add raises the amount of the figure that has this key. Copies of c do not change.
func (c *ChildUsage) Add(key string, amount int64) {
	if field := c.fixedField(key); field != nil {
		*field += amount
		return
	}
	others := map[string]int64{}
	maps.Copy(others, c.Others)
	others[key] += amount
	c.Others = others
}

func (c *ChildUsage) fixedField(key string) *int64 {
	switch key {
	case "cpu_user_us":
		return &c.CPUUserUS
	case "cpu_system_us":
		return &c.CPUSystemUS
	case "major_faults":
		return &c.MajorFaults
	case "read_bytes":
		return &c.ReadBytes
	case "write_bytes":
		return &c.WriteBytes
	}
	return nil
}

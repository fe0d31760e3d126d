package slurm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// maxReportBytes allows for about 100,000 tasks on one node.
const maxReportBytes = 64 << 20

// Report is what the plugin knows of one step on one node.
type Report struct {
	Version int `json:"v"`
	record.StepKey
	record.Request
	record.Allocation
	Start      record.Time  `json:"start"`  // of all its tasks too
	End        record.Time  `json:"end"`    // only in the final report
	Cause      record.State `json:"cause"`  // why Slurm killed the step, if the controller said
	Missed     bool         `json:"missed"` // the daemon once failed to answer, so the plugin may know more
	Spool      string       `json:"spool"`
	MemoryDir  string       `json:"memory_dir"`
	CPUAcctDir string       `json:"cpuacct_dir"`
	JobDir     string       `json:"job_dir"`
	Tasks      []taskReport `json:"tasks"`

	JobWaitStatus record.Int `json:"job_wait_status"`

	anyOOM bool // the kernel killed a process in some task for lack of memory
}

// taskReport is what the plugin knows of one task.
type taskReport struct {
	Rank        record.Int  `json:"rank"`
	PID         int         `json:"pid"`
	Dir         string      `json:"dir"`
	CPUAcctName string      `json:"cpuacct_name"` // if it differs from Dir
	End         record.Time `json:"end"`
	WaitStatus  record.Int  `json:"wait_status"`
	Leftovers   bool        `json:"leftovers"`

	// These figures cover only the main process and the children that it waited for.
	WaitedUserUS     record.Int `json:"waited_user_us"`
	WaitedSystemUS   record.Int `json:"waited_system_us"`
	WaitedReadBytes  record.Int `json:"waited_read_bytes"`
	WaitedWriteBytes record.Int `json:"waited_write_bytes"`

	record.Usage // as the plugin read it
}

// ReadReport reads and checks a report. It starts at the beginning, wherever the writer left the offset.
func ReadReport(from io.ReaderAt) (*Report, error) {
	text, err := io.ReadAll(io.NewSectionReader(from, 0, maxReportBytes+1))
	if err != nil {
		return nil, fmt.Errorf("reading the report: %w", err)
	}
	if len(text) > maxReportBytes {
		return nil, fmt.Errorf("the report is larger than %d MiB", maxReportBytes>>20)
	}
	r := new(Report)
	if err := json.Unmarshal(text, r); err != nil {
		return nil, fmt.Errorf("the report is not valid: %.200s", err.Error())
	}
	r.Origin = record.OriginSlurm
	r.Cluster, r.Node = asID(r.Cluster), asID(r.Node)
	r.JobExitCode, r.JobSignal = splitWaitStatus(r.JobWaitStatus)
	r.anyOOM = slices.ContainsFunc(r.Tasks, func(task taskReport) bool { return task.OOMKills.Or(0) > 0 })
	return r, r.check()
}

// splitWaitStatus returns either the exit code or the signal, or neither for an unknown status.
func splitWaitStatus(raw record.Int) (code, signal record.Int) {
	switch status := syscall.WaitStatus(raw.Or(0)); {
	case !raw.Known():
	case status.Signaled():
		signal = record.Known(int64(status.Signal()))
	default:
		code = record.Known(int64(status.ExitStatus() & 0xff))
	}
	return code, signal
}

// asID fits a name from slurm.conf to the rules for ids, which are stricter than Slurm's.
func asID(name string) string {
	id := strings.Map(func(c rune) rune {
		if record.CheckID("", string(c)) != nil {
			return '_'
		}
		return c
	}, strings.ReplaceAll(name, "..", "__"))
	return cmp.Or(id[:min(len(id), 64)], "unknown")
}

func (r *Report) check() error {
	if r.Version != 1 {
		return fmt.Errorf(`the report has "v":%d, and this acctd reads only 1`, r.Version)
	}
	err := cmp.Or(record.CheckID("job id", r.Job), record.CheckID("run id", r.Run), record.CheckID("step id", r.Step))
	if err != nil {
		return err
	}
	if r.Attempt < 1 || !r.Start.Known() || len(r.Tasks) == 0 {
		return errors.New(`the report needs "attempt", "start" and "tasks"`)
	}
	if r.Cause != "" && (!r.Cause.Valid() || !r.Cause.Final()) {
		return fmt.Errorf("%.40q is not a cause of an end", r.Cause)
	}
	ranks := make(map[record.Int]bool, len(r.Tasks))
	for i := range r.Tasks {
		task := &r.Tasks[i]
		if task.Rank.Or(-1) < 0 || ranks[task.Rank] {
			return fmt.Errorf(`task %d of the report needs a "rank" of its own`, i)
		}
		for _, dir := range []string{task.Dir, task.CPUAcctName} {
			if dir != "" && !filepath.IsLocal(dir) {
				return fmt.Errorf("%.40q is not the name of a task's directory", dir)
			}
		}
		ranks[task.Rank] = true
	}
	return nil
}

func (r *Report) checkFinal() error {
	if !r.End.Known() {
		return errors.New(`a final report needs "end"`)
	}
	return nil
}

func (r *Report) id() string { return r.StepID(r.Start) }

func (r *Report) taskID(task *taskReport) string { return r.TaskID(task.Rank, r.Start) }

// stepSpec describes the reported step to the gatherer, given the slurmstepd that runs it.
func (r *Report) stepSpec(owner gather.Process) gather.StepSpec {
	watched := &gather.Watched{Step: r.dirs("", "")}
	if r.JobDir != "" {
		watched.Job = []string{r.JobDir}
	}
	return gather.StepSpec{StepKey: r.StepKey, Request: r.Request, Start: r.Start, Owner: owner, Watched: watched}
}

// dirs returns the cgroups of the given names below the step's, in those hierarchies where the step has one.
func (r *Report) dirs(memoryName, cpuName string) (dirs []string) {
	if r.MemoryDir != "" {
		dirs = append(dirs, filepath.Join(r.MemoryDir, memoryName))
	}
	if r.CPUAcctDir != "" {
		dirs = append(dirs, filepath.Join(r.CPUAcctDir, cpuName))
	}
	return dirs
}

// taskDirs returns the cgroups that are a task's own.
func (r *Report) taskDirs(task *taskReport) []string {
	if task.Dir == "" {
		return nil
	}
	return r.dirs(task.Dir, cmp.Or(task.CPUAcctName, task.Dir))
}

// outcome says how a task ended. The step's cause applies only to the tasks that it can have ended.
func (r *Report) outcome(task *taskReport) record.Outcome {
	outcome := record.Outcome{State: record.Unknown, Start: r.Start, End: cmp.Or(task.End, r.End).Max(r.Start)}
	if task.Leftovers {
		outcome.Flags = outcome.Flags.With(record.Leftovers)
	}
	if !task.WaitStatus.Known() {
		return outcome
	}
	outcome.ExitCode, outcome.Signal = splitWaitStatus(task.WaitStatus)

	shellStatus := outcome.Status().Or(0)
	stopped := shellStatus == 128+int64(syscall.SIGTERM) || shellStatus == 128+int64(syscall.SIGKILL)
	script := r.Step == record.BatchStep || r.Step == record.InteractiveStep // its status hides how its commands ended
	amongTheLast := r.End.Time().Sub(outcome.End.Time()) < 2*time.Second
	switch {
	case shellStatus == 0:
		outcome.State = record.Completed
	case outcome.Signal == record.Known(int64(syscall.SIGKILL)) && task.OOMKills.Or(0) > 0 && (r.Cause == "" || !amongTheLast):
		outcome.State = record.OutOfMemory
	case r.Cause != "" && (stopped || script):
		outcome.State = r.Cause
	case stopped && outcome.Signal.Known() && !r.anyOOM: // scancel of one step leaves no other trace
		outcome.State = record.Cancelled
	default:
		outcome.State = record.Failed
	}
	return outcome
}

// exit returns the end of a task that the gatherer watches.
func (r *Report) exit(task *taskReport) gather.Exit {
	outcome := r.outcome(task)
	return gather.Exit{
		Code: outcome.ExitCode, Signal: outcome.Signal, At: outcome.End, State: outcome.State, Flags: outcome.Flags,
		Used: sampler.Exit{
			CPUUserUS: task.WaitedUserUS, CPUSystemUS: task.WaitedSystemUS,
			ReadBytes: task.WaitedReadBytes, WriteBytes: task.WaitedWriteBytes,
		},
	}
}

// record returns a task's record from the report alone.
func (r *Report) record(task *taskReport) record.Task {
	final := record.Task{
		ID: r.taskID(task), StepKey: r.StepKey, Rank: task.Rank, Request: r.Request,
		Outcome: r.outcome(task), Usage: task.Usage,
	}
	final.Peak = record.Peak{}
	if task.MaxRSSBytes.Known() {
		peak := record.Peak{MaxRSSBytes: task.MaxRSSBytes, MaxRSSHighBytes: task.MaxChargedBytes}
		final.Peak = atLeast(peak, record.Known(task.MaxRSSLowBytes.Or(0)))
	}
	if task.ReadBytes.Known() && task.mayLackIO() {
		final.Flags = final.Flags.With(record.IOPartial)
	}
	return final
}

// mayLackIO reports whether the task had processes whose I/O the plugin did not see. The plugin sees
// only the I/O of processes that were waited for, while the cgroup counts the CPU time of all.
func (task *taskReport) mayLackIO() bool {
	const slackUS = 5000
	used := task.CPUUS().Or(0)
	waited := task.WaitedUserUS.Add(task.WaitedSystemUS).Or(0)
	return used > 0 && (used > waited+waited/100+slackUS || !task.WaitedReadBytes.Known())
}

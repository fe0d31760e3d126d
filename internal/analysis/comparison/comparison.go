// Package comparison sets acctd's figures for the steps of Slurm jobs beside those that sacct has, and finds
// out why they differ.
package comparison

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/acctd/acctd/record"
)

// Step is one step on all its nodes, as both sides measured it. It is a line of "acctd compare --json".
type Step struct {
	record.JobKey
	Step string `json:"step"`

	// Tasks and Nodes count those that acctd has records of.
	Tasks int `json:"tasks"`
	Nodes int `json:"nodes"`
	// SacctTasks and SacctNodes are unknown if sacct does not list the step.
	SacctTasks record.Int `json:"sacct_tasks"`
	SacctNodes record.Int `json:"sacct_nodes"`

	MaxRSSBytes Figure `json:"max_rss_bytes"` // of the largest task
	CPUUS       Figure `json:"cpu_us"`        // this and the next two are sums over the tasks
	ReadBytes   Figure `json:"read_bytes"`
	WriteBytes  Figure `json:"write_bytes"`

	MaxRSSSource    record.Source `json:"max_rss_source"`    // of acctd's largest task
	MaxChargedBytes record.Int    `json:"max_charged_bytes"` // the highest of any task
}

// Figures returns MaxRSS, CPU time, bytes read and bytes written, in that order.
func (s *Step) Figures() []Figure { return []Figure{s.MaxRSSBytes, s.CPUUS, s.ReadBytes, s.WriteBytes} }

// IsPartial reports whether acctd has records of only some of the step's tasks.
func (s *Step) IsPartial() bool {
	return s.SacctTasks.Or(0) > int64(s.Tasks) || s.SacctNodes.Or(0) > int64(s.Nodes)
}

// Figure is one quantity according to each side.
type Figure struct {
	Acctd   record.Int `json:"acctd"`
	Sacct   record.Int `json:"sacct"`
	Verdict Verdict    `json:"verdict"`
}

// Verdict says that two figures agree, or why they do not.
type Verdict string

// The verdicts on figures that could be compared.
const (
	Agree        Verdict = "agree"
	ShortTask    Verdict = "short_task"    // the largest task ran for less than Slurm's interval
	Spike        Verdict = "spike"         // it held more than sacct says for less than Slurm's interval
	PageCache    Verdict = "page_cache"    // sacct's figure lies between acctd's peak and the peak with cache
	SharedMemory Verdict = "shared_memory" // sacct's figure is acctd's without the shared memory
	EachProcess  Verdict = "each_process"  // sacct's figure fits a sum over processes that share pages
	Estimate     Verdict = "estimate"      // sacct's figure lies within the bounds of acctd's estimate
	Leftovers    Verdict = "leftovers"     // processes ran on after Slurm's last poll of their task
	LastPoll     Verdict = "last_poll"     // what sacct lacks can have come after Slurm's last periodic poll
	Rounding     Verdict = "rounding"      // the CPU times are at most a second apart for each task
	SomeTasks    Verdict = "some_tasks"    // acctd lacks the records of some tasks
	Minimum      Verdict = "minimum"       // acctd has flagged its own figure as a minimum
	Unexplained  Verdict = "unexplained"   // the figures support none of those reasons
)

// The verdicts on figures that could not be compared.
const (
	StillRunning  Verdict = "running"
	NoSacctFigure Verdict = "no_sacct_figure"
	NoAcctdFigure Verdict = "no_acctd_figure"
)

// Compared reports whether both sides had a final figure.
func (v Verdict) Compared() bool {
	return v != StillRunning && v != NoSacctFigure && v != NoAcctdFigure
}

// Records is where acctd's figures come from.
type Records interface {
	Steps(context.Context, record.Query) iter.Seq2[record.Step, error]
	Tasks(context.Context, record.Query) iter.Seq2[record.Task, error]
	History(context.Context, record.Query) iter.Seq2[record.History, error]
}

// Comparer compares the two sides.
type Comparer struct {
	Records Records
	// Sacct returns every attempt of the steps of some jobs, on all clusters.
	Sacct func(ctx context.Context, jobs []string) ([]SacctStep, error)
	// Interval is the time between two of Slurm's periodic polls.
	Interval time.Duration
}

// stepsPerCall is how many steps one call of sacct serves. It keeps the command line short.
const stepsPerCall = 1000

// Steps compares the steps that the query selects and that Slurm ran. The stream ends at its first error.
func (c Comparer) Steps(ctx context.Context, query record.Query) iter.Seq2[Step, error] {
	return func(yield func(Step, error) bool) {
		parts, err := c.selected(ctx, query)
		if err != nil {
			yield(Step{}, err)
			return
		}
		for some := range slices.Chunk(parts, stepsPerCall) {
			listed, err := c.askSacct(ctx, some)
			if err != nil {
				yield(Step{}, err)
				return
			}
			for _, part := range some {
				step, err := c.compare(ctx, part, listed)
				if !yield(step, err) || err != nil {
					return
				}
			}
		}
	}
}

// selected names each step once, however many nodes it ran on. Its tasks are read by that name afterwards,
// because a query by time would leave out those that ended early.
func (c Comparer) selected(ctx context.Context, query record.Query) ([]record.Part, error) {
	var parts []record.Part
	seen := map[record.Part]bool{}
	for row, err := range c.Records.Steps(ctx, query) {
		if err != nil {
			return nil, err
		}
		part := record.Part{JobKey: row.JobKey, Name: row.Step}
		if row.Origin == record.OriginSlurm && !seen[part] {
			seen[part] = true
			parts = append(parts, part)
		}
	}
	return parts, nil
}

func (c Comparer) askSacct(ctx context.Context, parts []record.Part) (sacctSteps, error) {
	var jobs []string
	for _, part := range parts {
		jobs = append(jobs, part.Job)
	}
	steps, err := c.Sacct(ctx, slices.Compact(jobs))
	return indexSacctSteps(steps), err
}

func (c Comparer) compare(ctx context.Context, part record.Part, listed sacctSteps) (Step, error) {
	ours, err := readTasks(ctx, c.Records, part)
	if err != nil {
		return Step{}, err
	}
	theirs := listed.find(part, ours.outcome)
	step := Step{
		JobKey: part.JobKey, Step: part.Name,
		Tasks: len(ours.tasks), Nodes: len(ours.nodes), SacctTasks: theirs.Tasks, SacctNodes: theirs.Nodes,
		MaxRSSBytes:  Figure{Acctd: ours.largest.MaxRSSBytes, Sacct: theirs.MaxRSSBytes},
		CPUUS:        Figure{Acctd: ours.sum(record.Usage.CPUUS), Sacct: theirs.CPUUS},
		ReadBytes:    Figure{Acctd: ours.sum(bytesRead.inUsage), Sacct: theirs.ReadBytes},
		WriteBytes:   Figure{Acctd: ours.sum(bytesWritten.inUsage), Sacct: theirs.WriteBytes},
		MaxRSSSource: ours.largest.MaxRSSSource, MaxChargedBytes: ours.maxChargedBytes,
	}
	err = evidence{step: &step, ours: ours, theirs: theirs, interval: c.Interval}.judge(ctx)
	return step, err
}

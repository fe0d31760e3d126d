// Package jobview puts the records that each node keeps of a job together into the whole job, with its
// attempts, steps, ranks and outliers. Packages diagnosis and advice reason about that whole.
package jobview

import (
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/rowlag"
	"github.com/acctd/acctd/record"
)

// Job is one run of a job. Records of another origin, such as the ranks that `acctd exec` measured
// inside a Slurm job, describe the same processes and make a Job of their own.
type Job struct {
	record.JobKey
	Last    Attempt
	Earlier []Attempt   // those that were requeued, oldest first
	Now     record.Time // when the records were read

	suspensions []suspension // of the last attempt
}

// Attempt is one attempt of a job on all its nodes.
type Attempt struct {
	record.JobKey
	record.Outcome
	record.Allocation
	// EndInSlurm is known once the job is over for Slurm, though records of its other nodes may still be running.
	EndInSlurm record.Time
	Rows       Rows
	Nodes      []record.Job // the sum of the steps on each node, in order of name
	Steps      []*Step
	// Launches has the ranks that were found inside the tasks of those steps, which count their usage already.
	Launches    []*Step
	PeakProgram *PeakProgram  // nil if it is unknown
	Programs    []ProgramPeak // one for each name
}

// StepsAndLaunches returns all that has ranks to show.
func (a *Attempt) StepsAndLaunches() []*Step { return slices.Concat(a.Steps, a.Launches) }

// SilentNodes returns how many of the nodes that the attempt was given have no record. Nothing ran there, or
// their records are not among those that were read.
func (a *Attempt) SilentNodes() int {
	if a.Flags.Has(record.FromSacct) { // one record stands for all nodes of a step
		return 0
	}
	return max(int(a.JobNodes.Or(0))-len(a.Nodes), 0)
}

// ShortSteps returns the steps that ran on more nodes than they have records of.
func (a *Attempt) ShortSteps() (short []*Step) {
	for _, step := range a.Steps {
		if int64(len(step.Rows)) < step.Rows[0].StepNodes.Or(0) {
			short = append(short, step)
		}
	}
	return short
}

// MayLackCPUTime reports whether some task of the attempt may have used more CPU time than its record says.
func (a *Attempt) MayLackCPUTime() bool { return a.Flags.MissedEnd() || a.Flags.Has(record.CPUPartial) }

// Step is one step or launch on all its nodes. Only the steps of a job's last attempt have ranks and findings.
type Step struct {
	*outlier.Step // the ranks that are shown
	// Tasks has all tasks of a step, also those that hold ranks. It is empty for a launch.
	Tasks *outlier.Step
	// Inside has the launches that ran in those tasks.
	Inside []*Step
	// HoldsRanks says that ranks were found in each of its tasks. Those are shown as tasks, and not compared.
	HoldsRanks bool
	Rows       Rows // in order of node; for a launch they are made from its ranks
	Outcome    record.Outcome
	Findings   []outlier.Finding

	workedUntil map[*outlier.Rank]record.Time // of the tasks whose history shows work after their end
}

// Rank is a rank or task, and the step or launch that it belongs to.
type Rank struct {
	*outlier.Rank
	Step *Step
}

// ElapsedMS returns how long the job, a step or a rank ran, or has run so far.
func (j *Job) ElapsedMS(o record.Outcome) record.Int {
	if !o.State.Final() {
		o.End = j.Now
	}
	return o.ElapsedMS()
}

// RowLag returns how far the figures of the last attempt can be behind their last poll. It is 0 once all
// its steps have ended.
func (j *Job) RowLag() time.Duration {
	var lag time.Duration
	for i := range j.Last.Rows {
		if row := &j.Last.Rows[i]; !row.State.Final() {
			lag = max(lag, rowlag.Most(j.Now.Time().Sub(row.Start.Time())))
		}
	}
	return lag
}

// MemLimitBytes returns the step's memory limit on a node, or 0 if it has none.
func (s *Step) MemLimitBytes(node string) int64 { return s.request(node).MemLimitBytes.Or(0) }

func (s *Step) request(node string) record.Request {
	if row := s.RowOn(node); row != nil {
		return row.Request
	}
	return record.Request{}
}

// RowOn returns the step's record of a node, or nil.
func (s *Step) RowOn(node string) *record.Step {
	at := sort.Search(len(s.Rows), func(i int) bool { return s.Rows[i].Node >= node })
	if at == len(s.Rows) || s.Rows[at].Node != node {
		return nil
	}
	return &s.Rows[at]
}

// FullestNode returns the node with the highest simultaneous peak, or nil if no peak is known.
func FullestNode(nodes []record.Job) *record.Job {
	var fullest *record.Job
	for i := range nodes {
		node := &nodes[i]
		if node.MaxRSSBytes.Known() && (fullest == nil || node.MaxRSSBytes.Or(0) > fullest.MaxRSSBytes.Or(0)) {
			fullest = node
		}
	}
	return fullest
}

// Rows are the stored records of steps: one for each step and node.
type Rows []record.Step

// HadOOMKill reports whether the kernel killed any of their processes for lack of memory.
func (rows Rows) HadOOMKill() bool {
	return slices.ContainsFunc(rows, func(row record.Step) bool {
		return row.OOMKills.Or(0) > 0 || row.State == record.OutOfMemory
	})
}

// CPUUS returns their total CPU time, which is unknown if that of any row is.
func (rows Rows) CPUUS() record.Int {
	total := record.Known(0)
	for i := range rows {
		total = total.Add(rows[i].CPUUS())
	}
	return total
}

// HighestPeak returns the peak of the row that held the most memory.
func (rows Rows) HighestPeak() record.Peak {
	var peak record.Peak
	for i := range rows {
		if rows[i].MaxRSSBytes.Or(-1) > peak.MaxRSSBytes.Or(-1) {
			peak = rows[i].Peak
		}
	}
	return peak
}

// outcome returns the time from the first start to the last end, and the state that prevails.
func (rows Rows) outcome() record.Outcome {
	var all record.Outcome
	for i := range rows {
		row := &rows[i]
		all.State = all.State.Over(row.State)
		all.Flags = all.Flags.With(row.Flags...)
		all.Start, all.End = all.Start.Min(row.Start), all.End.Max(row.End)
	}
	if !all.State.Final() {
		all.End = record.Time{}
	}
	return all
}

// NeededBytes returns what a limit had to cover: max_needed_bytes, or for a record that lacks it MaxRSS.
func NeededBytes(usage *record.Usage) record.Int { return usage.MaxNeededBytes.Max(usage.MaxRSSBytes) }

// ArrayOf returns 900 for 900_37, and nothing for a job that is no member of an array.
func ArrayOf(job string) string {
	at := strings.LastIndexByte(job, '_')
	if _, err := strconv.ParseUint(job[at+1:], 10, 32); at < 1 || err != nil {
		return ""
	}
	return job[:at]
}

// Attempts returns all of them, oldest first.
func (j *Job) Attempts() []*Attempt {
	all := make([]*Attempt, 0, len(j.Earlier)+1)
	for i := range j.Earlier {
		all = append(all, &j.Earlier[i])
	}
	return append(all, &j.Last)
}

// Name returns the scheduler's name for the job, or else that of its first step.
func (j *Job) Name() string { return j.Last.Nodes[0].Name }

package sacct

import (
	"cmp"
	"maps"
	"slices"

	"github.com/acctd/acctd/record"
)

// The steps that Slurm makes itself.
const (
	batchStep       = "batch"
	externStep      = "extern"
	interactiveStep = "interactive"
)

// allocation is what a step or job was given on one node.
type allocation struct {
	cpus, memBytes record.Int
}

// row is a job or one of its steps, over all its nodes.
type row struct {
	record.JobKey
	record.Request
	record.Outcome
	step             string // empty for a job
	nodes            map[string]allocation
	tasks            int
	userUS, systemUS record.Int
	derived          record.Outcome // of a job: its worst step besides the batch script
	spreads          spreads        // of a step
	ranked           bool           // spreads is over ranks, not over launchers
}

func (r *row) isJob() bool { return r.step == "" }

// job is one attempt of a job.
type job struct {
	row
	steps []*row
}

// stepRow returns the row of a step's record on one node.
func stepRow(step *record.Step) *row {
	// Without a scheduler no CPUs are allocated, but programs that read sacct divide by their number.
	// So this assumes Slurm's default of one CPU for each task.
	cpus := step.CPUs.Or(int64(step.Tasks))
	return &row{
		JobKey: step.JobKey, Request: step.Request, Outcome: step.Outcome, step: step.Step,
		nodes: map[string]allocation{step.Node: {record.Known(cpus), step.MemLimitBytes}},
		tasks: step.Tasks, userUS: step.CPUUserUS, systemUS: step.CPUSystemUS,
	}
}

// merge adds another node's part of a step, or another step of a job.
func (r *row) merge(other *row) {
	r.Outcome = worst(r.Outcome, other.Outcome)
	r.tasks += other.tasks
	r.userUS, r.systemUS = r.userUS.Add(other.userUS), r.systemUS.Add(other.systemUS)
	r.TimeLimitMS = r.TimeLimitMS.Max(other.TimeLimitMS)
	r.JobName, r.JobRaw = cmp.Or(r.JobName, other.JobName), cmp.Or(r.JobRaw, other.JobRaw)
	r.Account = cmp.Or(r.Account, other.Account)
	r.Partition = cmp.Or(r.Partition, other.Partition)
	r.User = cmp.Or(r.User, other.User)
	for node, theirs := range other.nodes {
		ours := r.nodes[node]
		r.nodes[node] = allocation{ours.cpus.Max(theirs.cpus), ours.memBytes.Max(theirs.memBytes)}
	}
}

// worst returns the outcome that covers a and b.
func worst(a, b record.Outcome) record.Outcome {
	return record.SumSteps([]record.Step{{Outcome: a}, {Outcome: b}}).Outcome
}

// addTask counts a task of this step. A launcher such as mpirun counts only in a step without ranks.
func (r *row) addTask(task *record.Task) {
	if task.Rank.Known() && !r.ranked {
		r.spreads, r.ranked = spreads{}, true
	}
	if task.Rank.Known() == r.ranked {
		r.spreads.add(task)
	}
}

// sumSteps returns the job of one or more steps.
func sumSteps(steps []*row) *job {
	slices.SortFunc(steps, func(a, b *row) int {
		return cmp.Or(compareTimes(a.Start, b.Start), compareSteps(a.step, b.step))
	})
	j := &job{row: *steps[0], steps: steps}
	j.step, j.nodes = "", maps.Clone(j.nodes)
	for _, step := range steps[1:] {
		j.merge(step)
	}
	j.Name = cmp.Or(j.JobName, j.Name)
	j.decideOutcome()
	slices.SortFunc(steps, func(a, b *row) int { return compareSteps(a.step, b.step) })
	return j
}

// decideOutcome follows Slurm: a job with a batch script ends as the script did, whatever became of
// its steps, and the extern step is ignored.
func (j *job) decideOutcome() {
	var script, launched *record.Outcome
	for _, step := range j.steps {
		switch {
		case step.step == externStep:
		case step.step == batchStep || step.step == interactiveStep:
			script = &step.Outcome
		case launched == nil:
			launched = &step.Outcome
		default:
			launched = new(worst(*launched, step.Outcome))
		}
	}
	j.derived = record.Outcome{ExitCode: record.Known(0)}
	if launched != nil {
		j.derived = *launched
	}
	deciding := cmp.Or(script, launched)
	if deciding != nil && j.State.Final() {
		j.State = deciding.State
		j.ExitCode, j.Signal = deciding.ExitCode, deciding.Signal
	}
}

func compareTimes(a, b record.Time) int { return a.Time().Compare(b.Time()) }

// compareSteps puts Slurm's own steps first.
func compareSteps(a, b string) int {
	own := []string{interactiveStep, externStep, batchStep}
	return cmp.Or(cmp.Compare(slices.Index(own, b), slices.Index(own, a)), compareNatural(a, b))
}

// allocated returns the CPUs and memory over all nodes.
func (r *row) allocated() allocation {
	sum := allocation{record.Known(0), record.Known(0)}
	for _, s := range r.nodes {
		sum = allocation{sum.cpus.Add(s.cpus), sum.memBytes.Add(s.memBytes)}
	}
	return sum
}

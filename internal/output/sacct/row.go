package sacct

import (
	"cmp"
	"maps"
	"slices"

	"github.com/acctd/acctd/internal/base/hostlist"
	"github.com/acctd/acctd/record"
)

// resources is what a step or job was given, on one node or on all.
type resources struct {
	cpus, memBytes, gpus record.Int
}

// row is a job or one of its steps, over all its nodes.
type row struct {
	record.JobKey
	record.Request
	record.Outcome
	record.Allocation
	step             string // empty for a job
	nodes            map[string]resources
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
		JobKey: step.JobKey, Request: step.Request, Outcome: step.Outcome, Allocation: step.Allocation, step: step.Step,
		nodes: map[string]resources{step.Node: {record.Known(cpus), step.MemLimitBytes, step.GPUs}},
		tasks: step.Tasks, userUS: step.CPUUserUS, systemUS: step.CPUSystemUS,
	}
}

// merge adds another node's part of a step, or another step of a job.
func (r *row) merge(other *row) {
	if other.hasLaterWord(r) {
		r.JobName, r.Account, r.Partition = other.JobName, other.Account, other.Partition
		r.TimeLimitMS = other.TimeLimitMS
	} else if !r.JobNodes.Known() {
		r.TimeLimitMS = r.TimeLimitMS.Max(other.TimeLimitMS)
	}
	r.Outcome = worst(r.Outcome, other.Outcome)
	r.Allocation = r.With(other.Allocation)
	r.tasks += other.tasks
	r.userUS, r.systemUS = r.userUS.Add(other.userUS), r.systemUS.Add(other.systemUS)
	r.JobName, r.JobRaw = cmp.Or(r.JobName, other.JobName), cmp.Or(r.JobRaw, other.JobRaw)
	r.Account = cmp.Or(r.Account, other.Account)
	r.Partition = cmp.Or(r.Partition, other.Partition)
	r.User = cmp.Or(r.User, other.User)
	for node, theirs := range other.nodes {
		ours := r.nodes[node]
		r.nodes[node] = resources{ours.cpus.Max(theirs.cpus), ours.memBytes.Max(theirs.memBytes), ours.gpus.Max(theirs.gpus)}
	}
}

// hasLaterWord reports whether r has heard from Slurm's controller later than other. A job's name and limits
// can be changed while it runs.
func (r *row) hasLaterWord(other *row) bool {
	return r.JobNodes.Known() && (!other.JobNodes.Known() || !r.End.Known() || compareTimes(r.End, other.End) >= 0)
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

// decideOutcome follows Slurm, for jobs of every origin.
func (j *job) decideOutcome() {
	var verdict record.Verdict
	for _, step := range j.steps {
		verdict.Add(step.step, step.Outcome, step.Allocation)
	}
	j.Outcome, j.Allocation = verdict.Decide(j.Outcome), verdict.Allocation
	j.derived = verdict.Launched()
	if j.derived.State == "" {
		j.derived = record.Outcome{ExitCode: record.Known(0)}
	}
	if j.State.Final() {
		j.End = cmp.Or(verdict.End(), j.End)
	}
	j.Start = cmp.Or(j.JobStart, j.Start)
	for _, step := range j.steps {
		if step.step == record.ExternStep { // it lasts as long as the job, and has all its nodes
			step.JobAllocation = j.JobAllocation
		}
		if step.step == record.ExternStep || step.step == record.BatchStep { // sacct gives both the job's start
			step.Start = j.Start
		}
	}
}

// endWith gives a part of a heterogeneous job the outcome of the first part, which has the script, unless
// Slurm has told its own.
func (j *job) endWith(leaders []*job) {
	for _, leader := range leaders {
		together := leader.UID == j.UID && leader.Cluster == j.Cluster && leader.JobStart == j.JobStart
		if together && j.JobStart.Known() && j.JobState == "" && j.State.Final() {
			j.State, j.ExitCode, j.Signal, j.End = leader.State, leader.ExitCode, leader.Signal, leader.End
			j.JobState = leader.JobState
		}
	}
}

func compareTimes(a, b record.Time) int { return a.Time().Compare(b.Time()) }

// compareSteps puts Slurm's own steps first.
func compareSteps(a, b string) int {
	own := []string{record.InteractiveStep, record.ExternStep, record.BatchStep}
	return cmp.Or(cmp.Compare(slices.Index(own, b), slices.Index(own, a)), hostlist.CompareNatural(a, b))
}

// hasJobsAllocation reports whether the row has all that Slurm gave the job, and that is known.
func (r *row) hasJobsAllocation() bool {
	return r.JobNodes.Known() && (r.isJob() || r.step == record.ExternStep)
}

// allocated returns the resources over all nodes.
func (r *row) allocated() resources {
	if r.hasJobsAllocation() {
		return resources{r.JobCPUs, r.JobMemBytes, r.JobGPUs}
	}
	sum := resources{cpus: record.Known(0), memBytes: record.Known(0)}
	for _, s := range r.nodes {
		sum = resources{sum.cpus.Add(s.cpus), sum.memBytes.Add(s.memBytes), sum.gpus.AddKnown(s.gpus)}
	}
	return sum
}

func (r *row) countNodes() int64 {
	if r.hasJobsAllocation() {
		return r.JobNodes.Or(0)
	}
	return int64(len(r.nodes))
}

// hosts returns the names of the nodes.
func (r *row) hosts() []string {
	if r.hasJobsAllocation() {
		if hosts, _ := hostlist.Expand(r.JobNodeList); len(hosts) > 0 {
			return hosts
		}
	}
	return slices.Collect(maps.Keys(r.nodes))
}

// slurmState is the state as sacct has it. A step that was killed is CANCELLED, whatever the reason.
func (r *row) slurmState() record.State {
	killed := r.State == record.Timeout || r.State == record.Requeued || r.State == record.NodeFail
	switch {
	case r.State == record.Running && r.SuspendedSince.Known():
		return "SUSPENDED"
	case r.isJob() && r.State.Final() && r.JobState != "":
		return record.State(r.JobState)
	case !r.isJob() && (r.State == record.Failed && r.Signal.Known() || killed && r.Origin == record.OriginSlurm):
		return record.Cancelled
	}
	return r.State
}

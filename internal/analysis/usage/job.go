// Package usage sets what jobs were given against what they used, over a period and by user, account or the like.
package usage

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/base/hostlist"
	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// Amounts is what a job had and used, on one node or on all. Its JSON keys are stored in the cluster's database.
type Amounts struct {
	CPUs        record.Int `json:"cpus,omitzero"`
	CPUUS       record.Int `json:"cpu_us,omitzero"`
	MemBytes    record.Int `json:"mem_bytes,omitzero"`
	NeededBytes record.Int `json:"needed_bytes,omitzero"`
	GPUs        record.Int `json:"gpus,omitzero"`
	GPUBusyUS   record.Int `json:"gpu_busy_us,omitzero"`
}

// Fields returns all of them, in the order of their columns.
func (a *Amounts) Fields() [6]*record.Int {
	return [...]*record.Int{&a.CPUs, &a.CPUUS, &a.MemBytes, &a.NeededBytes, &a.GPUs, &a.GPUBusyUS}
}

// Node is one node's part of a job.
type Node struct {
	Name string `json:"node"`
	Amounts
	Pace Pace `json:"pace,omitempty"`
}

// Job is one attempt of a job, cut down to what its usage needs. It is kept when its records are pruned.
type Job struct {
	record.JobKey
	User      string       `json:"user"`
	Account   string       `json:"account"`
	Partition string       `json:"partition"`
	Name      string       `json:"name"`
	State     record.State `json:"state"`
	Start     record.Time  `json:"start"`
	End       record.Time  `json:"end"`    // of one that runs, the time at which it was read
	RanMS     record.Int   `json:"ran_ms"` // without suspensions
	Steps     int          `json:"steps"`  // how many records it was made from
	Amounts
	Nodes []Node `json:"-"`
}

// Overlaps reports whether two jobs have one id, and ran at the same time. Slurm's times are whole seconds.
func (j *Job) Overlaps(other *Job) bool {
	return j.Job == other.Job && j.Start.Time().Before(other.End.Time().Add(time.Second)) &&
		other.Start.Time().Before(j.End.Time().Add(time.Second))
}

// Of streams the jobs that steps add up to, and counts each once. The steps are in order.
func Of(steps iter.Seq2[record.Step, error], now record.Time) iter.Seq2[Job, error] {
	return func(yield func(Job, error) bool) {
		var rows jobview.Rows // of one id
		flush := func() bool {
			for _, job := range ofOneID(rows, now) {
				if !yield(job, nil) {
					return false
				}
			}
			rows = rows[:0]
			return true
		}
		for row, err := range steps {
			if err != nil {
				yield(Job{}, err)
				return
			}
			if len(rows) > 0 && rows[0].Job != row.Job && !flush() {
				return
			}
			rows = append(rows, row)
		}
		flush()
	}
}

func ofOneID(rows jobview.Rows, now record.Time) (jobs []Job) {
	uses := schema.Uses{}
	for i := range rows {
		uses.Add(&rows[i])
	}
	key := func(row *record.Step) record.JobKey { return uses.Key(row.JobKey, row.Start) }
	if !slices.ContainsFunc(rows, func(row record.Step) bool { return key(&row) != row.JobKey }) {
		key = func(row *record.Step) record.JobKey { return row.JobKey }
	} else {
		slices.SortStableFunc(rows, func(a, b record.Step) int { return key(&a).Compare(key(&b)) })
	}
	for len(rows) > 0 {
		count := 1
		for count < len(rows) && key(&rows[count]) == key(&rows[0]) {
			count++
		}
		if job := ofAttempt(jobview.Of(rows[:count], now)); job.Start.Known() {
			jobs = append(jobs, job)
		}
		rows = rows[count:]
	}
	all := slices.Clone(jobs)
	return slices.DeleteFunc(jobs, func(job Job) bool {
		return slices.ContainsFunc(all, func(other Job) bool { return other.Covers(&job) })
	})
}

// Covers reports whether the other job is a second record of this one, by an origin that sees less: an import of
// what was measured, or ranks that acctd exec measured inside a job of Slurm.
func (j *Job) Covers(other *Job) bool {
	order := []record.Origin{record.OriginRun, record.OriginExec, record.OriginImport, record.OriginSlurm}
	better := slices.Index(order, j.Origin) > max(slices.Index(order, other.Origin), 1)
	sameOwner := j.UID == other.UID || other.Origin == record.OriginImport && j.Cluster == other.Cluster
	return better && sameOwner && j.Overlaps(other)
}

func ofAttempt(view *jobview.Job) Job {
	attempt := &view.Last
	first := &attempt.Nodes[0]
	job := Job{
		JobKey: view.JobKey, User: first.User, Account: first.Account, Partition: first.Partition, Name: first.Name,
		State: attempt.State, Steps: len(attempt.Rows),
	}
	job.setSpan(view)
	for i := range attempt.Nodes {
		job.Nodes = append(job.Nodes, nodeOf(attempt, &attempt.Nodes[i]))
	}
	if attempt.Flags.Has(record.FromSacct) {
		job.Nodes = spreadEvenly(attempt, job.Nodes)
	} else {
		setPaces(attempt, job.Nodes)
	}
	job.Amounts = job.Nodes[0].Amounts
	for i := range job.Nodes[1:] {
		for field, amount := range job.Nodes[i+1].Fields() {
			*job.Fields()[field] = job.Fields()[field].Add(*amount)
		}
	}
	job.takeAllocation(attempt)
	if attempt.Flags.MissedEnd() || len(attempt.ShortSteps()) > 0 {
		job.CPUUS = record.Int{} // a minimum would pass for idleness
	}
	return job
}

// setSpan takes Slurm's own times where they are known, since those are what a site charges for.
func (j *Job) setSpan(view *jobview.Job) {
	attempt := &view.Last
	j.Start, j.End = cmp.Or(attempt.JobStart, attempt.Start), cmp.Or(attempt.EndInSlurm, attempt.End)
	if !attempt.State.Final() {
		j.End = cmp.Or(attempt.EndInSlurm, view.Now)
	}
	if attempt.JobStart.Known() {
		j.End = record.At(j.End.Time().Truncate(time.Second))
	}
	if j.End.Known() {
		elapsed := record.Outcome{Start: j.Start, End: j.End}.ElapsedMS().Or(0)
		j.RanMS = record.Known(max(elapsed-attempt.SuspendedUntil(j.End), 0))
	}
	j.End = j.End.Max(j.Start)
}

func nodeOf(attempt *jobview.Attempt, sum *record.Job) Node {
	node := Node{Name: sum.Node, Amounts: Amounts{
		CPUs: sum.CPUs, CPUUS: record.Known(0), MemBytes: sum.MemLimitBytes, NeededBytes: jobview.NeededBytes(&sum.Usage), GPUs: sum.GPUs,
	}}
	if !sum.Flags.Has(record.GPUPartial) { // a minimum would pass for idleness
		node.GPUBusyUS = sum.GPUBusyUS
	}
	for _, step := range attempt.Steps {
		row := step.RowOn(sum.Node)
		switch {
		case row == nil:
		case row.Step == record.ExternStep && sum.Steps > 1: // it often goes unmeasured, and holds next to nothing
			node.CPUUS = node.CPUUS.Add(record.Known(row.CPUUS().Or(0)))
		default:
			node.CPUUS = node.CPUUS.Add(row.CPUUS())
		}
		if row != nil && !sum.CPUs.Known() { // as in a report, each task then counts as one CPU
			node.CPUs = node.CPUs.Max(record.Known(int64(row.Tasks)))
		}
	}
	return node
}

// spreadEvenly is for a job from sacct, which has one record for all nodes of a step.
func spreadEvenly(attempt *jobview.Attempt, recorded []Node) []Node {
	names, _ := hostlist.Expand(attempt.JobNodeList)
	if len(names) < 2 {
		return recorded
	}
	each := Amounts{CPUUS: record.Known(0)}
	for _, node := range recorded {
		each.CPUUS, each.NeededBytes = each.CPUUS.Add(node.CPUUS), each.NeededBytes.Max(node.NeededBytes)
	}
	each.CPUUS = divide(each.CPUUS, len(names))
	each.CPUs, each.MemBytes = divide(attempt.JobCPUs, len(names)), divide(attempt.JobMemBytes, len(names))
	each.GPUs = divide(attempt.JobGPUs, len(names))
	nodes := make([]Node, len(names))
	for i, name := range names {
		nodes[i] = Node{Name: name, Amounts: each}
	}
	return nodes
}

func divide(amount record.Int, parts int) record.Int {
	if n, known := amount.Get(); known {
		return record.Known(n / int64(parts))
	}
	return amount
}

// takeAllocation replaces what the steps had by what the job had. A step may have a part of its node's share,
// and a node may have run nothing, so the rest is divided among the nodes.
func (j *Job) takeAllocation(attempt *jobview.Attempt) {
	names, _ := hostlist.Expand(attempt.JobNodeList)
	recorded := map[string]bool{}
	for _, node := range j.Nodes {
		recorded[node.Name] = true
	}
	for _, name := range names {
		if !recorded[name] {
			j.Nodes = append(j.Nodes, Node{Name: name, Amounts: Amounts{CPUUS: record.Known(0), NeededBytes: record.Known(0)}})
		}
	}
	for _, resource := range []struct {
		total record.Int
		in    func(*Amounts) *record.Int
	}{
		{attempt.JobCPUs, func(a *Amounts) *record.Int { return &a.CPUs }},
		{attempt.JobMemBytes, func(a *Amounts) *record.Int { return &a.MemBytes }},
		{attempt.JobGPUs, func(a *Amounts) *record.Int { return &a.GPUs }},
	} {
		left, known := resource.total.Get()
		if !known {
			continue
		}
		*resource.in(&j.Amounts) = resource.total
		even := left / int64(len(j.Nodes))
		for i := range j.Nodes {
			left -= resource.in(&j.Nodes[i].Amounts).Or(0)
		}
		for i := range j.Nodes { // those below an even share are filled up, and the last takes what is still left
			has := resource.in(&j.Nodes[i].Amounts)
			more := max(min(left, even-has.Or(0)), 0)
			if i == len(j.Nodes)-1 {
				more = max(left, 0)
			}
			*has, left = record.Known(has.Or(0)+more), left-more
		}
	}
}

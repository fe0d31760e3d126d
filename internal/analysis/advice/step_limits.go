package advice

// Under Slurm a step can have a limit of its own, from srun --mem. More memory for the job does not help a step that
// meets that limit, and a job with less than the step asks for cannot start it.

import (
	"slices"

	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/record"
)

// StepLimit is the advice for a step's own limit.
type StepLimit struct {
	Step              string
	LimitBytes, Bytes int64
	RanOut            bool
}

// hasOwnLimit reports whether a step had less than it would have got without asking.
func hasOwnLimit(attempt *jobview.Attempt, row *record.Step) bool {
	limit := row.MemLimitBytes.Or(0)
	if attempt.Origin != record.OriginSlurm || limit == 0 || isScript(row.Step) || row.Step == record.ExternStep {
		return false
	}
	if perCPU, known := attempt.JobMemPerCPUBytes.Get(); known {
		return limit < perCPU*row.CPUs.Or(0)
	}
	jobs := attempt.JobMemBytes.Or(0) / max(attempt.JobNodes.Or(1), 1)
	if at := slices.IndexFunc(attempt.Nodes, func(node record.Job) bool { return node.Node == row.Node }); at >= 0 {
		jobs = max(jobs, attempt.Nodes[at].MemLimitBytes.Or(0))
	}
	return limit < jobs
}

func ranOut(row *record.Step) bool { return row.OOMKills.Or(0) > 0 || row.State == record.OutOfMemory }

// metOwnLimit tells a kill for the step's limit from one for the job's.
func metOwnLimit(attempt *jobview.Attempt, row *record.Step) bool {
	return ranOut(row) && hasOwnLimit(attempt, row) &&
		jobview.NeededBytes(&row.Usage).Max(row.MaxChargedBytes).Or(0) >= row.MemLimitBytes.Or(0)/10*9
}

// onlyStepsRanOut reports whether all kills on a node were for the limits of steps.
func onlyStepsRanOut(attempt *jobview.Attempt, node *record.Job) bool {
	some := false
	for i := range attempt.Rows {
		if row := &attempt.Rows[i]; row.Node == node.Node && ranOut(row) {
			if !metOwnLimit(attempt, row) {
				return false
			}
			some = true
		}
	}
	return some
}

// stepBytes returns the request that covers one node's part of a step.
func stepBytes(row *record.Step) int64 {
	bytes := withHeadroom(jobview.NeededBytes(&row.Usage).Or(0))
	if ranOut(row) {
		return max(bytes, nextTry(row.MemLimitBytes.Or(0)))
	}
	return bytes
}

// coverSteps raises the advice to what the steps that ran at once have asked for, or should ask for.
func (m *Memory) coverSteps(attempt *jobview.Attempt) {
	type change struct{ ms, bytes int64 }
	changes := map[string][]change{}
	var all []StepLimit
	for _, step := range attempt.Steps {
		own := StepLimit{Step: step.Key.Step}
		for i := range step.Rows {
			row := &step.Rows[i]
			if !hasOwnLimit(attempt, row) {
				continue
			}
			own.LimitBytes, own.Bytes = row.MemLimitBytes.Or(0), max(own.Bytes, stepBytes(row))
			own.RanOut = own.RanOut || metOwnLimit(attempt, row)
			asks := max(own.LimitBytes, stepBytes(row))
			changes[row.Node] = append(changes[row.Node], change{row.Start.UnixMilli().Or(0), asks})
			if end, ended := row.End.UnixMilli().Get(); ended {
				changes[row.Node] = append(changes[row.Node], change{end, -asks})
			}
		}
		if own.LimitBytes > 0 {
			all = append(all, own)
		}
	}
	var most int64
	for _, ofNode := range changes {
		slices.SortStableFunc(ofNode, func(a, b change) int { return int(a.ms - b.ms) })
		var now int64
		for _, c := range ofNode {
			now += c.bytes
			most = max(most, now)
		}
	}
	raised := roundUpToMiB(most) > m.Bytes
	m.Steps = slices.DeleteFunc(all, func(step StepLimit) bool { return !step.RanOut && (!raised || step.Bytes >= step.LimitBytes) })
	if slices.ContainsFunc(m.Steps, func(step StepLimit) bool { return step.RanOut }) {
		most = withHeadroom(most) // the script needs room beside a step that fills its limit
	}
	m.Bytes = max(m.Bytes, roundUpToMiB(most))
}

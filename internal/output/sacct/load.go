package sacct

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/acctd/acctd/internal/base/hostlist"
	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// Source is where the records come from.
type Source interface {
	Tasks(context.Context, record.Query) iter.Seq2[record.Task, error]
	Steps(context.Context, record.Query) iter.Seq2[record.Step, error]
}

// idsPerLoad is how many job ids are in memory at once with their steps.
const idsPerLoad = 200

// jobIDs returns the ids that may be selected, in sacct's order. Jobs are then loaded by id, since
// a job's row needs all its steps and tasks, also those outside the window.
func (r *Report) jobIDs(ctx context.Context, source Source) ([]string, error) {
	batches := [][]string{nil} // one query without selectors, which selects all jobs
	if len(r.filter.selectors) > 0 {
		batches = slices.Collect(slices.Chunk(slices.Sorted(maps.Keys(r.filter.selectors)), idsPerLoad))
	}
	var ids []string
	for _, selectors := range batches {
		query := record.Query{
			Jobs: asSelectors(selectors), Duplicates: true,
			UIDs: r.filter.uids, Since: r.filter.since, Until: r.filter.until,
		}
		for step, err := range source.Steps(ctx, query) {
			if err != nil {
				return nil, err
			}
			if len(ids) == 0 || ids[len(ids)-1] != step.Job {
				ids = append(ids, step.Job)
			}
		}
	}
	slices.SortFunc(ids, hostlist.CompareNatural)
	return slices.Compact(ids), nil
}

func asSelectors(ids []string) []record.Selector {
	var selectors []record.Selector
	for _, id := range ids {
		selectors = append(selectors, record.Selector(id))
	}
	return selectors
}

// leaderOf returns the first part of a heterogeneous job, given one of the others.
func leaderOf(id string) (leader string, isPart bool) {
	number, part, isPart := strings.Cut(id, "+")
	return number + "+0", isPart && part != "0"
}

func withLeaders(ids []string) []string {
	all := slices.Clone(ids)
	for _, id := range ids {
		if leader, isPart := leaderOf(id); isPart {
			all = append(all, leader)
		}
	}
	return all
}

type stepKey struct {
	record.JobKey
	step string
}

// load returns the selected jobs that have the given ids, in order.
func (r *Report) load(ctx context.Context, source Source, ids []string) ([]*job, error) {
	query := record.Query{Jobs: asSelectors(withLeaders(ids)), Duplicates: true, UIDs: r.filter.uids}
	uses := schema.Uses{}
	steps, reused, err := loadSteps(source.Steps(ctx, query), uses)
	if err == nil && reused { // the steps that came before that was known may be in the wrong job
		steps, _, err = loadSteps(source.Steps(ctx, query), uses)
	}
	if err != nil {
		return nil, err
	}
	byJob := map[record.JobKey][]*row{}
	for key, step := range steps {
		byJob[key.JobKey] = append(byJob[key.JobKey], step)
	}
	byID := map[string][]*job{}
	for key, steps := range byJob {
		byID[key.Job] = append(byID[key.Job], sumSteps(steps))
	}
	var jobs []*job
	for _, id := range ids {
		if leader, isPart := leaderOf(id); isPart {
			for _, part := range byID[id] {
				part.endWith(byID[leader])
			}
		}
		jobs = append(jobs, r.choose(byID[id])...)
	}
	if len(jobs) == 0 || r.allocations || !slices.ContainsFunc(r.fields, func(f field) bool { return f.needsTasks }) {
		return jobs, nil
	}
	query.Jobs = nil
	for _, j := range jobs {
		query.Jobs = append(query.Jobs, record.Selector(j.Job))
	}
	query.Jobs = slices.Compact(query.Jobs)
	for task, err := range source.Tasks(ctx, query) {
		if err != nil {
			return nil, err
		}
		if step := steps[stepKey{uses.Key(task.JobKey, task.Start), task.Step}]; step != nil {
			step.addTask(&task)
		}
	}
	return jobs, nil
}

// loadSteps puts the nodes' parts of each step together. It reports whether it has found an id that was
// used more often than uses said.
func loadSteps(parts iter.Seq2[record.Step, error], uses schema.Uses) (map[stepKey]*row, bool, error) {
	steps, reused := map[stepKey]*row{}, false
	for step, err := range parts {
		if err != nil {
			return nil, false, err
		}
		reused = uses.Add(&step) || reused
		key, part := stepKey{uses.Key(step.JobKey, step.Start), step.Step}, stepRow(&step)
		if whole := steps[key]; whole != nil {
			whole.merge(part)
		} else {
			steps[key] = part
		}
	}
	return steps, reused, nil
}

// choose returns those of the jobs with one id that are to be shown, oldest first.
func (r *Report) choose(all []*job) []*job {
	slices.SortFunc(all, func(a, b *job) int { return cmp.Or(compareTimes(a.Start, b.Start), a.Compare(b.JobKey)) })
	ofSlurm := slices.DeleteFunc(slices.Clone(all), func(j *job) bool { return j.Origin != record.OriginSlurm })
	var chosen []*job
	seen := map[record.JobKey]bool{}
	for _, j := range slices.Backward(all) {
		owner := record.JobKey{Cluster: j.Cluster, UID: j.UID, Origin: j.Origin}
		if !r.filter.keeps(j) || (!r.duplicates && (seen[owner] || slices.ContainsFunc(ofSlurm, j.ranInside))) {
			continue
		}
		seen[owner] = true
		chosen = append(chosen, j)
	}
	slices.Reverse(chosen)
	return chosen
}

// ranInside reports whether acctd measured j within a Slurm job, whose own steps already count all
// that j used. A second row with the same id would make sacct's readers count it twice.
func (j *job) ranInside(slurm *job) bool {
	return (j.Origin == record.OriginExec || j.Origin == record.OriginRun) && j.UID == slurm.UID &&
		window{slurm.Start, slurm.End}.overlaps(j.Outcome)
}

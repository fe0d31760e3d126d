package schema

// Slurm uses a job id again once its counter has wrapped or been reset. No node could tell that without
// asking the controller, so the plugin gives all jobs the same run, and readers tell the uses apart by the
// times of submission that the first node of each has recorded.

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/acctd/acctd/record"
)

// slurmRun is the run of every job that the plugin records.
const slurmRun = "slurm"

// clockSlack is how far a node's clock may be behind the controller's. Slurm's credentials fail before that.
const clockSlack = 10 * time.Minute

// predates reports whether a record is too old to belong to a job that was submitted at the given time.
func predates(start, submit record.Time) bool {
	return submit.Known() && start.Known() && submit.Time().Sub(start.Time()) > clockSlack
}

// findSubmissions notes when the newest use of each of the plugin's runs was first submitted.
func (s Source) findSubmissions(ctx context.Context, runs Runs) error {
	if s.Version < allocationSince {
		return nil
	}
	plan := Plan{steps: map[record.JobKey][]string{}}
	for run := range runs {
		if run.Run == slurmRun {
			plan.steps[run] = []string{""}
		}
	}
	const statement = "SELECT MIN(id),cluster,job,run,uid,origin,MAX(submitted_at),'' FROM steps" +
		" WHERE sort_key>? AND sort_key<? AND attempt=1 AND submitted_at IS NOT NULL GROUP BY cluster,job,run,uid,origin"
	for _, span := range plan.runSpans() {
		heads, err := s.heads(ctx, statement, span.from, span.to)
		if err != nil {
			return err
		}
		for _, head := range heads {
			if facts, wanted := runs[head.JobKey]; wanted {
				facts.submit = facts.submit.Max(head.start)
				runs[head.JobKey] = facts
			}
		}
	}
	return nil
}

// Uses has the times of submission, in order, of the jobs that share each key. It is for a reader that
// asks for all runs of an id.
type Uses map[record.JobKey][]record.Time

// Add notes a step, and reports whether it shows a further use of a key that had one.
func (u Uses) Add(step *record.Step) bool {
	if step.Run != slurmRun || !step.Submit.Known() {
		return false
	}
	known := u[step.JobKey]
	same := func(submit record.Time) bool { return !predates(submit, step.Submit) && !predates(step.Submit, submit) }
	if slices.ContainsFunc(known, same) {
		return false
	}
	known = append(known, step.Submit)
	slices.SortFunc(known, func(a, b record.Time) int { return a.Time().Compare(b.Time()) })
	u[step.JobKey] = known
	return len(known) > 1
}

// Key returns the key of a record with the given start, with a run that no other use of the id has.
func (u Uses) Key(key record.JobKey, start record.Time) record.JobKey {
	uses := u[key]
	for i := 1; i < len(uses); i++ {
		if predates(start, uses[i]) {
			key.Run += "-" + strconv.FormatInt(uses[i-1].Time().Unix(), 10)
			break
		}
	}
	return key
}

package cluster

// A job id is behind if one of its steps has arrived since the last roll-up, or if it was running then. Its rows in
// job_usage are then out of date, and a reader works them out from the steps. So usage is right with or without upkeep.

import (
	"context"
	"database/sql"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/acctd/acctd/internal/analysis/usage"
	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

const idsPerQuery = 256

// Usage implements [Source].
func (d *Database) Usage(ctx context.Context, r *usage.Request) (*usage.Totals, error) {
	if d.handle.Version < tablesSince || len(r.Jobs) > 0 {
		return usage.Read(ctx, d, r, record.At(time.Now()))
	}
	return usage.Add(d.jobs(ctx, r.Query, r.NeedsNodes()), r)
}

// jobs streams at least those jobs of the query's users that ran in its period, and none of other users.
func (d *Database) jobs(ctx context.Context, q record.Query, withNodes bool) iter.Seq2[usage.Job, error] {
	return func(yield func(usage.Job, error) bool) {
		behind, err := d.idsBehind(ctx, q)
		if err != nil {
			yield(usage.Job{}, err)
			return
		}
		where, args := "end_ms>=? AND start_ms<=?", []any{q.Since.UnixMilli().Or(-1 << 62), q.Until.UnixMilli().Or(1 << 62)}
		if len(q.UIDs) > 0 {
			users, uids := in("uid", q.UIDs)
			where, args = where+" AND "+users, append(args, uids...)
		}
		for job, err := range d.storedJobs(ctx, withNodes, where, args...) {
			if !behind[job.Job] && !yield(job, err) || err != nil {
				return
			}
		}
		for ids := range slices.Chunk(slices.Sorted(maps.Keys(behind)), idsPerQuery) {
			update, err := d.update(ctx, ids)
			if err != nil {
				yield(usage.Job{}, err)
				return
			}
			for _, job := range slices.Concat(update.kept, update.added) {
				if (len(q.UIDs) == 0 || slices.Contains(q.UIDs, job.UID)) && !yield(job, nil) {
					return
				}
			}
		}
	}
}

// idsBehind returns the job ids that are behind, of the query's users and in its period.
func (d *Database) idsBehind(ctx context.Context, q record.Query) (map[string]bool, error) {
	var since int64
	if err := d.get(ctx, "SELECT COALESCE(MAX(rolled_up_ms),0) FROM acctd_schema", nil, &since); err != nil {
		return nil, err
	}
	filter, filterArgs := d.handle.Filter(record.Query{UIDs: q.UIDs, Since: q.Since, Until: q.Until})
	running, runningArgs := d.handle.Filter(record.Query{UIDs: q.UIDs})
	statement := "SELECT job FROM steps WHERE arrived_ms>=?" + filter +
		" UNION SELECT job FROM job_usage WHERE state='RUNNING' AND start_ms<=?" + running
	ids := map[string]bool{}
	args := slices.Concat([]any{since}, filterArgs, []any{q.Until.UnixMilli().Or(1 << 62)}, runningArgs)
	return ids, d.each(ctx, statement, args, func(rows *sql.Rows) error {
		var id string
		err := rows.Scan(&id)
		ids[id] = true
		return err
	})
}

// update is how the rows of some job ids must change.
type update struct{ kept, removed, added []usage.Job }

func (d *Database) update(ctx context.Context, ids []string) (u update, _ error) {
	where, args := in("job", ids)
	stored := map[string][]usage.Job{}
	for job, err := range d.storedJobs(ctx, true, where, args...) {
		if err != nil {
			return u, err
		}
		stored[job.Job] = append(stored[job.Job], job)
	}
	for job, err := range usage.Of(d.stepsWhere(ctx, where, args), record.At(time.Now())) {
		if err != nil {
			return u, err
		}
		same := func(old usage.Job) bool { return old.JobKey == job.JobKey && old.Overlaps(&job) }
		// What is left of a pruned job, or comes again for it, must not replace the whole.
		if slices.ContainsFunc(stored[job.Job], func(old usage.Job) bool {
			return same(old) && old.State.Final() && old.Steps > job.Steps || old.Covers(&job)
		}) {
			continue
		}
		u.added = append(u.added, job)
		stored[job.Job] = slices.DeleteFunc(stored[job.Job], func(old usage.Job) bool {
			replaced := same(old) || job.Covers(&old)
			if replaced {
				u.removed = append(u.removed, old)
			}
			return replaced
		})
	}
	u.kept = slices.Concat(slices.Collect(maps.Values(stored))...)
	return u, nil
}

func (d *Database) stepsWhere(ctx context.Context, where string, args []any) iter.Seq2[record.Step, error] {
	return func(yield func(record.Step, error) bool) {
		table, stopped := schema.Steps(), false
		statement := "SELECT 0," + table.ColumnsOf(d.handle.Version) + " FROM steps WHERE " + where + " ORDER BY sort_key"
		err := d.each(ctx, statement, args, func(rows *sql.Rows) error {
			step, err := table.Scan(rows, new(int))
			if err == nil && !yield(step, nil) {
				stopped, err = true, errEnough
			}
			return err
		})
		if err != nil && !stopped {
			yield(record.Step{}, err)
		}
	}
}

// longestCommit is how long a node's transaction can stay unseen after its rows have got their time of arrival.
const longestCommit = 2 * time.Minute

// RollUp brings job_usage up to date, and returns the number of rows that it wrote. It needs the owner's login.
func (d *Database) RollUp(ctx context.Context) (written int, _ error) {
	if d.handle.Version < tablesSince {
		return 0, errOldSchema
	}
	var nowMS, markMS int64
	if err := d.get(ctx, "SELECT "+d.nowMS()+",COALESCE(MAX(rolled_up_ms),0) FROM acctd_schema", nil, &nowMS, &markMS); err != nil {
		return 0, err
	}
	behind, err := d.idsBehind(ctx, record.Query{})
	if err != nil {
		return 0, err
	}
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(behind)), idsPerQuery) {
		u, err := d.update(ctx, ids)
		if err == nil {
			err = d.replaceJobs(ctx, u.removed, u.added)
		}
		if err != nil {
			return written, err
		}
		written += len(u.added)
	}
	// An import that was still open may commit older rows later. It lowers the mark itself then.
	err = d.exec(ctx, "UPDATE acctd_schema SET rolled_up_ms=? WHERE COALESCE(rolled_up_ms,0)=? OR rolled_up_ms IS NULL",
		nowMS-longestCommit.Milliseconds(), markMS)
	return written, err
}

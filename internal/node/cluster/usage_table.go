package cluster

// The table job_usage has one short row for each attempt of a job. It makes a month's usage quick, and outlives the records.

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/acctd/acctd/internal/analysis/usage"
	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

const (
	usageKeyColumns    = "job,cluster,run,attempt,uid,origin,start_ms"
	usageOtherColumns  = "end_ms,ran_ms,steps,state,user_name,account,partition_name,name"
	usageAmountColumns = "cpus,cpu_us,mem_bytes,needed_bytes,gpus,gpu_busy_us"
	usageColumns       = usageKeyColumns + "," + usageOtherColumns + "," + usageAmountColumns
)

var errEnough = errors.New("enough")

// storedJobs streams the rows that meet a condition.
func (d *Database) storedJobs(ctx context.Context, withNodes bool, where string, args ...any) iter.Seq2[usage.Job, error] {
	return func(yield func(usage.Job, error) bool) {
		var job usage.Job
		var start, end record.Int
		var nodes sql.RawBytes
		targets := []any{
			&job.Job, &job.Cluster, &job.Run, &job.Attempt, &job.UID, (*string)(&job.Origin), &start,
			&end, &job.RanMS, &job.Steps, (*string)(&job.State), &job.User, &job.Account, &job.Partition, &job.Name,
		}
		for _, amount := range job.Fields() {
			targets = append(targets, amount)
		}
		columns := usageColumns
		if withNodes {
			columns, targets = columns+",nodes", append(targets, &nodes)
		}
		stopped := false
		err := d.each(ctx, "SELECT "+columns+" FROM job_usage WHERE "+where, args, func(rows *sql.Rows) error {
			if err := rows.Scan(targets...); err != nil {
				return err
			}
			job.Start, job.End, job.Nodes = record.AtUnixMilli(start), record.AtUnixMilli(end), nil
			if err := decodeNodes(nodes, &job); err != nil {
				return err
			}
			if stopped = !yield(job, nil); stopped {
				return errEnough
			}
			return nil
		})
		if err != nil && !stopped {
			yield(usage.Job{}, err)
		}
	}
}

// The column nodes is the bare name for a job of one node, and else a JSON array.
func decodeNodes(text []byte, job *usage.Job) error {
	switch {
	case len(text) == 0:
	case text[0] == '[':
		return json.Unmarshal(text, &job.Nodes)
	default:
		job.Nodes = []usage.Node{{Name: string(text), Amounts: job.Amounts}}
	}
	return nil
}

func appendJob(values []any, job *usage.Job) ([]any, error) {
	number := func(n record.Int) any {
		value, _ := n.Value()
		return value
	}
	values = append(values, job.Job, job.Cluster, job.Run, int64(job.Attempt), int64(job.UID), string(job.Origin),
		number(job.Start.UnixMilli()), number(job.End.UnixMilli()), number(job.RanMS), int64(job.Steps), string(job.State),
		job.User, job.Account, job.Partition, job.Name)
	for _, amount := range job.Fields() {
		values = append(values, number(*amount))
	}
	if len(job.Nodes) == 1 {
		return append(values, job.Nodes[0].Name), nil
	}
	nodes, err := json.Marshal(job.Nodes)
	return append(values, string(nodes)), err
}

// replaceJobs takes out some rows and puts in others, all or nothing.
func (d *Database) replaceJobs(ctx context.Context, old, latest []usage.Job) error {
	dialect := d.handle.Dialect
	tx, err := d.handle.DB.BeginTx(ctx, nil)
	if err != nil {
		return d.handle.Explain(err)
	}
	defer func() { _ = tx.Rollback() }()
	remove := dialect.Bind("DELETE FROM job_usage WHERE " + strings.ReplaceAll(usageKeyColumns, ",", "=? AND ") + "=?")
	for i := range old {
		job := &old[i]
		_, err := tx.ExecContext(ctx, remove,
			job.Job, job.Cluster, job.Run, job.Attempt, int64(job.UID), string(job.Origin), job.Start.UnixMilli())
		if err != nil {
			return d.handle.Explain(err)
		}
	}
	columns := strings.Split(usageColumns+",nodes", ",")
	types := strings.Split("text text text bigint bigint text bigint bigint bigint bigint text text text text text"+
		strings.Repeat(" bigint", len(new(usage.Amounts).Fields()))+" text", " ")
	for some := range slices.Chunk(latest, 256) {
		var values []any
		for i := range some {
			if values, err = appendJob(values, &some[i]); err != nil {
				return err
			}
		}
		insert := dialect.Bind(dialect.Insert("job_usage", columns, types, len(some)))
		if _, err := tx.ExecContext(ctx, insert, dialect.Arguments(values, len(some))...); err != nil {
			return d.handle.Explain(err)
		}
	}
	return d.handle.Explain(tx.Commit())
}

// in returns the condition that a column has one of some values, with its arguments.
func in[T string | uint32](column string, values []T) (where string, args []any) {
	for _, value := range values {
		args = append(args, value)
	}
	return column + " IN " + schema.Marks(len(values)), args
}

package store

import (
	"context"
	"database/sql"
	"iter"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// Imported counts the tasks of an import.
type Imported struct {
	Added   int
	Present int // their ids were in the store already, or came twice
}

// Import adds tasks in any order, all or nothing, and replaces only a RUNNING one, by its final record.
// A step that has no measured record gets one summed from all its tasks in the store. An error from
// the stream is returned as it is. Commits wait until the import ends, so the stream should not wait
// for anything slow.
func (s *Store) Import(ctx context.Context, tasks iter.Seq2[record.Task, error]) (Imported, error) {
	return s.ImportWithSteps(ctx, func(yield func(ImportedTask, error) bool) {
		for task, err := range tasks {
			if !yield(ImportedTask{Task: task}, err) {
				return
			}
		}
	})
}

// ImportedTask is a task, and the record of its step if that is known.
type ImportedTask struct {
	record.Task
	Step *record.Step
}

// ImportWithSteps is [Store.Import] for tasks that may bring their steps, which are then not summed.
func (s *Store) ImportWithSteps(ctx context.Context, tasks iter.Seq2[ImportedTask, error]) (Imported, error) {
	var count Imported
	var streamErr error
	w, table := s.w, schema.Tasks()
	insert := table.Upsert(schema.SQLite, 1) + " AND tasks.state='RUNNING' AND excluded.state<>'RUNNING'"
	err := w.write(ctx, true, func() error {
		var head heads
		if err := w.get(getHeads, nil, &head.records, &head.polls); err != nil {
			return err
		}
		before := head.records
		var args []any
		for task, err := range tasks {
			if err != nil {
				streamErr = err
				return err
			}
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if task.ID == "" {
				task.ID = task.TaskID(task.Rank, task.Start)
			}
			args = table.AppendValues(append(args[:0], head.records+1), schema.SQLite, &task.Task)
			added, err := w.count(insert, args...)
			if err != nil {
				return err
			}
			head.records += added
			count.Added += int(added)
			count.Present += 1 - int(added)
			if added > 0 && task.Step != nil {
				if err := upsert(w, schema.Steps, upsertStep, []record.Step{*task.Step}, &head.records); err != nil {
					return err
				}
			}
		}
		if err := s.sumSteps(ctx, before, &head.records); err != nil {
			return err
		}
		return w.exec(setHeads, head.records, head.polls)
	})
	if streamErr != nil {
		return Imported{}, streamErr
	}
	if err != nil {
		return Imported{}, err
	}
	s.changed.Announce()
	return count, nil
}

// sumSteps visits each step that has gained tasks since a position.
func (s *Store) sumSteps(ctx context.Context, since int64, seq *int64) error {
	const steps = "SELECT DISTINCT cluster, job, run, attempt, uid, origin, step FROM tasks WHERE seq>?"
	tasks := schema.Tasks()
	return s.w.each(steps, []any{since}, func(rows *sql.Rows) error {
		var k record.StepKey
		if err := rows.Scan(&k.Cluster, &k.Job, &k.Run, &k.Attempt, &k.UID, &k.Origin, &k.Step); err != nil {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return s.sumStep(tasks, schema.StepPrefix(&k), seq)
	})
}

// sumStep writes a step's row for each node that has no measured one. A row that was summed before keeps
// its id, even if the step's start has moved, so that sinks replace their copy and do not add another.
func (s *Store) sumStep(table *schema.Table[record.Task], prefix []byte, seq *int64) error {
	within := []any{prefix, schema.Past(prefix)}
	summedID, measured := map[string]string{}, map[string]bool{}
	const existing = "SELECT node, id, id IN summed_steps FROM steps WHERE sort_key>? AND sort_key<?"
	err := s.w.each(existing, within, func(rows *sql.Rows) error {
		var node, id string
		var summed bool
		err := rows.Scan(&node, &id, &summed)
		summedID[node] = id
		measured[node] = measured[node] || !summed
		return err
	})
	if err != nil {
		return err
	}
	var tasks []record.Task // of one node
	flush := func() error {
		if len(tasks) == 0 {
			return nil
		}
		step := record.SumTasks(tasks)
		if id := summedID[step.Node]; id != "" {
			step.ID = id
		}
		tasks = tasks[:0]
		if err := s.w.exec("INSERT INTO summed_steps VALUES (?) ON CONFLICT DO NOTHING", step.ID); err != nil {
			return err
		}
		return upsert(s.w, schema.Steps, upsertStep, []record.Step{step}, seq)
	}
	var position int64
	byNode := "SELECT seq," + table.Columns() + " FROM tasks WHERE sort_key>? AND sort_key<? ORDER BY node, sort_key"
	err = s.w.each(byNode, within, func(rows *sql.Rows) error {
		task, err := table.Scan(rows, &position)
		if err != nil || measured[task.Node] {
			return err
		}
		if len(tasks) > 0 && tasks[0].Node != task.Node {
			err = flush()
		}
		tasks = append(tasks, task)
		return err
	})
	if err != nil {
		return err
	}
	return flush()
}

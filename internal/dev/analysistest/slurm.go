package analysistest

import (
	"testing"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// SlurmStep returns one node's part of a step of Slurm's job 42, which completed and used no CPU time.
func SlurmStep(step, node string, fromSecond, toSecond float64) record.Step {
	row := record.Step{Tasks: 1}
	row.JobKey = record.JobKey{Cluster: "test", Job: "42", Run: "slurm", Attempt: 1, Origin: record.OriginSlurm}
	row.Step, row.Node, row.CPUs = step, node, record.Known(1)
	row.Outcome = record.Outcome{
		State: record.Completed, ExitCode: record.Known(0), Start: Second(fromSecond), End: Second(toSecond),
	}
	row.CPUUserUS, row.CPUSystemUS = record.Known(0), record.Known(0)
	return row
}

// Stored returns a store that holds the steps, each with one task that has all its figures.
func Stored(tb testing.TB, steps ...record.Step) *store.Store {
	tb.Helper()
	var batch store.Batch
	for rank, step := range steps {
		step.ID = step.StepID(step.Start)
		task := record.Task{
			StepKey: step.StepKey, Rank: record.Known(int64(rank)), Request: step.Request, Outcome: step.Outcome, Usage: step.Usage,
		}
		task.ID = task.TaskID(task.Rank, task.Start)
		batch.Steps, batch.Tasks = append(batch.Steps, step), append(batch.Tasks, task)
	}
	records, err := store.Open(tb.Context(), tb.TempDir(), "test")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = records.Close() })
	if _, err := records.Commit(tb.Context(), batch); err != nil {
		tb.Fatal(err)
	}
	return records
}

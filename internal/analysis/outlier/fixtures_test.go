package outlier

import (
	"context"
	"fmt"
	"iter"
	"testing"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

const mib = units.MiB

// second returns the time that many seconds into every test's step.
func second(s float64) record.Time {
	return record.AtUnixMilli(record.Known(1_800_000_000_000 + int64(s*1000)))
}

func exactPeak(bytes int64) record.Peak {
	b := record.Known(bytes)
	return record.Peak{MaxRSSBytes: b, MaxRSSLowBytes: b, MaxRSSHighBytes: b, MaxRSSSource: record.Exact}
}

// healthy returns equal ranks that ran for 600 s on one CPU each and held 400 MiB.
func healthy(ranks, perNode int) []record.Task {
	tasks := make([]record.Task, ranks)
	for i := range tasks {
		task := &tasks[i]
		task.ID, task.Job, task.Step, task.Attempt = fmt.Sprint("task", i), "42", "0", 1
		task.Rank, task.Node = record.Known(int64(i)), fmt.Sprint("n", i/perNode+1)
		task.Outcome = record.Outcome{State: record.Completed, Start: second(0), End: second(600)}
		task.CPUUserUS, task.CPUSystemUS = record.Known(600e6), record.Known(0)
		task.Peak, task.MaxSharedBytes = exactPeak(400*mib), record.Known(0)
		task.ReadBytes, task.WriteBytes, task.OOMKills = record.Known(100*mib), record.Known(0), record.Known(0)
	}
	return tasks
}

func stepOf(tasks []record.Task) *Step {
	step := &Step{Key: Key{tasks[0].JobKey, tasks[0].Step}}
	for i := range tasks {
		step.Add(&tasks[i])
	}
	return step
}

type histories []record.History

func (h histories) History(context.Context, record.Query) iter.Seq2[record.History, error] {
	return func(yield func(record.History, error) bool) {
		for _, history := range h {
			if !yield(history, nil) {
				return
			}
		}
	}
}

// polled returns a sample of each task every ten seconds, up to the second that until gives.
func polled(tasks []record.Task, until func(rank int) float64, sample func(rank int, s float64) record.Sample) histories {
	all := make(histories, len(tasks))
	for rank := range tasks {
		all[rank].ID = tasks[rank].ID
		for s := 10.0; s <= until(rank); s += 10 {
			next := sample(rank, s)
			next.At = second(s)
			all[rank].Samples = append(all[rank].Samples, next)
		}
	}
	return all
}

func toTheEnd(int) float64 { return 600 }

func holding(bytes float64) record.Sample { return record.Sample{RSSBytes: record.Known(int64(bytes))} }

func burnt(seconds float64) record.Sample {
	return record.Sample{CPUUserUS: record.Known(int64(seconds * 1e6)), CPUSystemUS: record.Known(0)}
}

func find(t *testing.T, tasks []record.Task, from histories) []Finding {
	t.Helper()
	findings, err := stepOf(tasks).Find(t.Context(), from, second(600))
	if err != nil {
		t.Fatal(err)
	}
	return findings
}

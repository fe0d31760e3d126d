// Package analysistest makes the records and histories that the tests of analyses and reports start from.
package analysistest

import (
	"context"
	"fmt"
	"iter"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// Second returns the time that many seconds into every test's step.
func Second(s float64) record.Time {
	return record.AtUnixMilli(record.Known(1_800_000_000_000 + int64(s*1000)))
}

// ExactPeak returns a peak that equals both its bounds.
func ExactPeak(bytes int64) record.Peak {
	b := record.Known(bytes)
	return record.Peak{MaxRSSBytes: b, MaxRSSLowBytes: b, MaxRSSHighBytes: b, MaxRSSSource: record.Exact}
}

// Healthy returns equal ranks of step 42.0 that ran for 600 s on one CPU each and held 400 MiB.
func Healthy(ranks, perNode int) []record.Task {
	tasks := make([]record.Task, ranks)
	for i := range tasks {
		task := &tasks[i]
		task.ID = fmt.Sprint("task", i)
		task.StepKey = record.StepKey{
			JobKey: record.JobKey{Job: "42", Attempt: 1}, Step: "0", Node: fmt.Sprint("n", i/perNode+1),
		}
		task.Rank = record.Known(int64(i))
		task.Outcome = record.Outcome{State: record.Completed, Start: Second(0), End: Second(600)}
		task.Usage = record.Usage{
			CPUUserUS: record.Known(600e6), CPUSystemUS: record.Known(0),
			Peak: ExactPeak(400 * units.MiB), MaxSharedBytes: record.Known(0),
			ReadBytes: record.Known(100 * units.MiB), WriteBytes: record.Known(0), OOMKills: record.Known(0),
		}
	}
	return tasks
}

// Histories holds samples in memory.
type Histories []record.History

// History returns all of them, whatever the query.
func (h Histories) History(context.Context, record.Query) iter.Seq2[record.History, error] {
	return func(yield func(record.History, error) bool) {
		for _, history := range h {
			if !yield(history, nil) {
				return
			}
		}
	}
}

// Sampler returns the sample of a rank, s seconds into the step.
type Sampler func(rank int, s float64) record.Sample

// Polled returns a sample of each task every ten seconds, up to second 600.
func Polled(tasks []record.Task, sample Sampler) Histories {
	return PolledUntil(tasks, func(int) float64 { return 600 }, sample)
}

// PolledUntil is [Polled] up to the second that until gives for each rank.
func PolledUntil(tasks []record.Task, until func(rank int) float64, sample Sampler) Histories {
	all := make(Histories, len(tasks))
	for rank := range tasks {
		all[rank].ID = tasks[rank].ID
		for s := 10.0; s <= until(rank); s += 10 {
			next := sample(rank, s)
			next.At = Second(s)
			all[rank].Samples = append(all[rank].Samples, next)
		}
	}
	return all
}

// MemorySample returns a sample that has only resident memory.
func MemorySample(mebibytes float64) record.Sample {
	return record.Sample{RSSBytes: record.Known(int64(mebibytes * float64(units.MiB)))}
}

// CPUSample returns a sample that has only CPU time.
func CPUSample(seconds float64) record.Sample {
	return record.Sample{CPUUserUS: record.Known(int64(seconds * 1e6)), CPUSystemUS: record.Known(0)}
}

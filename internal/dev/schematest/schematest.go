// Package schematest makes records for the tests and benchmarks of the store and of the cluster's database.
package schematest

import (
	"iter"
	"math/rand/v2"
	"testing"

	"github.com/acctd/acctd/record"
)

var figures = record.Figures()

// At returns the instant some seconds after the start of 2026.
func At(seconds int) record.Time {
	return record.AtUnixMilli(record.Known(1767225600_000 + int64(seconds)*1000))
}

// Key returns the key of step 0 of a job.
func Key(job, node string) record.StepKey {
	return record.StepKey{
		JobKey: record.JobKey{
			Cluster: "cluster", Job: job, Run: "20260101T000000", Attempt: 1, UID: 1000, Origin: record.OriginSlurm,
		},
		Step: "0", Node: node,
	}
}

// Task returns a task that completed after a minute, with figures of a realistic size.
func Task(key record.StepKey, rank, startSeconds int) record.Task {
	random := rand.New(rand.NewPCG(uint64(rank), uint64(startSeconds)))
	about := func(n int64) record.Int { return record.Known(n + random.Int64N(n/4)) }
	t := record.Task{StepKey: key, Rank: record.Known(int64(rank))}
	t.Request = record.Request{
		Name: "solve", JobName: "climate-run", User: "user1000", Account: "physics", Partition: "batch",
		MemLimitBytes: record.Known(64 << 30), TimeLimitMS: record.Known(86400_000), CPUs: record.Known(128),
	}
	t.Outcome = record.Outcome{
		State: record.Completed, ExitCode: record.Known(0), Start: At(startSeconds), End: At(startSeconds + 60),
	}
	peak := about(400 << 20)
	t.Usage = record.Usage{
		CPUUserUS: about(45e6), CPUSystemUS: about(1e6),
		Peak: record.Peak{
			MaxRSSBytes: peak, MaxRSSLowBytes: peak, MaxRSSHighBytes: peak, MaxRSSSource: record.Exact,
		},
		MaxSharedBytes: about(8 << 20), MaxChargedBytes: about(600 << 20),
		ReadBytes: about(1 << 30), WriteBytes: about(1 << 28),
		MajorFaults: about(40), MaxProcesses: record.Known(1), OOMKills: record.Known(0),
		CPUStallUS: about(1e5), MemoryStallUS: record.Known(0), IOStallUS: about(1e5),
	}
	// Every other figure gets a small value, so that the tests of storage cover a new one by themselves.
	for _, f := range figures {
		if value := f.InUsage(&t.Usage); value != nil && !value.Known() {
			*value = about(40)
		}
	}
	t.ID = t.TaskID(t.Rank, t.Start)
	return t
}

// Tasks returns the first n ranks of a step.
func Tasks(key record.StepKey, n, startSeconds int) []record.Task {
	tasks := make([]record.Task, n)
	for rank := range tasks {
		tasks[rank] = Task(key, rank, startSeconds)
	}
	return tasks
}

// Running returns the task as it was before it ended.
func Running(t record.Task) record.Task {
	t.State, t.ExitCode, t.End, t.CPUUserUS = record.Running, record.Int{}, record.Time{}, record.Known(1)
	return t
}

// Sample returns a sample of a busy task, in which nearly every figure moves.
func Sample(rank, seconds int) record.Sample {
	random := rand.NewPCG(uint64(rank), uint64(seconds))
	near := func(n, spread int) record.Int { return record.Known(int64(n) + int64(random.Uint64()%uint64(spread))) }
	sample := record.Sample{
		At: At(seconds), RSSBytes: record.Known(near(100_000, 2000).Or(0) << 12), SharedBytes: record.Known(8 << 20),
		CacheBytes: record.Known(near(30_000, 500).Or(0) << 12), MaxRSSBytes: record.Known(102_000 << 12),
		CPUUserUS: near(seconds*970_000, 20_000), CPUSystemUS: near(seconds*20_000, 5000),
		ReadBytes: near(seconds<<20, 1<<18), WriteBytes: near(seconds<<18, 1<<16),
		MajorFaults: record.Known(42), Processes: record.Known(1),
	}
	for _, f := range figures {
		if value := f.InSample(&sample); value != nil && !value.Known() {
			*value = record.Known(42)
		}
	}
	return sample
}

// Poll returns a poll of busy tasks of one step.
func Poll(tasks []record.Task, seconds int) record.Poll {
	poll := record.Poll{StepKey: tasks[0].StepKey, Name: tasks[0].Name, Total: Sample(-1, seconds)}
	poll.Tasks = make([]record.TaskSample, len(tasks))
	for i := range tasks {
		sample := Sample(int(tasks[i].Rank.Or(0)), seconds)
		poll.Tasks[i] = record.TaskSample{ID: tasks[i].ID, Rank: tasks[i].Rank, Sample: sample}
	}
	return poll
}

// History returns a task's history of n samples, a second apart.
func History(t record.Task, n int) record.History {
	h := record.History{ID: t.ID, StepKey: t.StepKey, Rank: t.Rank}
	for second := range n {
		h.Samples = append(h.Samples, Sample(int(t.Rank.Or(0)), second))
	}
	return h
}

// AsFirstRelease makes unknown, in place, every figure that the first release did not have.
func AsFirstRelease(tasks []record.Task, steps []record.Step, histories []record.History) {
	const firstReleaseSlots = 10
	for _, f := range figures {
		forget := func(value *record.Int) {
			if value != nil && f.Since > 1 {
				*value = record.Int{}
			}
		}
		for i := range tasks {
			forget(f.InUsage(&tasks[i].Usage))
		}
		for i := range steps {
			forget(f.InUsage(&steps[i].Usage))
		}
		for _, h := range histories {
			for i := range h.Samples {
				if f.Slot > firstReleaseSlots {
					*f.InSample(&h.Samples[i]) = record.Int{}
				}
			}
		}
	}
}

// Fataler is a test, or one case of a property test.
type Fataler interface {
	Helper()
	Fatal(...any)
}

// Collect reads a stream to its end.
func Collect[T any](tb Fataler, stream iter.Seq2[T, error]) []T {
	tb.Helper()
	var all []T
	for row, err := range stream {
		Must(tb, err)
		all = append(all, row)
	}
	return all
}

// Must ends the test at an error.
func Must(tb Fataler, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Count reads a stream in constant memory, and requires its length to be want.
func Count[T any](tb testing.TB, stream iter.Seq2[T, error], want int) {
	tb.Helper()
	got := 0
	for _, err := range stream {
		if got++; err != nil {
			tb.Fatal(err)
		}
	}
	if got != want {
		tb.Fatalf("read %d rows, want %d", got, want)
	}
}

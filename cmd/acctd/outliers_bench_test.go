package main

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// BenchmarkOutliers runs the real program on one step of 100,000 ranks with 20 samples each. One rank
// leaks and one node is slow, so the history is read too. Listing the tasks is timed for comparison.
func BenchmarkOutliers(b *testing.B) {
	const nodes, perNode = 1000, 100
	testenv.Acctd(b) // is built outside the timing
	for _, state := range []record.State{record.Completed, record.Running} {
		b.Run(string(state), func(b *testing.B) {
			dir := newStateDir(b)
			s, err := store.Open(b.Context(), dir.dir, "all")
			if err != nil {
				b.Fatal(err)
			}
			random := rand.New(rand.NewPCG(1, 1))
			for node := range nodes {
				if _, err := s.Commit(b.Context(), nodeOfLargeStep(random, node, perNode, state)); err != nil {
					b.Fatal(err)
				}
			}
			if err := s.Close(); err != nil {
				b.Fatal(err)
			}
			for name, lines := range map[string]int{"outliers": 2, "tasks": nodes * perNode} {
				b.Run(name, func(b *testing.B) { measureCommand(b, dir.args(name+" --json -j 42"), lines) })
			}
		})
	}
}

const slowNode, leakingRank = 417, 77_777

func nodeOfLargeStep(random *rand.Rand, node, ranks int, state record.State) store.Batch {
	const polls, intervalMS, startMS = 20, 30_000, 1_700_000_000_000
	at := func(poll int) record.Time { return record.AtUnixMilli(record.Known(startMS + int64(poll)*intervalMS)) }
	key := record.StepKey{Step: "0", Node: fmt.Sprint("n", node)}
	key.JobKey = record.JobKey{Cluster: "local", Job: "42", Run: "r", Attempt: 1, Origin: record.OriginRun}
	batch := store.Batch{Polls: make([]record.Poll, polls)}
	for rank := node * ranks; rank < (node+1)*ranks; rank++ {
		task := record.Task{
			StepKey: key, Rank: record.Known(int64(rank)), Outcome: record.Outcome{State: state, Start: at(0)},
		}
		task.ID, task.Name = task.TaskID(task.Rank, task.Start), "solve"
		if state.Final() {
			task.End, task.ExitCode = at(polls), record.Known(0)
		}
		size, speed := 1e9*(1+0.03*random.NormFloat64()), 1+0.03*random.NormFloat64()
		if node == slowNode {
			speed /= 2
		}
		for poll := 1; poll <= polls; poll++ {
			if rank == leakingRank && poll > polls/2 {
				size += 2e8
			}
			held, used := record.Known(int64(size)), record.Known(int64(speed*float64(poll)*intervalMS*1000))
			task.Peak = analysistest.ExactPeak(int64(size))
			task.CPUUserUS, task.CPUSystemUS = used, record.Known(0)
			task.ReadBytes, task.WriteBytes = record.Known(1<<30), record.Known(1<<28)
			p := &batch.Polls[poll-1]
			p.StepKey = key
			p.Tasks = append(p.Tasks, record.TaskSample{ID: task.ID, Rank: task.Rank, Sample: record.Sample{
				At: at(poll), RSSBytes: held, MaxRSSBytes: held, CPUUserUS: used, CPUSystemUS: task.CPUSystemUS,
				ReadBytes: task.ReadBytes, WriteBytes: task.WriteBytes,
			}})
		}
		batch.Tasks = append(batch.Tasks, task)
	}
	batch.Steps = []record.Step{record.SumTasks(batch.Tasks)}
	return batch
}

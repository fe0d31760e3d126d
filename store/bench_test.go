package store

import (
	"fmt"
	"testing"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/record"
)

// BenchmarkPoll includes folding: each poll is a second after the one before.
func BenchmarkPoll(b *testing.B) {
	for _, c := range []struct {
		mode  string
		ranks int
		busy  bool
	}{{"wal", 64, false}, {"wal", 64, true}, {"wal", 4096, false}, {"truncate", 64, false}} {
		b.Run(fmt.Sprintf("%s/tasks=%d/busy=%t", c.mode, c.ranks, c.busy), func(b *testing.B) {
			s, err := open(b.Context(), b.TempDir(), c.mode)
			must(b, err)
			defer s.Close()
			tasks := job("1", c.ranks)
			poll, second := schematest.Poll(tasks, 0), 0
			meter := schematest.StartMeter()
			for ; b.Loop(); second++ {
				poll.Total.At = schematest.At(second)
				for rank := range poll.Tasks {
					if poll.Tasks[rank].At = poll.Total.At; c.busy {
						poll.Tasks[rank].Sample = schematest.Sample(rank, second)
					}
				}
				commit(b, s, Batch{Polls: []record.Poll{poll}})
			}
			meter.Report(b, b.N*c.ranks, "task")
		})
	}
}

func BenchmarkFinalRecords(b *testing.B) {
	for _, size := range []int{1, 16, 512} {
		b.Run(fmt.Sprint("batch=", size), func(b *testing.B) {
			s, tasks := newStore(b), job("1", size)
			meter := schematest.StartMeter()
			for n := 0; b.Loop(); n++ {
				for i := range tasks {
					tasks[i].Attempt = n
					tasks[i].ID = tasks[i].TaskID(tasks[i].Rank, tasks[i].Start)
				}
				commit(b, s, Batch{Tasks: tasks})
			}
			meter.Report(b, b.N*size, "record")
		})
	}
}

func BenchmarkOpen(b *testing.B) {
	dir := b.TempDir()
	must(b, openAt(b, dir, "n1").Close())
	meter := schematest.StartMeter()
	for b.Loop() {
		s, err := Open(b.Context(), dir, "n1")
		must(b, err)
		must(b, s.Close())
	}
	meter.Report(b, b.N, "open")
}

// BenchmarkMillion reads from 9,000 jobs of 100 ranks and one of 100,000. Each read opens the store.
func BenchmarkMillion(b *testing.B) {
	dir := b.TempDir()
	s := openAt(b, dir, "n1")
	var batch Batch
	for n := range 9000 {
		tasks := schematest.Tasks(schematest.Key(fmt.Sprint(n), "n1"), 100, 60*n)
		batch.Tasks, batch.Steps = append(batch.Tasks, tasks...), append(batch.Steps, record.SumTasks(tasks))
		if n%200 == 199 {
			commit(b, s, batch)
			batch = Batch{}
		}
	}
	commit(b, s, Batch{Tasks: job("wide", 100_000)})
	b.Logf("%d bytes a record", number(b, s, "PRAGMA page_count")*number(b, s, "PRAGMA page_size")/1e6)
	must(b, s.Close())
	for _, c := range []struct {
		name string
		q    record.Query
		rows int
	}{
		{"one job", record.Query{Jobs: []record.Selector{"4321"}}, 100},
		{"last hour", record.Query{Since: schematest.At(60 * 8941), Until: schematest.At(60 * 9000)}, 6000},
		{"running", record.Query{Running: true}, 0},
		{"wide step", record.Query{Jobs: []record.Selector{"wide.0"}}, 100_000},
		{"all", record.Query{}, 1_000_000},
	} {
		b.Run(c.name, func(b *testing.B) {
			meter := schematest.StartMeter()
			for b.Loop() {
				r, err := OpenAll(b.Context(), dir)
				must(b, err)
				rows := 0
				for _, err := range r.Tasks(b.Context(), c.q) {
					if must(b, err); rows%50_000 == 49_999 {
						meter.WeighHeap()
					}
					rows++
				}
				same(b, "rows", rows, c.rows)
				must(b, r.Close())
			}
			meter.Report(b, b.N, "read")
		})
	}
}

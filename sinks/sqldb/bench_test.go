package sqldb

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

// onServers gives each server its default settings, which allow fewer connections than there are nodes.
func onServers(b *testing.B, run func(*testing.B, *testenv.SQL)) {
	b.Run("PostgreSQL", func(b *testing.B) { run(b, testenv.StartPostgreSQL(b)) })
	b.Run("MariaDB", func(b *testing.B) { run(b, testenv.StartMariaDB(b)) })
}

const ranks = 100

// backlog returns a node's store with steps of 100 tasks, each with so many samples.
func backlog(b *testing.B, node string, steps, samples int) *store.Store {
	s, err := store.Open(b.Context(), b.TempDir(), node)
	must(b, err)
	b.Cleanup(func() { must(b, s.Close()) })
	for n := range steps {
		tasks := schematest.Tasks(schematest.Key(fmt.Sprint(1_000_000+n), node), ranks, n)
		batch := store.Batch{Tasks: tasks, Steps: []record.Step{record.SumTasks(tasks)}}
		for second := range samples {
			batch.Polls = append(batch.Polls, schematest.Poll(tasks, 30*second))
		}
		_, err := s.Commit(b.Context(), batch)
		must(b, err)
	}
	return s
}

// deliver drains a store as a node does.
func deliver(ctx context.Context, from *store.Store, name string, to sinks.Sink) error {
	delivery, err := sinks.New(from, slog.New(slog.DiscardHandler), sinks.Target{Sink: to, Name: name})
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	var group errgroup.Group
	group.Go(func() error { return delivery.Run(running) })
	group.Go(func() error {
		defer stop()
		return delivery.Flush(ctx)
	})
	return group.Wait()
}

// weighed weighs the heap while a batch is in it.
type weighed struct {
	sinks.Sink
	meter  *schematest.Meter
	writes int
}

func (w *weighed) Write(ctx context.Context, batch sinks.Batch) error {
	if w.writes++; w.writes%8 == 0 {
		w.meter.WeighHeap()
	}
	return w.Sink.Write(ctx, batch)
}

// BenchmarkDrain also reports what the tables take, indexes included.
func BenchmarkDrain(b *testing.B) {
	onServers(b, func(b *testing.B, server *testenv.SQL) {
		for _, c := range []struct{ steps, samples int }{{200, 1}, {1000, 1}, {50, 96}} {
			b.Run(fmt.Sprintf("tasks=%d/samples=%d", c.steps*ranks, c.samples), func(b *testing.B) {
				s, tasks := backlog(b, "node0001", c.steps, c.samples), c.steps*ranks
				var name, address string
				meter, serverStart := schematest.StartMeter(), server.CPUSeconds()
				for b.Loop() {
					b.StopTimer()
					name, address = server.NewDatabase(b)
					b.StartTimer()
					must(b, deliver(b.Context(), s, name, &weighed{Sink: newSink(b, address), meter: meter}))
				}
				meter.Report(b, b.N*(tasks+c.steps), "record")
				b.ReportMetric((server.CPUSeconds()-serverStart)*1e6/float64(b.N*(tasks+c.steps)), "server-µs/record")
				b.ReportMetric(float64(b.N*(tasks+c.steps))/b.Elapsed().Seconds(), "records/s")
				b.ReportMetric(tableBytes(b, server, name, "tasks")/float64(tasks), "B/task")
				b.ReportMetric(tableBytes(b, server, name, "histories")/float64(tasks*c.samples), "B/sample")
				schematest.Count(b, openDB(b, address).History(b.Context(), record.Query{}), tasks)
			})
		}
	})
}

func tableBytes(b *testing.B, server *testenv.SQL, database, table string) (size float64) {
	db, query := server.Open(b, database), "SELECT pg_total_relation_size('"+table+"')"
	if server.Scheme == "mysql" {
		_, err := db.Exec("ANALYZE TABLE " + table)
		must(b, err)
		query = "SELECT data_length+index_length FROM information_schema.tables WHERE table_schema=DATABASE() AND table_name='" + table + "'"
	}
	must(b, db.QueryRow(query).Scan(&size))
	return size
}

// BenchmarkNodes has 200 nodes, each with a store of its own, deliver to a database that has no tables yet.
func BenchmarkNodes(b *testing.B) {
	const nodes, steps = 200, 2
	stores := make([]*store.Store, nodes)
	for i := range stores {
		stores[i] = backlog(b, fmt.Sprint("n", i), steps, 1)
	}
	onServers(b, func(b *testing.B, server *testenv.SQL) {
		var name, address string
		for b.Loop() {
			name, address = server.NewDatabase(b)
			var group errgroup.Group
			for _, s := range stores {
				sink := newSink(b, address)
				group.Go(func() error { return deliver(b.Context(), s, server.Scheme+name, sink) })
			}
			must(b, group.Wait())
		}
		db := openDB(b, address)
		schematest.Count(b, db.Tasks(b.Context(), record.Query{}), nodes*steps*ranks)
		schematest.Count(b, db.Steps(b.Context(), record.Query{}), nodes*steps)
		schematest.Count(b, db.History(b.Context(), record.Query{}), nodes*steps*ranks)
	})
}

// BenchmarkOneJob connects and reads one job of 100 ranks out of a million task rows.
func BenchmarkOneJob(b *testing.B) {
	onServers(b, func(b *testing.B, server *testenv.SQL) {
		sink := newSink(b, server.URL)
		for n := 0; n < 1e6/ranks; {
			var batch sinks.Batch
			for range 64 {
				tasks := schematest.Tasks(schematest.Key(fmt.Sprint(n), "n1"), ranks, n)
				batch.Tasks, batch.Steps, n = append(batch.Tasks, tasks...), append(batch.Steps, record.SumTasks(tasks)), n+1
			}
			must(b, sink.Write(b.Context(), batch))
		}
		for b.Loop() {
			db, err := Open(b.Context(), server.URL)
			must(b, err)
			schematest.Count(b, db.Tasks(b.Context(), record.Query{Jobs: []record.Selector{"4321"}}), ranks)
			must(b, db.Close())
		}
	})
}

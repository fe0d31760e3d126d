package influx

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

const ranks = 128

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// busyPolls yields a poll a second of ranks whose memory, CPU and I/O all change at random each time,
// which compresses worse than most real jobs do.
func busyPolls(seconds int) func(func(record.Poll) bool) {
	return func(yield func(record.Poll) bool) {
		random := rand.New(rand.NewPCG(1, 1))
		start := time.Now().Add(-time.Duration(seconds) * time.Second)
		poll := record.Poll{StepKey: sample("1234567", 0, 0).StepKey, Name: "solve", Tasks: make([]record.TaskSample, ranks)}
		poll.Cluster, poll.Node, poll.Step, poll.Run = "alpha", "node0123", "0", "5f3a9c0e1b7d2468"
		grow := func(n *record.Int, least, spread, unit int64) {
			*n = record.Known(n.Or(0) + (least+random.Int64N(spread))*unit)
		}
		for second := range seconds {
			at := record.At(start.Add(time.Duration(second*1000+random.IntN(3)) * time.Millisecond))
			for rank := range poll.Tasks {
				t := &poll.Tasks[rank]
				if second == 0 {
					t.Rank = record.Known(int64(rank))
					t.ID, t.Sample = poll.TaskID(t.Rank, at), sample("", 0, 0).Sample
					t.RSSBytes = record.Known(1 << 30)
				}
				t.At = at
				grow(&t.RSSBytes, -100, 201, 4096)
				grow(&t.CacheBytes, 0, 16, 4096)
				grow(&t.CPUUserUS, 900_000, 80_000, 1)
				grow(&t.CPUSystemUS, 0, 20_000, 1)
				grow(&t.ReadBytes, 0, 1<<16, 1)
				grow(&t.WriteBytes, 0, 1<<16, 1)
				t.MaxRSSBytes = t.MaxRSSBytes.Max(t.RSSBytes)
			}
			if !yield(poll) {
				return
			}
		}
	}
}

// backlog returns a delivery for which the given seconds of polls wait.
func backlog(b *testing.B, options Options, seconds int) (*sinks.Delivery, *store.Store) {
	b.Helper()
	from, err := store.Open(b.Context(), b.TempDir(), "n1")
	must(b, err)
	b.Cleanup(func() { _ = from.Close() })
	sink, err := New(options)
	must(b, err)
	delivery, err := sinks.New(from, slog.Default(), sinks.Target{Sink: sink, Name: "influx"})
	must(b, err)
	for poll := range busyPolls(seconds) {
		_, err := from.Commit(b.Context(), store.Batch{Polls: []record.Poll{poll}})
		must(b, err)
	}
	return delivery, from
}

// drain delivers the backlog, and returns the time it took, this process's CPU time and the largest heap seen.
func drain(b *testing.B, delivery *sinks.Delivery) (wall, cpu time.Duration, heap uint64) {
	b.Helper()
	cpuNow := func() time.Duration {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	runtime.GC()
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	begin, cpuBefore := time.Now(), cpuNow()
	var group sync.WaitGroup
	group.Go(func() { _ = delivery.Run(ctx) })
	group.Go(func() {
		for stats := new(runtime.MemStats); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			runtime.ReadMemStats(stats)
			heap = max(heap, stats.HeapInuse)
		}
	})
	must(b, delivery.Flush(ctx))
	wall, cpu = time.Since(begin), cpuNow()-cpuBefore
	cancel()
	group.Wait()
	return wall, cpu, heap
}

// BenchmarkDrain empties a backlog into a real server on the same cores. Run it with -benchtime 1x.
func BenchmarkDrain(b *testing.B) {
	for _, c := range []struct {
		server  string
		start   func(testing.TB, bool) *testenv.Influx
		schema  Schema
		seconds int
	}{
		{"InfluxDB", testenv.StartInfluxDB, Acctd, 800},
		{"InfluxDB", testenv.StartInfluxDB, Acctd, 8000},
		{"InfluxDB", testenv.StartInfluxDB, Slurm, 4000},
		{"VictoriaMetrics", testenv.StartVictoriaMetrics, Acctd, 8000},
	} {
		samples := float64(c.seconds * ranks)
		b.Run(fmt.Sprintf("%s/%s/%.0f", c.server, c.schema, samples), func(b *testing.B) {
			server := c.start(b, false)
			delivery, _ := backlog(b, Options{URL: server.URL, Database: testenv.InfluxDatabase, Gzip: true, Schema: c.schema}, c.seconds)
			serverStart := server.CPUSeconds()
			wall, cpu, heap := drain(b, delivery)
			b.ReportMetric((server.CPUSeconds()-serverStart)*1e6/samples, "server-µs/sample")
			if !server.Victoria {
				query := map[Schema]string{Acctd: "SELECT count(rss_bytes) FROM acctd_task", Slurm: "SELECT count(value) FROM RSS"}[c.schema]
				if got := server.Query(b, query)[0].Values[0][1]; got != samples {
					b.Fatalf("%v of %v samples arrived", got, samples)
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(samples/wall.Seconds(), "samples/s")
			b.ReportMetric(float64(cpu.Microseconds())/samples, "own-cpu-µs/sample")
			b.ReportMetric(float64(heap)/(1<<20), "heap-MiB")
		})
	}
}

func bytesBelow(b *testing.B, dir, pattern string) (total float64) {
	b.Helper()
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // the server removes files as it compacts
		}
		if info, err := entry.Info(); err == nil && !entry.IsDir() {
			if match, _ := filepath.Match(pattern, entry.Name()); match {
				total += float64(info.Size())
			}
		}
		return nil
	})
	return total
}

// BenchmarkBytes measures what a sample takes in the node's backlog, in requests of one poll each,
// and in InfluxDB's compressed files. Run it with -benchtime 1x.
func BenchmarkBytes(b *testing.B) {
	const seconds, samples = 2000, 2000 * ranks
	for _, schema := range []Schema{Acctd, Slurm} {
		b.Run(string(schema), func(b *testing.B) {
			b.Setenv("INFLUXDB_DATA_CACHE_SNAPSHOT_WRITE_COLD_DURATION", "2s")
			b.Setenv("INFLUXDB_DATA_CACHE_SNAPSHOT_MEMORY_SIZE", "1000000000")
			server := testenv.StartInfluxDB(b, false)
			options := Options{URL: server.URL, Database: testenv.InfluxDatabase, Schema: schema, CPUMHz: record.Known(2445)}
			delivery, from := backlog(b, options, seconds)
			b.ReportMetric(bytesBelow(b, from.Dir(), "*.db")/samples, "backlog-B")
			drain(b, delivery)
			testenv.Await(b, "InfluxDB to compress its log", func() bool { return bytesBelow(b, server.Dir, "*.wal") == 0 })
			b.ReportMetric(bytesBelow(b, server.Dir, "*.tsm")/samples, "disk-B")
			b.ReportMetric(wireBytes(b, options), "plain-B")
			options.Gzip = true
			b.ReportMetric(wireBytes(b, options), "gzip-B")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// wireBytes returns the bytes for each sample in the body of a request, ten minutes into a job.
func wireBytes(b *testing.B, options Options) float64 {
	b.Helper()
	var size atomic.Int64
	counter := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		size.Store(n)
	}))
	defer counter.Close()
	options.URL = counter.URL
	sink, err := New(options)
	must(b, err)
	defer sink.Rest()
	batch := sinks.Batch{Samples: make([]sinks.Sample, ranks)}
	for poll := range busyPolls(600) {
		for i, task := range poll.Tasks {
			batch.Samples[i] = sinks.Sample{StepKey: poll.StepKey, Name: poll.Name, TaskSample: task, Before: batch.Samples[i].Sample}
		}
	}
	must(b, sink.Write(b.Context(), batch))
	return float64(size.Load()) / ranks
}

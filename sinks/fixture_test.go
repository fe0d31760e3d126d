package sinks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errDown = errors.New("connection refused")

// fakeServer is a server whose answers a test decides, by a clock that the test controls.
type fakeServer struct {
	content Content

	mu        sync.Mutex
	answer    func(context.Context, Batch) error // nil accepts all
	stored    Batch
	tries     []time.Time
	connected bool
}

func (f *fakeServer) Takes() Content              { return f.content }
func (f *fakeServer) Check(context.Context) error { return nil }
func (f *fakeServer) Rest()                       { f.with(func() { f.connected = false }) }

func (f *fakeServer) with(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fakeServer) set(answer func(context.Context, Batch) error) {
	f.with(func() { f.answer = answer })
}

func (f *fakeServer) Write(ctx context.Context, b Batch) error {
	var answer func(context.Context, Batch) error
	f.with(func() {
		answer = f.answer
		f.tries = append(f.tries, time.Now())
		f.connected = true
	})
	if answer != nil {
		if err := answer(ctx, b); err != nil {
			return err
		}
	}
	f.with(func() {
		s := &f.stored
		s.Tasks, s.Steps = append(s.Tasks, b.Tasks...), append(s.Steps, b.Steps...)
		s.Histories, s.Samples = append(s.Histories, b.Histories...), append(s.Samples, b.Samples...)
	})
	return nil
}

func (f *fakeServer) got() (stored Batch, tries []time.Time) {
	f.with(func() { stored, tries = f.stored, slices.Clone(f.tries) })
	return stored, tries
}

func refuse(context.Context, Batch) error { return errDown }

func hang(ctx context.Context, _ Batch) error {
	<-ctx.Done()
	return ctx.Err()
}

// process is what one acctd process has: its own handle on the store, a delivery and a log.
type process struct {
	*Delivery
	t     *testing.T
	store *store.Store
	log   bytes.Buffer
	stop  func()
}

func start(t *testing.T, dir string, servers ...*fakeServer) *process {
	t.Helper()
	var all []Sink
	for _, server := range servers {
		all = append(all, server)
	}
	return startWith(t, dir, all...)
}

func startWith(t *testing.T, dir string, servers ...Sink) *process {
	t.Helper()
	p := &process{t: t}
	var targets []Target
	for i, server := range servers {
		targets = append(targets, Target{Sink: server, Name: fmt.Sprint("s", i), Address: "there"})
	}
	var err error
	if p.store, err = store.Open(t.Context(), dir, "n1"); err != nil {
		t.Fatal(err)
	}
	if p.Delivery, err = New(p.store, slog.New(slog.NewTextHandler(&p.log, nil)), targets...); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = p.Run(ctx) })
	p.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		_ = p.store.Close()
	})
	t.Cleanup(p.stop)
	return p
}

func stepKey() record.StepKey {
	return record.StepKey{
		JobKey: record.JobKey{Cluster: "c", Job: "1", Run: "r", Attempt: 1, Origin: record.OriginRun},
		Step:   "0", Node: "n1",
	}
}

func taskID(rank int) string { return stepKey().TaskID(record.Known(int64(rank)), record.Time{}) }

// poll has a sample of each of the ranks from first up to end.
func poll(first, end int, cpuUS int64, final bool) record.Poll {
	p := record.Poll{StepKey: stepKey(), JobRaw: "7"}
	for rank := first; rank < end; rank++ {
		sample := record.Sample{At: record.At(time.Now()), CPUUserUS: record.Known(cpuUS)}
		p.Tasks = append(p.Tasks, record.TaskSample{
			ID: taskID(rank), Rank: record.Known(int64(rank)), Final: final, Sample: sample,
		})
	}
	return p
}

func (p *process) commit(batch store.Batch) {
	p.t.Helper()
	if _, err := p.store.Commit(p.t.Context(), batch); err != nil {
		p.t.Fatal(err)
	}
}

// finish commits a finished task and its final sample for each of the ranks from first up to end.
func (p *process) finish(first, end int) {
	p.t.Helper()
	var batch store.Batch
	for rank := first; rank < end; rank++ {
		outcome := record.Outcome{State: record.Completed, Start: record.At(time.Now())}
		batch.Tasks = append(batch.Tasks, record.Task{
			ID: taskID(rank), StepKey: stepKey(), Rank: record.Known(int64(rank)), Outcome: outcome,
		})
		batch.Polls = append(batch.Polls, poll(rank, rank+1, 1, true))
	}
	p.commit(batch)
}

// flush returns the error of a Flush of at most a minute, as text.
func (p *process) flush() string {
	ctx, cancel := context.WithTimeout(p.t.Context(), time.Minute)
	defer cancel()
	if err := p.Flush(ctx); err != nil {
		return err.Error()
	}
	return ""
}

func (p *process) mustFlush() {
	p.t.Helper()
	if err := p.flush(); err != "" {
		p.t.Fatal(err)
	}
}

func (p *process) status(i int) Status { return p.Status(p.t.Context())[i] }

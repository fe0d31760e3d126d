package sinks

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

func TestAnOutageCostsOnlyTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		down := &fakeServer{content: Records, answer: refuse}
		silent := &fakeServer{content: Samples, answer: hang}
		healthy := &fakeServer{content: Samples}
		p := start(t, t.TempDir(), down, silent, healthy)
		for i := range 3 {
			p.finish(i, i+1)
			time.Sleep(100 * time.Millisecond)
			if stored, _ := healthy.got(); len(stored.Samples) != i+1 {
				t.Fatalf("the healthy sink has %d of %d samples", len(stored.Samples), i+1)
			}
		}
		time.Sleep(12 * time.Minute)
		if s := p.status(0); s.Backlog != record.Known(3) || s.Error != errDown.Error() ||
			time.Since(s.FailingSince.Time()) < 11*time.Minute {
			t.Errorf("status %+v", s)
		}
		if s := p.status(1); s.Error != "no answer within 30s" || s.LastDelivery.Known() {
			t.Errorf("status %+v", s)
		}
		_, tries := down.got()
		gaps := map[time.Duration]bool{}
		for i := 9; i < len(tries); i++ {
			gap := tries[i].Sub(tries[i-1])
			gaps[gap] = true
			if gap < maxBackoff/2 || gap > maxBackoff {
				t.Errorf("try %d came after %v", i, gap)
			}
		}
		if len(gaps) < 10 || tries[1].Sub(tries[0]) > firstBackoff {
			t.Errorf("the pauses do not start short and vary: %v", tries)
		}

		down.set(nil)
		silent.set(nil)
		time.Sleep(time.Minute + time.Second)
		records, _ := down.got()
		samples, _ := silent.got()
		if s := p.status(0); len(records.Tasks) != 3 || len(records.Histories) != 3 || len(samples.Samples) != 3 ||
			s.Error != "" || s.FailingSince.Known() {
			t.Errorf("got %d tasks, %d histories and %d samples; status %+v",
				len(records.Tasks), len(records.Histories), len(samples.Samples), s)
		}
		p.stop()
		log := p.log.String()
		if strings.Count(log, `backlog" sink=s0`) != 3 || strings.Count(log, `again" sink=s0`) != 1 ||
			strings.Contains(log, "sink=s2") {
			t.Errorf("want a line every five minutes and one at the end:\n%s", log)
		}
	})
}

type busyError struct{ error }

func (busyError) RetryAfter() time.Duration { return time.Minute }

func TestABusyServerSetsThePause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		busy := func(context.Context, Batch) error { return busyError{errDown} }
		server := &fakeServer{content: Samples, answer: busy}
		start(t, t.TempDir(), server).finish(0, 1)
		time.Sleep(90 * time.Second)
		if _, tries := server.got(); len(tries) != 2 {
			t.Errorf("tried at %v", tries)
		}
	})
}

func TestWhatIsRejectedBlocksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bad := func(id string) bool { return id == taskID(7) || id == taskID(90) }
		refuseTwo := func(_ context.Context, b Batch) error {
			if slices.ContainsFunc(b.Tasks, func(t record.Task) bool { return bad(t.ID) }) {
				return fmt.Errorf("%w: too odd", ErrRejected)
			}
			return nil
		}
		partial := func(context.Context, Batch) error { return PartialError{4, errDown} }
		dir, server := t.TempDir(), &fakeServer{content: Records, answer: refuseTwo}
		p := start(t, dir, server, &fakeServer{content: Samples, answer: partial})
		p.finish(0, 100)
		want := "sink s0 at there: 2 records set aside: rejected: too odd\n" +
			"sink s1 at there: 4 samples set aside: connection refused"
		if got := p.flush(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		if stored, tries := server.got(); len(stored.Tasks) != 98 || len(stored.Histories) != 100 || len(tries) > 32 {
			t.Errorf("%d tasks and %d histories arrived in %d writes",
				len(stored.Tasks), len(stored.Histories), len(tries))
		}
		p.stop()

		p = start(t, dir, server)
		p.finish(100, 101)
		p.mustFlush()
		if s := p.status(0); s.SetAside != record.Known(2) || s.Backlog != record.Known(0) ||
			s.LastRejection != "rejected: too odd" {
			t.Errorf("the next process has status %+v", s)
		}
	})
}

func TestASlowServerGetsSmallerBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &fakeServer{content: Samples, answer: func(ctx context.Context, b Batch) error {
			if b.Len() > 100 {
				return hang(ctx, b)
			}
			return nil
		}}
		start(t, t.TempDir(), server).finish(0, 300)
		time.Sleep(10 * time.Minute)
		if stored, _ := server.got(); len(stored.Samples) != 300 {
			t.Errorf("%d samples arrived", len(stored.Samples))
		}
	})
}

func TestProcessesTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var writing atomic.Int32
		dir, server := t.TempDir(), &fakeServer{content: Samples, answer: func(context.Context, Batch) error {
			if writing.Add(1) > 1 {
				t.Error("two processes write at once")
			}
			time.Sleep(300 * time.Millisecond)
			writing.Add(-1)
			return nil
		}}
		all := []*process{start(t, dir, server), start(t, dir, server), start(t, dir, server)}
		for i := range 60 {
			all[i%3].finish(i, i+1)
			time.Sleep(70 * time.Millisecond)
		}
		all[1].mustFlush()
		stored, _ := server.got()
		for i, s := range stored.Samples {
			if s.ID != taskID(i) {
				t.Fatalf("sample %d is of rank %v", i, s.Rank)
			}
		}
		if len(stored.Samples) != 60 {
			t.Errorf("%d samples arrived", len(stored.Samples))
		}
	})
}

func TestAnIdleProcessDeliversWhatAnotherLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, server := t.TempDir(), &fakeServer{content: Records}
		start(t, dir, server)
		synctest.Wait()
		start(t, dir).finish(0, 1)
		time.Sleep(idleCheckInterval + 3*time.Second)
		server.with(func() {
			if len(server.stored.Tasks) != 1 || server.connected {
				t.Errorf("%d tasks arrived; still connected: %t", len(server.stored.Tasks), server.connected)
			}
		})
	})
}

func TestSettleGivesUpOnAFailingOrSilentServer(t *testing.T) {
	for _, c := range []struct {
		answer  func(context.Context, Batch) error
		jobLeft time.Duration // after the first commit
		wait    time.Duration
		want    string
	}{
		{nil, 0, 0, "<nil>"},
		{refuse, time.Hour, 0, "2 records still to deliver: connection refused"},
		{hang, 0, time.Second, "2 records still to deliver: the server has not answered"},
		{hang, 5 * time.Second, 0, "2 records still to deliver: the server has not answered"},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := start(t, t.TempDir(), &fakeServer{content: Records, answer: c.answer})
			p.finish(0, 1)
			time.Sleep(c.jobLeft)
			p.finish(1, 2)
			begin := time.Now()
			err := p.Settle(t.Context())
			if !strings.HasSuffix(fmt.Sprint(err), c.want) || time.Since(begin) != c.wait {
				t.Errorf("got %v after %v, want %s after %v", err, time.Since(begin), c.want, c.wait)
			}
		})
	}
}

func TestFlushWaitsThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &fakeServer{content: Samples, answer: refuse}
		p := start(t, t.TempDir(), server)
		p.finish(0, 1)
		if got := p.flush(); got != "sink s0 at there: 1 sample still to deliver: connection refused" {
			t.Errorf("got %q", got)
		}
		time.AfterFunc(58*time.Second, func() { server.set(nil) })
		p.mustFlush()
	})
}

func TestAFullBacklogLosesTheOldestSamplesAndCountsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		samples, records := &fakeServer{content: Deltas, answer: refuse}, &fakeServer{content: Records, answer: refuse}
		p := start(t, t.TempDir(), samples, records)
		p.store.SetBacklogLimit(8 << 10)
		for i := range 200 {
			p.commit(store.Batch{Polls: []record.Poll{poll(0, 4, int64(i), false)}})
			time.Sleep(time.Second)
		}
		p.finish(0, 4)
		samples.set(nil)
		records.set(nil)
		p.mustFlush()
		stored, _ := samples.got()
		dropped := int(p.status(0).Dropped.Or(0))
		if dropped == 0 || dropped+len(stored.Samples) != 804 ||
			stored.Samples[0].CPUUserUS != record.Known(int64(dropped/4)) {
			t.Errorf("%d dropped and %d delivered, from %+v", dropped, len(stored.Samples), stored.Samples[0])
		}
		if stored, _ := records.got(); len(stored.Tasks) != 4 {
			t.Errorf("%d records arrived", len(stored.Tasks))
		}
	})
}

func TestDeltasSurviveRestartsAndRedelivery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, server := t.TempDir(), &fakeServer{content: Deltas}
		for i := range int64(6) {
			// Every other process dies after the server took its batch, before it gets the answer.
			server.set(nil)
			if i%2 == 0 {
				server.set(func(ctx context.Context, b Batch) error {
					server.with(func() { server.stored.Samples = append(server.stored.Samples, b.Samples...) })
					return hang(ctx, b)
				})
			}
			p := start(t, dir, server)
			p.commit(store.Batch{Polls: []record.Poll{poll(0, 2, 100*(i+1), i == 5)}})
			time.Sleep(time.Second)
			p.stop()
		}
		stored, _ := server.got()
		for _, s := range stored.Samples {
			if delta := s.CPUUserUS.Or(0) - s.Before.CPUUserUS.Or(0); delta != 100 || s.JobRaw != "7" {
				t.Errorf("the delta is %d in %+v", delta, s)
			}
		}
		if len(stored.Samples) != 18 {
			t.Errorf("%d samples arrived, want 12 and 6 of them again", len(stored.Samples))
		}
	})
}

func TestNewChecksItsTargets(t *testing.T) {
	from, sink := start(t, t.TempDir()).store, &fakeServer{content: Records}
	for want, targets := range map[string][]Target{
		"no name":          {{Sink: sink}},
		`the name "a"`:     {{Sink: sink, Name: "a"}, {Sink: sink, Name: "a"}},
		"sink a must take": {{Name: "a"}},
		"sink b must take": {{Sink: &fakeServer{}, Name: "b"}},
		"below zero":       {{Sink: sink, Name: "a", Timeout: -1}},
	} {
		if _, err := New(from, nil, targets...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := New(from, nil, Target{Sink: sink, Name: "a"}); err != nil {
		t.Errorf("without a log: %v", err)
	}
}

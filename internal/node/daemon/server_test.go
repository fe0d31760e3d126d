package daemon

import (
	"context"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

func TestIdleStepEndsThoughItsLauncherLivesOn(t *testing.T) {
	f := newSpoolFixture(t)
	s := newServer(f.gatherer, f.store, slog.New(slog.DiscardHandler), Rules{MaxTasksPerUser: 9})
	s.idleTime = 10 * time.Millisecond
	defer func() { close(s.stopped); _ = s.followers.Wait() }()
	for _, repeat := range []wire.Repeat{"", wire.NewRun} {
		spec := gather.StepSpec{Owner: gather.ProcessNow(os.Getpid())}
		spec.Job, spec.Run, spec.Step, spec.Origin = "j"+string(repeat), "r", "0", record.OriginExec
		step, task, err := s.adoptInLaunch(t.Context(), spec, wire.Launch{OnRepeat: repeat}, gather.TaskSpec{Rank: record.Known(0)})
		f.must(err)
		task.Exited(gather.Exit{Code: record.Known(0)})
		testenv.Await(t, "the step to end", func() bool { return f.gatherer.Step(step.Info().ID) == nil })
	}
	testenv.Await(t, "the server to forget the steps", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.launches)+len(s.lasting)+s.stepCount.sum() == 0
	})
}

func TestTwinsNeverShareAStart(t *testing.T) {
	var clock starts
	seen := map[record.Time]bool{}
	for range 500 {
		step := gather.StepSpec{Start: clock.ofStep(record.StepKey{})}
		start := clock.ofTask(step, record.Known(0))
		if seen[start] || start.Max(step.Start) != start {
			t.Fatalf("a task starts at %v, in a step from %v", start, step.Start)
		}
		seen[start] = true
	}
}

func TestQueriesAreRationedForEachUser(t *testing.T) {
	var s Server
	var nested handler
	depth, other := 0, error(nil)
	idle := s.rationed(func(context.Context, *call) (any, error) { return nil, nil })
	nested = s.rationed(func(ctx context.Context, c *call) (any, error) {
		depth++
		_, other = idle(ctx, &call{peer: wire.Peer{UID: 2}})
		return nested(ctx, c)
	})
	_, err := nested(t.Context(), &call{peer: wire.Peer{UID: 1}})
	if depth != 32 || wire.CodeOf(err) != wire.Limit || other != nil || s.queries.sum() != 0 {
		t.Errorf("%d at once, then %v; another user: %v; %d are left", depth, err, other, s.queries.sum())
	}
}

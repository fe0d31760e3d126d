package launches

import (
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/internal/node/intake"
	"github.com/acctd/acctd/internal/node/notes"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// fixture is a registry over a real gatherer, whose tasks have no processes. The test is their launcher.
type fixture struct {
	*Registry
	t       *testing.T
	options Options
	self    gather.Process
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFixture(t *testing.T) *fixture {
	records, err := store.Open(t.Context(), t.TempDir(), "here")
	must(t, err)
	t.Cleanup(func() { _ = records.Close() })
	noteDir, err := notes.Open(records.Dir())
	must(t, err)
	t.Cleanup(func() {
		noteDir.Sweep(func(string) bool { return false })
		noteDir.Close()
	})
	gatherer, err := gather.Open(t.Context(), gather.Options{Store: records, Node: "here", Peak: gather.PeakEstimate})
	must(t, err)
	t.Cleanup(func() { _ = gatherer.Close() })
	in := intake.New(intake.Options{
		Gatherer: gatherer, Log: slog.New(slog.DiscardHandler), MaxPerUser: func() int { return 9 },
	})
	t.Cleanup(in.Close)

	f := &fixture{t: t, options: Options{Gatherer: gatherer, Intake: in, Store: records, Notes: noteDir}}
	f.self = gather.ProcessNow(os.Getpid())
	f.Registry = New(f.options)
	t.Cleanup(func() {
		for _, step := range gatherer.Steps() {
			intake.StartEnding(step)
			<-step.Done()
		}
		f.Close()
	})
	return f
}

func (f *fixture) newRank(job string, repeat runs.Repeat, number int64) Rank {
	key := record.StepKey{JobKey: record.JobKey{Job: job, Run: "r", Attempt: 1, Origin: record.OriginExec}, Step: "0"}
	return Rank{
		Task:     gather.TaskSpec{Rank: record.Known(number)},
		Step:     gather.StepSpec{StepKey: key, Owner: f.self},
		OnRepeat: repeat,
	}
}

// run places a rank, lets it exit, and returns its step.
func (f *fixture) run(rank Rank) *gather.Step {
	f.t.Helper()
	placed, err := f.Place(f.t.Context(), rank)
	must(f.t, err)
	placed.Task.Exited(gather.Exit{Code: record.Known(0)})
	<-placed.Task.Done()
	return placed.Step
}

// restart replaces the registry, as the next daemon does.
func (f *fixture) restart() {
	f.Close()
	f.Registry = New(f.options)
	f.Resume(f.gatherer.Steps())
}

// isEmpty reports whether the registry and the intake have forgotten every step.
func (f *fixture) isEmpty() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reused.mu.Lock()
	defer f.reused.mu.Unlock()
	f.joined.mu.Lock()
	defer f.joined.mu.Unlock()
	return len(f.launchers)+len(f.reused.byUID)+len(f.joined.byStep)+f.intake.OpenSteps() == 0
}

func TestIdleStepEndsThoughItsLauncherLivesOn(t *testing.T) {
	f := newFixture(t)
	f.idleTime = 10 * time.Millisecond
	for _, repeat := range []runs.Repeat{"", runs.NewRun} {
		step := f.run(f.newRank("j"+string(repeat), repeat, 0))
		testenv.Await(t, "the step to end", func() bool { return f.gatherer.Step(step.Info().ID) == nil })
	}
	testenv.Await(t, "the registry to forget the steps", f.isEmpty)
}

func TestRepeatedRankBeginsTheNextLaunchAlsoAfterARestart(t *testing.T) {
	f := newFixture(t)
	var got string
	for i, number := range []int64{0, 1, 0, 1, 1} {
		step := f.run(f.newRank("j", runs.NewRun, number))
		got += fmt.Sprintf("%s/%d ", step.Info().Run, number)
		if i == 0 || i == 3 {
			testenv.Await(t, "the earlier launch to end", func() bool { return len(f.gatherer.Steps()) == 1 })
			f.restart()
		}
	}
	if want := "r/0 r/1 r-2/0 r-2/1 r-3/1 "; got != want {
		t.Errorf("the runs and ranks are %s, want %s", got, want)
	}
}

func TestOnlyTheFirstLaunchJoinsTheStepThatHoldsIt(t *testing.T) {
	f := newFixture(t)
	spec := f.newRank("j", "", 0).Step
	spec.Origin = record.OriginRun
	outer, err := f.intake.BeginStep(t.Context(), spec)
	must(t, err)
	joins := func(job string, number int64) bool {
		rank := f.newRank(job, runs.NewStep, number)
		rank.Step.Within = outer
		rank.Join = true
		return f.run(rank) == outer
	}
	got := []bool{joins("j", 0), joins("another", 1)}
	f.restart()
	got = append(got, joins("j", 1), joins("j", 0))
	f.restart()
	got = append(got, joins("j", 2))
	if want := "[true false true false false]"; fmt.Sprint(got) != want {
		t.Errorf("the ranks joined: %v, want %s", got, want)
	}

	for _, step := range f.gatherer.Steps() {
		intake.StartEnding(step)
	}
	testenv.Await(t, "the registry to forget the steps", f.isEmpty)
	if f.options.Notes.Load(outer.Info().ID, new(joinedNote)) {
		t.Error("the note of the joined launch outlives its step")
	}
}

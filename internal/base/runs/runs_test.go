package runs

import (
	"context"
	"errors"
	"iter"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/record"
)

// fakeStore answers every query with all its records, and then with its error, if it has one.
type fakeStore struct {
	tasks   []record.Task
	steps   []record.Step
	err     error
	queries []record.Query
}

func rows[Row any](all []Row, err error) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		for _, row := range all {
			if !yield(row, nil) {
				return
			}
		}
		if err != nil {
			yield(*new(Row), err)
		}
	}
}

func (s *fakeStore) Tasks(_ context.Context, query record.Query) iter.Seq2[record.Task, error] {
	s.queries = append(s.queries, query)
	return rows(s.tasks, s.err)
}

func (s *fakeStore) Steps(_ context.Context, query record.Query) iter.Seq2[record.Step, error] {
	s.queries = append(s.queries, query)
	return rows(s.steps, s.err)
}

func noon() time.Time { return time.Date(2026, 3, 14, 12, 0, 0, 0, time.UTC) }

func key(run, step string) record.StepKey {
	job := record.JobKey{Job: "fit", Run: run, Attempt: 1, UID: 7, Origin: record.OriginExec}
	return record.StepKey{JobKey: job, Step: step}
}

func TestRunOfAClaimThatNamesNone(t *testing.T) {
	task := func(run, step string, rank record.Int, ago time.Duration) []record.Task {
		outcome := record.Outcome{End: record.At(noon().Add(-ago))}
		return []record.Task{{StepKey: key(run, step), Rank: rank, Outcome: outcome}}
	}
	zero, two := record.Known(0), record.Known(2)
	running := task("20260301-4", "1", zero, 0)
	running[0].End = record.Time{}
	imported := task("20260314-1", "1", zero, time.Hour)
	imported[0].Origin = record.OriginImport
	imported[0].Run = "other"

	for _, c := range []struct {
		name   string
		stored []record.Task
		ranks  int
		want   string
	}{
		{"the first", nil, 2, "20260314-1"},
		{"the same rank again", task("20260314-1", "0", zero, time.Hour), 2, "20260314-2"},
		{"other ranks of the step", task("20260314-1", "0", two, time.Hour), 2, "20260314-1"},
		{"all ranks", task("20260314-1", "0", two, time.Hour), 0, "20260314-2"},
		{"after a launcher", task("20260314-1", "0", record.Int{}, time.Hour), 2, "20260314-2"},
		{"another step", task("20260313-3", "1", zero, 23*time.Hour), 2, "20260313-3"},
		{"another step, a day later", task("20260313-3", "1", zero, 24*time.Hour), 2, "20260314-1"},
		{"another step of an old run that goes on", running, 2, "20260301-4"},
		{"another origin", imported, 2, "20260314-1"},
	} {
		claim := Claim{Key: key("", "0"), Start: record.At(noon()), Ranks: c.ranks}
		if got := Find(t.Context(), claim, Earlier{Store: &fakeStore{tasks: c.stored}}).Key(); got != key(c.want, "0") {
			t.Errorf("%s: the key is %+v, want run %s", c.name, got, c.want)
		}
	}
}

func TestDatedRunsCountOnAndNeverMergeWhenTheCountIsUnknown(t *testing.T) {
	claim := Claim{Key: key("", "0"), Start: record.At(noon())}
	first := Find(t.Context(), claim, Earlier{Store: &fakeStore{}})
	if got := first.Next(claim).Next(claim).Key().Run; got != "20260314-3" {
		t.Errorf("the third run is %s", got)
	}
	random := regexp.MustCompile(`^20260314-[A-Z2-7]{8}$`)
	blind := Find(t.Context(), claim, Earlier{Store: &fakeStore{err: errors.New("busy")}})
	run, next := blind.Key().Run, blind.Next(claim).Key().Run
	if !random.MatchString(run) || !strings.HasPrefix(next, "20260314-") || run == next {
		t.Errorf("without a store the runs are %s and %s", run, next)
	}
}

func TestNumberOfAClaimThatNamesItsRun(t *testing.T) {
	step := func(run, step string, state record.State) []record.Step {
		return []record.Step{{StepKey: key(run, step), Outcome: record.Outcome{State: state}}}
	}
	othersStep := step("x-5", "0", record.Completed)
	othersStep[0].UID++
	open := func(run string, ended bool) []OpenStep {
		return []OpenStep{{Key: key(run, "0"), Ended: func() bool { return ended }}}
	}
	for _, c := range []struct {
		name   string
		claim  Claim
		stored []record.Step
		open   []OpenStep
		want   record.StepKey
	}{
		{"the first", Claim{OnRepeat: NewRun}, nil, nil, key("x", "0")},
		{"repeats mean nothing", Claim{}, step("x", "0", record.Completed), nil, key("x", "0")},
		{"after one that ended", Claim{OnRepeat: NewRun}, step("x", "0", record.Completed), nil, key("x-2", "0")},
		{"beside one that runs", Claim{OnRepeat: NewRun}, step("x-3", "0", record.Running), nil, key("x-3", "0")},
		{"after another step", Claim{OnRepeat: NewRun}, step("x-3", "1", record.Completed), nil, key("x-3", "0")},
		{"steps are numbered", Claim{OnRepeat: NewStep}, step("x", "0-2", record.Failed), nil, key("x", "0-3")},
		{"another run", Claim{OnRepeat: NewRun}, step("y-2", "0", record.Completed), nil, key("x", "0")},
		{"another user", Claim{OnRepeat: NewRun}, othersStep, nil, key("x", "0")},
		{"reused, and not stored yet", Claim{Reused: true}, nil, open("x-2", true), key("x-3", "0")},
		{"reused, and still running", Claim{Reused: true}, nil, open("x-2", false), key("x-2", "0")},
		{"another launcher's", Claim{OnRepeat: NewRun}, nil, open("x-2", true), key("x", "0")},
	} {
		c.claim.Key = key("x", "0")
		earlier := Earlier{Store: &fakeStore{steps: c.stored}, Open: slices.Values(c.open)}
		launch := Find(t.Context(), c.claim, earlier)
		if launch.Key() != c.want || Numbered(c.claim, launch.Number()).Key() != c.want {
			t.Errorf("%s: launch %d has the key %+v, want %+v", c.name, launch.Number(), launch.Key(), c.want)
		}
	}
}

func TestOnlyAReusedClaimLooksBeforeItsLauncher(t *testing.T) {
	store := &fakeStore{}
	claim := Claim{Key: key("x", "0"), OnRepeat: NewRun, LauncherStart: record.At(noon())}
	Find(t.Context(), claim, Earlier{Store: store})
	claim.Reused = true
	Find(t.Context(), claim, Earlier{Store: store})
	own, reused := store.queries[0], store.queries[1]
	if own.Since != claim.LauncherStart || !own.Duplicates || reused.Since.Known() || reused.Duplicates {
		t.Errorf("the queries are %+v", store.queries)
	}
}

func TestARepeatedRankBeginsTheNextLaunch(t *testing.T) {
	zero, one := record.Known(0), record.Known(1)
	for repeat, next := range map[Repeat]record.StepKey{
		NewRun: key("x-2", "0"), NewStep: key("x", "0-2"), "": key("x", "0"),
	} {
		claim := Claim{Key: key("x", "0"), OnRepeat: repeat}
		launch := Numbered(claim, 1)
		launch.Add(claim, zero)
		if !launch.Joins(claim, one) || launch.Joins(claim, zero) != (repeat == "") {
			t.Errorf("on %q: a new rank joins: %v, a repeated one: %v",
				repeat, launch.Joins(claim, one), launch.Joins(claim, zero))
		}
		launch.Close()
		if launch.Joins(claim, one) {
			t.Errorf("on %q: a rank joins a closed launch", repeat)
		}
		if got := launch.Next(claim); got.Key() != next || !got.Joins(claim, zero) {
			t.Errorf("on %q: the next launch is %+v, want %+v with no ranks", repeat, got, next)
		}
	}
}

func TestALongIDStaysValidWithItsNumber(t *testing.T) {
	claim := Claim{Key: key(strings.Repeat("r", 64), "0"), OnRepeat: NewRun}
	second := Numbered(claim, 2).Key()
	if err := record.CheckID("run", second.Run); err != nil {
		t.Fatal(err)
	}
	store := &fakeStore{steps: []record.Step{{StepKey: second, Outcome: record.Outcome{State: record.Completed}}}}
	if got := Find(t.Context(), claim, Earlier{Store: store}).Number(); got != 3 {
		t.Errorf("launch %d follows %s", got, second.Run)
	}
}

func TestFirstFreeSkipsTakenMilliseconds(t *testing.T) {
	free := record.At(noon().Add(2 * time.Millisecond))
	got := FirstFree(record.At(noon()), func(start record.Time) bool { return start.Time().Before(free.Time()) })
	if got != free {
		t.Errorf("the first free start is %v, want %v", got, free)
	}
}

func TestTasksWithOneKeyAndRankNeverShareAStart(t *testing.T) {
	var starts Starts
	seen := map[record.Time]bool{}
	for range 500 {
		stepStart := starts.OfStep(record.StepKey{})
		start := starts.OfTask(record.StepKey{}, stepStart, record.Known(0))
		if seen[start] || start.Max(stepStart) != start {
			t.Fatalf("a task starts at %v, in a step from %v", start, stepStart)
		}
		seen[start] = true
	}
}

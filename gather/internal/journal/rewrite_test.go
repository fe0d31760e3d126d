package journal

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/record"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newJournal(t *testing.T) (Dirs, *Journal) {
	dirs := Dirs{Main: filepath.Join(t.TempDir(), "n1", "open"), Spare: t.TempDir()}
	must(t, os.Chmod(dirs.Spare, 0o700))
	j, err := dirs.Create("step", Begin{Boot: "boot"})
	must(t, err)
	t.Cleanup(j.Close)
	j.Append(Entry{Task: &Task{ID: "running", Placed: true}})
	return dirs, j
}

func finish(j *Journal, first, end int) {
	for rank := first; rank < end; rank++ {
		final := record.Task{ID: fmt.Sprint(rank), Rank: record.Known(int64(rank))}
		final.State, final.CPUUserUS, final.CPUSystemUS = record.Completed, record.Known(2), record.Known(0)
		j.Append(Entry{Task: &Task{ID: final.ID, Placed: true}})
		j.Append(Entry{Done: &Done{Record: final}})
		j.Append(Entry{Released: final.ID})
		j.Append(Entry{Peak: &Peak{ID: final.ID}}) // the poller's last line can come late
	}
}

// wantTakenOver closes a journal, and wants its successor to find one running task and so many finished ones.
func wantTakenOver(t *testing.T, dirs Dirs, j *Journal, finished int) {
	t.Helper()
	j.Close()
	paths, err := dirs.Paths()
	if err != nil || len(paths) != 1 {
		t.Fatalf("the journals are %v, %v", paths, err)
	}
	next, replay, err := dirs.TakeOver(paths[0])
	must(t, err)
	defer next.Close()
	got := replay.Finished
	if replay.Begin.Boot != "boot" || !slices.Equal(replay.TaskIDs, []string{"running"}) || got.Count != finished ||
		got.Counters.CPUUserUS != record.Known(2*int64(finished)) || !slices.Equal(got.Ranks, runs.Ranks{{0, int64(finished) - 1}}) {
		t.Errorf("got %v and %d finished tasks with %+v in %v", replay.TaskIDs, got.Count, got.Counters, got.Ranks)
	}
}

func TestJournalDoesNotGrowWithFinishedTasks(t *testing.T) {
	dirs, j := newJournal(t)
	for round := range 30 {
		finish(j, 100*round, 100*(round+1))
		info, err := os.Stat(j.path)
		must(t, err)
		if info.Size() > minSlack+16<<10 {
			t.Fatalf("it has %d bytes after %d tasks", info.Size(), 100*(round+1))
		}
	}
	wantTakenOver(t, dirs, j, 3000)
}

func TestDeletedJournalIsRestored(t *testing.T) {
	dirs, j := newJournal(t)
	finish(j, 0, 3)
	must(t, os.RemoveAll(filepath.Dir(dirs.Main)))
	finish(j, 3, 5)
	namesake, err := dirs.Create("step", Begin{})
	must(t, err)
	j.Restore()
	namesake.Remove()
	wantTakenOver(t, dirs, j, 5)
}

func TestContinuationIsNotReadTwice(t *testing.T) {
	dirs, j := newJournal(t)
	must(t, j.startContinuation(nil))
	finish(j, 0, 3)
	path := j.continuation.Name()
	text, err := os.ReadFile(path)
	must(t, err)
	j.rewrite()
	must(t, os.WriteFile(path, text, 0o600)) // as after a crash between the rename and the removal
	wantTakenOver(t, dirs, j, 3)
}

func TestDamageIsToldFromALineThatWasCutShort(t *testing.T) {
	for line, damaged := range map[string]bool{`{"task":{"id":"cut sh`: false, "\x00\x00\x00\":{}}": true} {
		dirs, j := newJournal(t)
		var reports []string
		dirs.Lost = func(detail string) { reports = append(reports, detail) }
		must(t, j.write([]byte(line)))
		finish(j, 0, 1)
		wantTakenOver(t, dirs, j, 1)
		copies, _ := filepath.Glob(filepath.Join(dirs.Main, "..", "damaged", "*"))
		if damaged != (len(copies) == 1) || damaged != strings.Contains(strings.Join(reports, ""), "is damaged; a copy is in") {
			t.Errorf("%q gave the copies %v and the reports %q", line, copies, reports)
		}
	}
}

func TestSpareDirectoryThatOthersCanWriteToIsNotUsed(t *testing.T) {
	dirs, j := newJournal(t)
	must(t, os.WriteFile(filepath.Join(dirs.Spare, "other.jsonl"), nil, 0o600))
	must(t, os.Chmod(dirs.Spare, 0o777))
	if paths, err := dirs.Paths(); err != nil || !slices.Equal(paths, []string{j.path}) {
		t.Errorf("the journals are %v, %v", paths, err)
	}
}

package store

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/base/filelock"
	"github.com/acctd/acctd/record"
)

const pageBytes = 4096

func lossOf(s *Store, kind LossKind) Loss {
	for _, loss := range s.Losses() {
		if loss.Kind == kind {
			return loss
		}
	}
	return Loss{}
}

func onlySetAside(t *testing.T, storeDir string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(storeDir, "damaged", "*-store", fileName))
	same(t, "the stores that were set aside", len(found), 1)
	return found[0]
}

func overwritePage(t *testing.T, path string, page int64, content []byte) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt(content, (page-1)*pageBytes)
	must(t, err)
	must(t, file.Close())
}

// closedStore has 300 tasks, of which a sink has had the first 100, and 20 polls, of which a sink has had 5.
func closedStore(t *testing.T, dir, mode string) (s *Store, rootPage func(name string) int64) {
	s = openIn(t, dir, mode)
	tasks := job("1", 300)
	records, samples := newFeed(t, s, "db", Records), newFeed(t, s, "influx", Polls)
	commit(t, s, Batch{Tasks: tasks[:100], Polls: polls(tasks[:2], 0, 5)})
	drain(t, records, 100)
	drain(t, samples, 100)
	commit(t, s, Batch{Tasks: tasks[100:], Polls: polls(tasks[:2], 5, 20)})
	roots := map[string]int64{}
	for _, name := range []string{"tasks", "polls", "feeds", "heads", "tasks_in_order", "tasks_by_end"} {
		roots[name] = number(t, s, "SELECT rootpage FROM sqlite_schema WHERE name='"+name+"'")
	}
	must(t, s.Close())
	return s, func(name string) int64 { return roots[name] }
}

func TestDamagedStoreIsReplacedAndItsRowsAreSaved(t *testing.T) {
	tasks, later := job("1", 300), job("2", 1)
	for part, want := range map[string]struct{ tasksSent, pollsSent int }{
		"header": {200, 15}, "heads": {200, 15}, "tasks_by_end": {200, 15}, "polls": {200, 0}, "feeds": {300, 20},
	} {
		t.Run(part, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, dir, mode string) {
				old, rootPage := closedStore(t, dir, mode)
				overwritePage(t, old.w.path, max(rootPage(part), 1), make([]byte, pageBytes))
				damaged, _ := os.ReadFile(old.w.path)

				s := openIn(t, dir, mode)
				var log bytes.Buffer
				s.LogLosses(slog.New(slog.NewTextHandler(&log, nil)))
				records, samples := newFeed(t, s, "db", Records), newFeed(t, s, "influx", Polls)
				_, _, _ = records.Positions(t.Context()) // a read can be the first to meet the damage
				commit(t, s, Batch{Tasks: later, Polls: polls(later, 0, 1)})

				same(t, "tasks", allTasks(t, s), slices.Concat(tasks, later))
				same(t, "the tasks sent", drain(t, records, 50).Tasks, slices.Concat(tasks[300-want.tasksSent:], later))
				same(t, "the polls sent", drain(t, samples, 50).Polls,
					slices.Concat(polls(tasks[:2], 20-want.pollsSent, 20), polls(later, 0, 1)))
				kept, _ := os.ReadFile(onlySetAside(t, s.dir))
				same(t, "whether the damaged file is kept as it was", bytes.Equal(kept, damaged), true)
				same(t, "stores lost", lossOf(s, LostStore).Times, 1)
				same(t, "times that records were lost", lossOf(s, LostRecords).Times, 0)
				same(t, "whether samples were lost", lossOf(s, LostSamples).Times > 0, part == "polls")
				same(t, "log lines", strings.Count(log.String(), "loss=store"), 1)
				must(t, s.Close())
				same(t, "stores lost, to the next process", lossOf(openIn(t, dir, mode), LostStore).Times, 1)
			})
		})
	}
}

// Whichever pages are hit, the store works afterwards, and each task is either there or counted.
func TestAnyDamageIsCounted(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	old, _ := closedStore(t, t.TempDir(), "wal")
	sound, err := os.ReadFile(old.w.path)
	must(t, err)
	partial := 0
	for round := range 30 {
		dir := t.TempDir()
		path := filepath.Join(dir, "n1", fileName)
		content := slices.Clone(sound)
		if round%10 == 0 {
			content = content[:len(content)/2+random.IntN(len(content)/2)]
		}
		for range 2 {
			page := random.IntN(len(content) / pageBytes)
			clear(content[page*pageBytes:][:pageBytes])
		}
		must(t, os.Mkdir(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, content, 0o600))

		s := openIn(t, dir, "wal")
		_, _ = newFeed(t, s, "new", Records).Next(t.Context(), 1000)
		for range s.Tasks(t.Context(), record.Query{}) {
		}
		commit(t, s, Batch{Tasks: job("2", 1)})
		saved, lost := int64(len(allTasks(t, s))-1), lossOf(s, LostRecords)
		if lost.Times == 0 && saved != 300 || saved+lost.Items.Or(300-saved) != 300 {
			t.Errorf("round %d: %d of 300 tasks are saved, and the loss is %+v", round, saved, lost)
		}
		if saved > 250 && saved < 300 {
			partial++
		}
	}
	if partial < 10 {
		t.Errorf("only %d rounds saved the tasks around a damaged page", partial)
	}
}

func TestDeletedStoreIsSavedFromTheOpenFile(t *testing.T) {
	for _, by := range []string{"a commit", "a repair", "closing", "a repair after another process"} {
		t.Run(by, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, dir, mode string) {
				dir = filepath.Join(dir, "state")
				closedStore(t, dir, mode)
				s, want, wantSent := openIn(t, dir, mode), job("1", 300), 200
				newFeed(t, s, "db", Records)
				must(t, os.RemoveAll(dir))
				switch by {
				case "a commit":
					commit(t, s, Batch{Tasks: job("2", 1)})
					want, wantSent = append(want, job("2", 1)...), 201
				case "a repair after another process":
					commit(t, openIn(t, dir, mode), Batch{Tasks: job("2", 1)})
					want, wantSent = append(want, job("2", 1)...), 301
					fallthrough
				case "a repair":
					must(t, s.Repair(t.Context()))
					same(t, "tasks at once", allTasks(t, s), want)
				}
				must(t, s.Close())

				next := openIn(t, dir, mode)
				pruned, err := next.Prune(t.Context(), Retention{MaxBytes: 1})
				must(t, err)
				same(t, "tasks kept for the sink", pruned.Undelivered, int64(wantSent))
				same(t, "tasks sent", len(drain(t, newFeed(t, next, "db", Records), 100).Tasks), wantSent)
				same(t, "tasks in all", int(pruned.Tasks)+wantSent, len(want))
				same(t, "stores lost", lossOf(next, LostStore).Times, 1)
			})
		})
	}
}

func TestOtherProcessFollowsARepair(t *testing.T) {
	inBothModes(t, func(t *testing.T, dir, mode string) {
		first, second := openIn(t, dir, mode), openIn(t, dir, mode)
		commit(t, second, Batch{Tasks: job("1", 3)})
		feed := newFeed(t, second, "db", Records)
		stale, err := feed.Next(t.Context(), 10)
		must(t, err)
		first.w.noteDamage(errBadRow)
		must(t, first.Repair(t.Context()))
		commit(t, second, Batch{Tasks: job("2", 1)})
		must(t, feed.Advance(t.Context(), stale.To+100, nil, nil))
		same(t, "tasks", allTasks(t, first), append(job("1", 3), job("2", 1)...))
		same(t, "tasks sent after a cursor of the old file", len(drain(t, feed, 10).Tasks), 4)
		same(t, "stores lost", lossOf(first, LostStore).Times, 1)
	})
}

func TestRepairThatWasCutShortGoesOn(t *testing.T) {
	dir := t.TempDir()
	old, _ := closedStore(t, dir, "wal")
	found, err := os.Stat(old.w.path)
	must(t, err)
	must(t, old.w.setAside(t.Context(), found, errBadRow))
	s := openIn(t, dir, "wal")
	same(t, "tasks", allTasks(t, s), job("1", 300))
	onlySetAside(t, s.dir)
}

func TestStoreOfTheFirstReleaseIsSavedWithoutItsHeader(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("../testdata/releases/v1.0.0/state")))
	r := openAll(t, dir)
	tasks, histories := allTasks(t, r), allHistories(t, r)
	must(t, r.Close())
	paths, _ := filepath.Glob(filepath.Join(dir, "*", fileName))
	overwritePage(t, paths[0], 1, make([]byte, pageBytes))
	s := openAt(t, dir, filepath.Base(filepath.Dir(paths[0])))
	same(t, "whether there are any", len(tasks) > 0 && len(histories) > 0, true)
	same(t, "tasks", allTasks(t, s), tasks)
	same(t, "histories", allHistories(t, s), histories)
}

func TestBacklogIsDeliveredFromAFullStore(t *testing.T) {
	s := newStore(t)
	feed := newFeed(t, s, "db", Records)
	commit(t, s, Batch{Tasks: job("1", 30)})
	_, err := s.w.conn.ExecContext(t.Context(), "PRAGMA max_page_count=1")
	must(t, err)
	sent := 0
	for range 3 {
		c, err := feed.Next(t.Context(), 10)
		must(t, err)
		same(t, "the batch", c.Tasks, job("1", 30)[sent:sent+10])
		sent += 10
		must(t, feed.Advance(t.Context(), c.To, []byte(fmt.Sprint(strings.Repeat("x", 1<<20), sent)), nil))
	}
	same(t, "the stored cursor", number(t, s, "SELECT COALESCE(MAX(seq),0) FROM feeds"), 0)
	same(t, "the backlog", status(t, feed).Backlog, 0)
}

// repairElsewhere sets the file aside as another process would, which then is busy copying until finish is called.
func repairElsewhere(t *testing.T, dir string) (finish func()) {
	other := openIn(t, dir, "wal")
	found, err := os.Stat(other.w.path)
	must(t, err)
	must(t, other.w.connection.close())
	must(t, other.w.setAside(t.Context(), found, errBadRow))
	must(t, other.w.connect(t.Context()))
	other.w.unsalvaged.look(other.dir)
	lock, err := filelock.Open(other.w.unsalvaged.setAside[0], os.O_RDONLY, filelock.Exclusive)
	must(t, err)
	return func() {
		must(t, filelock.Close(lock))
		other.w.salvageAll(t.Context())
	}
}

func TestPositionsOfTheOldFileSkipNothingWhileAnotherProcessCopies(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := openIn(t, dir, "wal")
	feed := newFeed(t, s, "db", Records)
	commit(t, s, Batch{Tasks: job("1", 3)})
	same(t, "tasks", len(allTasks(t, s)), 3) // this leaves a reader connected to the old file
	finish := repairElsewhere(t, dir)
	var old Changes
	s.w.connected = func(err error) { // the last moment at which the readers have the old file
		old, _ = feed.Next(t.Context(), 10)
		s.followWriter(err)
	}
	commit(t, s, Batch{Tasks: job("2", 1)})
	same(t, "tasks read from the old file", len(old.Tasks), 3)
	must(t, feed.Advance(t.Context(), old.To, nil, nil))
	finish()
	same(t, "tasks sent", len(drain(t, feed, 10).Tasks), 4)
}

func TestNoRecordSeemsMissingDuringARepair(t *testing.T) {
	t.Parallel()
	dir, tasks := t.TempDir(), job("1", 1)
	s := openIn(t, dir, "wal")
	commit(t, s, Batch{Tasks: tasks})
	finish := repairElsewhere(t, dir)
	if found, err := s.FindAfterRepair(t.Context(), []string{tasks[0].ID}); !errors.Is(err, errUnsalvaged) {
		t.Errorf("before the rows are copied, it gives %d tasks and %v", len(found.Tasks), err)
	}
	finish()
	found, err := s.FindAfterRepair(t.Context(), []string{tasks[0].ID})
	must(t, err)
	same(t, "tasks", found.Tasks, tasks)
}

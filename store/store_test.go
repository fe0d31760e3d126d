package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/record"
)

// What the store has in common with the cluster's database is tested in sinks/sqldb, on every dialect.

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == childMark {
		if err := child(os.Args[2], os.Args[3:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	goleak.VerifyTestMain(m)
}

var must = schematest.Must

func openAt(tb testing.TB, dir, node string) *Store {
	tb.Helper()
	s, err := Open(tb.Context(), dir, node)
	must(tb, err)
	tb.Cleanup(func() { must(tb, s.Close()) })
	return s
}

func newStore(tb testing.TB) *Store {
	tb.Helper()
	return openAt(tb, tb.TempDir(), "n1")
}

func openAll(tb testing.TB, dir string) Reader {
	tb.Helper()
	r, err := OpenAll(tb.Context(), dir)
	must(tb, err)
	tb.Cleanup(func() { must(tb, r.Close()) })
	return r
}

func commit(tb testing.TB, s *Store, batch Batch) Receipt {
	tb.Helper()
	receipt, err := s.Commit(tb.Context(), batch)
	must(tb, err)
	return receipt
}

func job(id string, ranks int) []record.Task {
	return schematest.Tasks(schematest.Key(id, "n1"), ranks, 0)
}

func allTasks(t *testing.T, r Reader) []record.Task {
	t.Helper()
	return schematest.Collect(t, r.Tasks(t.Context(), record.Query{}))
}

func same[T any](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if !reflect.DeepEqual(got, want) {
		tb.Fatalf("%s:\n got %.900v\nwant %.900v", what, fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got %v; want one line that says %q", err, text)
	}
}

func number(tb testing.TB, s *Store, query string) (n int64) {
	tb.Helper()
	must(tb, s.db.get(tb.Context(), query, nil, &n))
	return n
}

func change(tb testing.TB, s *Store, statement string) {
	tb.Helper()
	must(tb, s.w.write(tb.Context(), false, func() error { return s.w.exec(statement) }))
}

func inBothModes(t *testing.T, test func(t *testing.T, dir, mode string)) {
	for _, mode := range []string{"wal", "truncate"} {
		t.Run(mode, func(t *testing.T) { test(t, t.TempDir(), mode) })
	}
}

func openIn(t *testing.T, dir, mode string) *Store {
	t.Helper()
	s, err := open(t.Context(), filepath.Join(dir, "n1"), mode)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func files(t *testing.T, dir string) map[string]fs.FileMode {
	t.Helper()
	modes := map[string]fs.FileMode{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			modes[path] = info.Mode()
		}
		return err
	}))
	return modes
}

func TestReceipt(t *testing.T) {
	s := newStore(t)
	tasks := job("1", 3)
	tasks[1] = schematest.Running(tasks[1])
	step := record.SumTasks(tasks[:1])
	for range 2 { // a repeat after a crash must release the cgroup too
		receipt := commit(t, s, Batch{Tasks: tasks[:2], Steps: []record.Step{step}})
		got := []bool{receipt.Covers(tasks[0].ID), receipt.Covers(step.ID), receipt.Covers(tasks[1].ID), receipt.Covers(tasks[2].ID)}
		same(t, "covered", got, []bool{true, true, false, false})
	}
	synchronous := func() (level int) {
		must(t, s.w.conn.QueryRowContext(t.Context(), "PRAGMA synchronous").Scan(&level))
		return level
	}
	commit(t, s, Batch{Polls: []record.Poll{schematest.Poll(tasks, 0)}})
	same(t, "the level of syncing for a poll", synchronous(), 1)
	commit(t, s, Batch{Tasks: tasks[2:]})
	same(t, "the level of syncing for a final record", synchronous(), 2)

	receipt, err := s.Commit(t.Context(), Batch{Tasks: append(job("2", 1), record.Task{})})
	wantError(t, err, "no id")
	same(t, "the receipt of a failed commit", receipt, Receipt{})
	must(t, s.Close())
	if _, err := s.Commit(t.Context(), Batch{Tasks: tasks}); !errors.Is(err, fs.ErrClosed) {
		t.Fatalf("commit after Close: %v", err)
	}
}

func TestBusyStore(t *testing.T) {
	inBothModes(t, func(t *testing.T, dir, mode string) {
		holder := openIn(t, dir, mode)
		commit(t, holder, Batch{Tasks: job("1", 1)})
		must(t, holder.w.exec("BEGIN IMMEDIATE"))

		s := openIn(t, dir, mode)
		_, err := s.Feed("sink", Records)
		must(t, err)
		same(t, "a busy store's tasks", allTasks(t, openAll(t, dir)), job("1", 1))
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if _, err := s.Commit(ctx, Batch{Tasks: job("2", 1)}); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v, want the context's error", err)
		}
		release := time.AfterFunc(300*time.Millisecond, func() { _ = holder.w.exec("ROLLBACK") }) // past SQLite's own patience
		defer release.Stop()
		commit(t, s, Batch{Tasks: job("3", 1)})
		same(t, "tasks", allTasks(t, s), append(job("1", 1), job("3", 1)...))
	})
}

func TestOnlyTheOwnerReads(t *testing.T) {
	inBothModes(t, func(t *testing.T, dir, mode string) {
		dir = filepath.Join(dir, "odd ?#%41 name")
		s := openIn(t, dir, mode)
		_, err := s.Feed("../sink", Polls)
		must(t, err)
		commit(t, s, Batch{Tasks: job("1", 1)})
		all := files(t, dir)
		for path, mode := range all {
			if mode&0o077 != 0 {
				t.Errorf("%s has mode %v", path, mode)
			}
		}
		_, logged := all[s.w.path+"-wal"]
		same(t, "whether there is a write-ahead log", logged, mode == "wal")
	})
}

func TestOpenAll(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	same(t, "tasks of no directory", allTasks(t, openAll(t, dir)), nil)
	if _, err := os.Stat(dir); err == nil {
		t.Fatal("reading made the directory")
	}
	var want []record.Task
	for rank := range maxKeptOpen + 1 {
		node := fmt.Sprint("n", 99-rank)
		want = append(want, schematest.Task(schematest.Key("1", node), rank, 0))
		s := openAt(t, dir, node)
		commit(t, s, Batch{Tasks: want[rank:]})
		must(t, s.Close())
	}
	must(t, errors.Join(os.WriteFile(filepath.Join(dir, "notes.txt"), nil, 0o600), os.Mkdir(filepath.Join(dir, "spool"), 0o700)))
	before := files(t, dir)
	r := openAll(t, dir)
	same(t, "tasks", allTasks(t, r), want)
	must(t, r.Close())
	same(t, "files after reading", files(t, dir), before)
}

func TestMergeSettlesOneID(t *testing.T) {
	a, b := newStore(t), newStore(t)
	final := job("1", 3)
	live := schematest.Running(final[2])
	live.CPUUserUS = record.Known(99)
	commit(t, a, Batch{Tasks: []record.Task{schematest.Running(final[0]), final[1], live}, Polls: []record.Poll{schematest.Poll(final[:1], 1)}})
	commit(t, b, Batch{
		Tasks: []record.Task{final[0], schematest.Running(final[1]), schematest.Running(final[2])},
		Polls: []record.Poll{schematest.Poll(final[:1], 0), schematest.Poll(final[:1], 1)},
	})
	r := Merge(a, b)
	same(t, "tasks", allTasks(t, r), []record.Task{final[0], final[1], live})
	same(t, "histories", allHistories(t, r), []record.History{schematest.History(final[0], 2)})
}

func TestJobs(t *testing.T) {
	s := newStore(t)
	step := func(id, step, node string, start int) record.Step {
		key := schematest.Key(id, node)
		key.Step = step
		return record.SumTasks(schematest.Tasks(key, 2, start))
	}
	steps := []record.Step{step("1", "0", "n1", 0), step("1", "1", "n1", 100), step("1", "0", "n2", 0), step("2", "0", "n1", 500), step("2", "1", "n1", 600)}
	steps[4].State, steps[4].End = record.Running, record.Time{}
	commit(t, s, Batch{Steps: steps})
	jobs := []record.Job{record.SumSteps(steps[:2]), record.SumSteps(steps[2:3]), record.SumSteps(steps[3:])}
	for _, c := range []struct {
		q    record.Query
		want []record.Job
	}{
		{record.Query{}, jobs},
		{record.Query{Running: true}, jobs[2:]},
		{record.Query{Since: schematest.At(120), Until: schematest.At(130)}, jobs[:1]},
		{record.Query{Since: schematest.At(70), Until: schematest.At(80)}, jobs[:1]}, // between its steps
		{record.Query{Since: schematest.At(900)}, jobs[2:]},
	} {
		same(t, fmt.Sprint(c.q), schematest.Collect(t, Jobs(t.Context(), s, c.q)), c.want)
	}
}

func TestUnusableDatabase(t *testing.T) {
	pragma := func(text string) func(string) error {
		return func(path string) error {
			db := connect(path, "mode=rw")
			_, err := db.Exec("PRAGMA " + text)
			return errors.Join(err, db.Close())
		}
	}
	for name, c := range map[string]struct {
		spoil func(path string) error
		want  string
	}{
		"garbage":   {func(path string) error { return os.WriteFile(path, []byte(strings.Repeat("garbage", 999)), 0o600) }, "is damaged"},
		"emptied":   {func(path string) error { return os.Truncate(path, 0) }, "is damaged"},
		"cut short": {func(path string) error { return os.Truncate(path, 6000) }, "is damaged"},
		"another's": {pragma("application_id=7"), "not made by acctd"},
		"newer":     {pragma("user_version=999"), "upgrade acctd"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			s := openAt(t, dir, "n1")
			commit(t, s, Batch{Tasks: job("1", 9)})
			must(t, s.Close())
			must(t, c.spoil(s.w.path))
			before, err := os.ReadFile(s.w.path)
			must(t, err)
			_, err = OpenAll(t.Context(), dir)
			wantError(t, err, c.want)
			wantError(t, err, s.w.path)
			after, _ := os.ReadFile(s.w.path)
			same(t, "the file after reading", after, before)

			if name == "newer" {
				_, err = Open(t.Context(), dir, "n1")
				wantError(t, err, c.want)
				after, _ = os.ReadFile(s.w.path)
			} else {
				commit(t, openAt(t, dir, "n1"), Batch{Tasks: job("2", 1)})
				after, _ = os.ReadFile(onlySetAside(t, s.dir))
			}
			same(t, "the file that a writer keeps", after, before)
		})
	}
	for _, node := range []string{"", ".", "..", "a/b"} {
		_, err := Open(t.Context(), t.TempDir(), node)
		wantError(t, err, "node name")
	}
}

func TestFullStore(t *testing.T) {
	inBothModes(t, func(t *testing.T, dir, mode string) {
		s := openIn(t, dir, mode)
		commit(t, s, Batch{Tasks: job("1", 9)})
		limit := func(pages int) {
			_, err := s.w.conn.ExecContext(t.Context(), fmt.Sprint("PRAGMA max_page_count=", pages))
			must(t, err)
		}
		limit(1) // which SQLite raises to the present size
		_, err := s.Commit(t.Context(), Batch{Tasks: job("2", 99)})
		wantError(t, err, "is full")
		same(t, "tasks while full", allTasks(t, s), job("1", 9))
		limit(1 << 20)
		commit(t, s, Batch{Tasks: job("2", 99)})
		same(t, "tasks afterwards", allTasks(t, s), append(job("1", 9), job("2", 99)...))
	})
}

func TestDefaultDir(t *testing.T) {
	t.Setenv("HOME", "/home/u")
	for xdg, want := range map[string]string{"/state": "/state/acctd", "": "/home/u/.local/state/acctd", "relative": "/home/u/.local/state/acctd"} {
		if t.Setenv("XDG_STATE_HOME", xdg); os.Geteuid() == 0 {
			want = "/var/lib/acctd"
		}
		got, err := DefaultDir()
		must(t, err)
		same(t, "the directory", got, want)
	}
}

// open is Open with a given journal mode.
func open(ctx context.Context, dir, mode string) (*Store, error) {
	s := newIn(dir, mode)
	return s, s.Repair(ctx)
}

package store

import (
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/compat"
	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/record"
)

func TestMigration(t *testing.T) {
	dir := t.TempDir()
	s, other := openAt(t, dir, "n1"), openAt(t, dir, "n1")
	commit(t, s, Batch{Tasks: job("1", 2)})
	const addColumn = "ALTER TABLE tasks ADD COLUMN joules INTEGER"
	wantError(t, s.w.migrate(t.Context(), append(migrations(), []string{addColumn, "NONSENSE"})), "NONSENSE")
	for _, each := range []*Store{s, other} { // the column can be added only once
		must(t, each.w.migrate(t.Context(), append(migrations(), []string{addColumn})))
	}
	same(t, "version", number(t, s, "PRAGMA user_version"), int64(len(migrations())+1))
	same(t, "tasks", allTasks(t, s), job("1", 2))
}

// firstFormat makes node n1's store from testdata/v1.sql, a dump of one that the first release wrote.
// It returns the state directory and a connection, which stands for a process of that release.
func firstFormat(t *testing.T) (string, *sql.DB) {
	dir := t.TempDir()
	dump, err := os.ReadFile("testdata/v1.sql")
	must(t, err)
	must(t, os.Mkdir(filepath.Join(dir, "n1"), 0o700))
	db, err := sql.Open("sqlite", filepath.Join(dir, "n1", fileName))
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	_, err = db.Exec(string(dump))
	must(t, err)
	return dir, db
}

// firstFormatRecords returns what testdata/v1.sql holds.
func firstFormatRecords() ([]record.Task, []record.History) {
	tasks := job("42", 2)
	histories := []record.History{schematest.History(tasks[0], 4), schematest.History(tasks[1], 4)}
	schematest.AsFirstRelease(tasks, nil, histories)
	return tasks, histories
}

func wantFirstFormatRecords(t *testing.T, r Reader) {
	t.Helper()
	tasks, histories := firstFormatRecords()
	q := record.Query{Jobs: []record.Selector{"42.0"}}
	same(t, "tasks", schematest.Collect(t, r.Tasks(t.Context(), q)), tasks)
	same(t, "steps", schematest.Collect(t, r.Steps(t.Context(), q)), []record.Step{record.SumTasks(tasks)})
	same(t, "histories", allHistories(t, r), histories)
}

func TestFirstFormat(t *testing.T) {
	dir, _ := firstFormat(t)
	s := openAt(t, dir, "n1")
	tasks, _ := firstFormatRecords()
	commit(t, s, Batch{Tasks: tasks})
	same(t, "changes after a repeat", number(t, s, "SELECT records FROM heads"), 3)
	wantFirstFormatRecords(t, s)
	_, err := s.Prune(t.Context(), Retention{}) // folds the old polls into the old histories
	must(t, err)
	same(t, "polls left", number(t, s, "SELECT COUNT(*) FROM polls"), 0)
	wantFirstFormatRecords(t, s)
}

func TestReaderDoesNotMigrate(t *testing.T) {
	dir, _ := firstFormat(t)
	path := filepath.Join(dir, "n1", fileName)
	before, err := os.ReadFile(path)
	must(t, err)
	r := openAll(t, dir)
	wantFirstFormatRecords(t, r)
	after, err := os.ReadFile(path)
	must(t, err)
	if string(before) != string(after) {
		t.Error("reading changed the file")
	}
	openAt(t, dir, "n1") // its own node migrates it under the reader
	wantFirstFormatRecords(t, r)
}

func TestOlderProcessCannotFoldNewerSamplesAway(t *testing.T) {
	dir, older := firstFormat(t)
	s := openAt(t, dir, "n1")
	_, err := s.Prune(t.Context(), Retention{})
	must(t, err)
	poll := schematest.Poll(job("43", 1), 0)
	poll.Total.At = record.At(time.Now()) // too young to be folded
	commit(t, s, Batch{Polls: []record.Poll{poll}})

	_, errInsert := older.Exec("INSERT INTO polls VALUES (?,?,?,?,?)", 1<<20, 1, 1, 1, []byte{1})
	_, errHeads := older.Exec(setHeads, 3, 1<<20)
	must(t, errors.Join(errInsert, errHeads))
	_, err = older.Exec("DELETE FROM polls WHERE seq<=?", 1<<20)
	wantError(t, err, "a newer acctd")
	same(t, "polls", number(t, s, "SELECT COUNT(*) FROM polls"), 2)
}

func TestListingOfMigrations(t *testing.T) {
	var lines []string
	for i, statements := range migrations() {
		lines = append(lines, compat.Migration("sqlite", i+1, statements))
	}
	compat.Listing(t, "store-migrations.txt", lines)
}

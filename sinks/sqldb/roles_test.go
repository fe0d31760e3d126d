package sqldb

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testenv.Root(t), path))
	must(t, err)
	return string(text)
}

// withOldColumns returns a batch as it reads through tables of the first version. Histories are not columns.
func withOldColumns(batch sinks.Batch) sinks.Batch {
	batch.Tasks, batch.Steps = slices.Clone(batch.Tasks), slices.Clone(batch.Steps)
	schematest.AsFirstRelease(batch.Tasks, batch.Steps, nil)
	return batch
}

func testRoles(t *testing.T, server *testenv.SQL) {
	const database, password = testenv.SQLDatabase, "s3cret"
	script, own := "postgresql-roles.sql", database
	login := `CREATE ROLE "%s" LOGIN PASSWORD 's3cret' IN ROLE %s`
	if server.Scheme == "mysql" {
		script, own = "mariadb-roles.sql", "acct_own"
		login = "CREATE USER '%s' IDENTIFIED BY 's3cret'; GRANT %s TO '%[1]s'; SET DEFAULT ROLE %[2]s FOR '%[1]s'"
	}
	admin := func(statements string) {
		t.Helper()
		_, err := server.Open(t, database).Exec(statements)
		must(t, err)
	}
	// The site made its roles under the first release. Users must see their own rows and no more, both
	// after a migration and after the script has been run again.
	makeFirstVersion(t, server.URL)
	admin(readFile(t, "sinks/sqldb/testdata/roles-v1/"+script))
	must(t, Migrate(t.Context(), server.URL))
	for name, role := range map[string]string{"node": "acctd_node", "op": "acctd_operator", "u1": "acctd_user", "u2": "acctd_user", "u1@x": "acctd_user"} {
		admin(fmt.Sprintf(login, name, role))
	}
	admin("INSERT INTO logins VALUES ('u1', 1), ('u2', 2)")

	node := newSink(t, server.URLFor("node", password, database))
	wantError(t, node.Check(t.Context()), "run the script for the roles again")
	var batches [3]sinks.Batch
	for uid := range batches {
		key := schematest.Key("42", "n1")
		key.UID = uint32(uid)
		batches[uid] = oneStep(key)
		must(t, node.Write(t.Context(), sinks.Batch{Tasks: []record.Task{schematest.Running(batches[uid].Tasks[0])}}))
		must(t, node.Write(t.Context(), batches[uid]))
	}

	wantOwnRows := func(name string, want sinks.Batch) {
		db := openDB(t, server.URLFor(name, password, own))
		q := record.Query{Jobs: []record.Selector{"42"}}
		equal(t, allTasks(t, db), want.Tasks)
		equal(t, schematest.Collect(t, db.Steps(t.Context(), q)), want.Steps)
		equal(t, schematest.Collect(t, db.History(t.Context(), q)), want.Histories)
		for table, want := range map[string]int{"histories": len(want.Histories), "samples": 3 * len(want.Histories)} {
			var got int
			must(t, server.OpenAs(t, name, password, own).QueryRow("SELECT COUNT(*) FROM "+table).Scan(&got))
			if got != want {
				t.Errorf("%s sees %d %s, want %d", name, got, table, want)
			}
		}
	}
	for round := range 2 {
		first, second := batches[1], batches[2]
		if server.Scheme == "mysql" && round == 0 { // its views have the old columns until the script is run again
			first, second = withOldColumns(first), withOldColumns(second)
		}
		wantOwnRows("u1", first)
		wantOwnRows("u2", second)
		wantOwnRows("u1@x", sinks.Batch{})
		admin(readFile(t, "packaging/sql/"+script))
	}
	must(t, node.Check(t.Context()))
	wantOwnRanks(t, server, node, batches[:], own)
	for name, statements := range map[string][]string{
		"node": {"DELETE FROM tasks", "DROP TABLE steps", "CREATE TABLE more (n INTEGER)", "UPDATE acctd_schema SET oldest=9", "INSERT INTO logins VALUES ('u1', 2)"},
		"op":   {"DELETE FROM tasks", "UPDATE tasks SET uid=1"},
		"u1":   {"DELETE FROM tasks", "UPDATE tasks SET uid=1", "INSERT INTO logins VALUES ('u1', 2)"},
	} {
		for _, statement := range statements {
			if _, err := server.OpenAs(t, name, password, database).Exec(statement); classify(err) != denied {
				t.Errorf("%s: %s: got %v, want a refusal", name, statement, err)
			}
		}
	}
	err := newSink(t, server.URLFor("op", password, database)).Check(t.Context())
	if wantError(t, err, "lacks a privilege"); errors.Is(err, sinks.ErrRejected) {
		t.Error("a missing grant would cost records")
	}
	_, err = openDB(t, server.URLFor("node", password, database)).Prune(t.Context(), time.Now())
	wantError(t, err, "lacks a privilege")
	schematest.Count(t, openDB(t, server.URLFor("op", password, database)).History(t.Context(), record.Query{}), 6)
}

// wantOwnRanks has the node write a rank and a program for each batch's first task, of which u1 must see one.
func wantOwnRanks(t *testing.T, server *testenv.SQL, node *Sink, batches []sinks.Batch, database string) {
	t.Helper()
	for _, batch := range batches {
		task := batch.Tasks[0]
		within := record.Reference(task.ID)
		task.ID = within.RankID("1")
		must(t, node.Write(t.Context(), sinks.Batch{
			Ranks:         []record.Rank{{Task: task, Within: within, Launch: "ompi-1"}},
			RankHistories: []record.History{schematest.History(task, 3)},
			Programs:      []record.Program{{ID: within.ProgramID("sh"), StepKey: task.StepKey, Within: within, Name: "sh"}},
		}))
	}
	for table, want := range map[string]int{"ranks": 1, "programs": 1, "rank_histories": 1, "rank_samples": 3} {
		var got int
		must(t, server.OpenAs(t, "u1", "s3cret", database).QueryRow("SELECT COUNT(*) FROM "+table).Scan(&got))
		if got != want {
			t.Errorf("u1 sees %d %s, want %d", got, table, want)
		}
	}
}

func testManualQueries(t *testing.T, server *testenv.SQL) {
	name, address := server.NewDatabase(t)
	batch := oneStep(schematest.Key("42", "n1"))
	distinct(reflect.ValueOf(&batch.Histories[0].Samples[2]).Elem(), new(int64))
	batch.Histories[0].Samples[2].At = record.At(time.Date(2026, 1, 1, 0, 0, 2, 125e6, time.UTC))
	must(t, newSink(t, address).Write(t.Context(), batch))
	db := openDB(t, address)

	var sample record.Sample
	var at time.Time
	columns, targets := "sampled_at", []any{&at}
	for _, f := range schema.SampledFigures() {
		columns += "," + f.Key
		targets = append(targets, f.InSample(&sample))
	}
	must(t, db.db.QueryRow("SELECT "+columns+" FROM samples ORDER BY sampled_at DESC").Scan(targets...))
	sample.At = record.At(at)
	equal(t, []record.Sample{sample}, batch.Histories[0].Samples[2:])

	queries := regexp.MustCompile(`(?ms)^SELECT .*?;`).FindAllString(readFile(t, "docs/reference/database.md"), -1)
	if len(queries) == 0 {
		t.Fatal("the manual has no queries")
	}
	for _, query := range queries {
		rows, err := server.Open(t, name).Query(query)
		must(t, err)
		if !rows.Next() {
			t.Errorf("%s: no rows (%v)", query, rows.Err())
		}
		must(t, rows.Close())
	}
}

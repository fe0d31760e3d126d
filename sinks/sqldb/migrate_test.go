package sqldb

import (
	"database/sql"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/internal/dev/compat"
	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

// makeFirstVersion makes the tables as the first release did.
func makeFirstVersion(t *testing.T, address string) {
	t.Helper()
	sink := newSink(t, address)
	sink.migrations = sink.migrations[:1]
	must(t, sink.connect(t.Context()))
	sink.Rest()
}

// writeAsFirstRelease adds a batch with only the columns and the slots that the first release knew.
func writeAsFirstRelease(t *testing.T, server *testenv.SQL, to *DB, batch sinks.Batch) {
	t.Helper()
	// The columns are those of an empty first version, and the values those that this build writes.
	_, empty := server.NewDatabase(t)
	makeFirstVersion(t, empty)
	_, full := server.NewDatabase(t)
	must(t, newSink(t, full).Write(t.Context(), batch))
	conn, err := openDB(t, empty).db.Conn(t.Context())
	must(t, err)
	defer conn.Close()
	insert := func(table string, columns []string, values []any) {
		statement := "INSERT INTO " + table + " (" + strings.Join(columns, ",") + ") VALUES " + schema.Marks(len(values))
		_, err := to.db.Exec(to.server.dialect.Bind(statement), values...)
		must(t, err)
	}
	for _, table := range []string{"tasks", "steps"} {
		columns, err := columnsOf(t.Context(), conn, table)
		must(t, err)
		statement := "SELECT " + strings.Join(columns, ",") + " FROM " + table
		must(t, openDB(t, full).query(t.Context(), statement, nil, func(rows *sql.Rows) error {
			for rows.Next() {
				values, targets := make([]any, len(columns)), make([]any, len(columns))
				for i := range values {
					targets[i] = &values[i]
				}
				must(t, rows.Scan(targets...))
				insert(table, columns, values)
			}
			return nil
		}))
	}
	for _, h := range batch.Histories {
		samples := make([][11]record.Int, len(h.Samples))
		for i := range samples {
			for slot := range samples[i] {
				samples[i][slot] = schema.Slot(&h.Samples[i], slot)
			}
		}
		text, err := json.Marshal(samples)
		must(t, err)
		insert("histories", []string{"task_id", "uid", "last_ms", "samples"}, []any{h.ID, h.UID, 1, string(text)})
	}
}

func testFirstVersion(t *testing.T, server *testenv.SQL) {
	_, address := server.NewDatabase(t)
	makeFirstVersion(t, address)
	wantWhole := func(job string, batch sinks.Batch) {
		t.Helper()
		db, q := openDB(t, address), record.Query{Jobs: []record.Selector{record.Selector(job)}}
		equal(t, schematest.Collect(t, db.Tasks(t.Context(), q)), batch.Tasks)
		equal(t, schematest.Collect(t, db.Steps(t.Context(), q)), batch.Steps)
		equal(t, schematest.Collect(t, db.History(t.Context(), q)), batch.Histories)
	}
	db := openDB(t, address)
	wantVersion := func(want int) {
		t.Helper()
		var got int
		must(t, db.db.QueryRow("SELECT MAX(version) FROM acctd_schema WHERE oldest=1").Scan(&got))
		if got != want {
			t.Errorf("the first release can work with version %d, want %d", got, want)
		}
	}
	before, after := oneStep(schematest.Key("1", "n1")), oneStep(schematest.Key("2", "n1"))
	for _, batch := range []sinks.Batch{before, after} {
		schematest.AsFirstRelease(batch.Tasks, batch.Steps, batch.Histories)
	}
	writeAsFirstRelease(t, server, db, before)
	wantWhole("1", before)
	wantVersion(1) // reading migrates nothing

	must(t, Migrate(t.Context(), address))
	wantVersion(len(migrations(db.server.dialect)))
	writeAsFirstRelease(t, server, db, after)
	wantWhole("1", before)
	wantWhole("2", after)
}

func testMigrationGivesWay(t *testing.T, server *testenv.SQL) {
	name, address := server.NewDatabase(t)
	must(t, Migrate(t.Context(), address))
	reader, err := server.Open(t, name).BeginTx(t.Context(), nil)
	must(t, err)
	_, err = reader.Exec("SELECT COUNT(*) FROM tasks")
	must(t, err)

	newer := newSink(t, address)
	addColumn := migration{[]string{"ALTER TABLE tasks ADD COLUMN IF NOT EXISTS joules BIGINT"}, 1}
	newer.migrations = append(newer.migrations, addColumn)
	batch := oneStep(schematest.Key("1", "n1"))
	err = newer.Write(t.Context(), batch)
	wantError(t, err, "keeps the tables locked")
	if errors.Is(err, sinks.ErrRejected) {
		t.Error("records were rejected for good, and should wait")
	}
	must(t, newSink(t, address).Write(t.Context(), batch))
	must(t, reader.Rollback())
	must(t, newer.Write(t.Context(), batch))
}

func TestListingOfMigrations(t *testing.T) {
	var lines []string
	for name, dialect := range map[string]schema.Dialect{"postgresql": schema.PostgreSQL, "mariadb": schema.MariaDB} {
		for i, m := range migrations(dialect) {
			lines = append(lines, compat.Migration(name, i+1, m.statements))
		}
	}
	compat.Listing(t, "database-migrations.txt", lines)
}

package sqldb

import (
	"errors"
	"testing"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/sinks"
)

// testSiteFaults breaks a database in ways that are no fault of the records, which must wait for the repair.
func testSiteFaults(t *testing.T, server *testenv.SQL) {
	type siteFault struct{ name, cause, repair string }
	const (
		trigger = "CREATE OR REPLACE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS " +
			"'BEGIN INSERT INTO audit VALUES (NEW.id); RETURN NEW; END';" +
			"CREATE TRIGGER audit BEFORE INSERT ON tasks FOR EACH ROW EXECUTE FUNCTION audit()"
		dropColumn = "ALTER TABLE tasks DROP COLUMN n"
	)
	faults := map[string][]siteFault{
		"postgres": {
			{"a used-up sequence", "CREATE SEQUENCE s MAXVALUE 2 START 2; ALTER TABLE tasks ADD n INT; " +
				"ALTER TABLE tasks ALTER n SET DEFAULT nextval('s')", dropColumn},
			{"a required column", "ALTER TABLE tasks ADD n INT NOT NULL", dropColumn},
			{"a division by zero", "ALTER TABLE tasks ADD n INT GENERATED ALWAYS AS (1/(attempt-1)) STORED", dropColumn},
			{"a trigger's narrow table", "CREATE TABLE audit (id CHAR(1));" + trigger,
				"DROP TRIGGER audit ON tasks; DROP TABLE audit"},
			{"a trigger's rule", "CREATE TABLE audit (id TEXT CHECK (false));" + trigger, "DROP TRIGGER audit ON tasks"},
		},
		"mysql": {
			{"a used-up counter", "ALTER TABLE tasks ADD n TINYINT AUTO_INCREMENT UNIQUE, AUTO_INCREMENT=127", dropColumn},
			{"a required column", "ALTER TABLE tasks ADD n INT NOT NULL", dropColumn},
		},
	}
	name, address := server.NewDatabase(t)
	admin, sink := server.Open(t, name), newSink(t, address)
	must(t, sink.Check(t.Context()))
	batch := oneStep(schematest.Key("1", "n1"))
	for _, fault := range faults[server.Scheme] {
		_, err := admin.Exec("DELETE FROM tasks;" + fault.cause)
		must(t, err)
		if err := sink.Write(t.Context(), batch); err == nil || errors.Is(err, sinks.ErrRejected) {
			t.Errorf("%s: got %v, and the records should wait", fault.name, err)
		}
		_, err = admin.Exec(fault.repair)
		must(t, err)
		must(t, sink.Write(t.Context(), batch))
		equal(t, allTasks(t, openDB(t, address)), batch.Tasks)
	}
}

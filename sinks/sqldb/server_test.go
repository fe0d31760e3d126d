package sqldb

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

// runServerSuite holds what PostgreSQL and MariaDB must do alike.
func runServerSuite(t *testing.T, server *testenv.SQL) {
	for name, test := range map[string]func(*testing.T, *testenv.SQL){
		"nodes migrate at once":     testConcurrentStart,
		"rolling upgrade":           testRollingUpgrade,
		"the first release's data":  testFirstVersion,
		"a reader holds the tables": testMigrationGivesWay,
		"no connection while idle":  testRest,
		"rejected rows":             testRejected,
		"faults of the site's":      testSiteFaults,
		"check says what is wrong":  testCheck,
		"TLS":                       testTLS,
		"outages":                   testOutages,
		"roles":                     testRoles,
		"the manual's queries":      testManualQueries,
	} {
		t.Run(name, func(t *testing.T) { test(t, server) })
	}
	if server.Scheme == "mysql" {
		t.Run("a server that is too old", func(t *testing.T) { testOldMariaDB(t, server) })
	} else if !testing.Short() { // it repeats tests that have run without a pooler
		t.Run("behind PgBouncer", func(t *testing.T) { testPgBouncer(t, server) })
	}
}

// oneStep returns a step of two tasks with their histories.
func oneStep(key record.StepKey) sinks.Batch {
	tasks := schematest.Tasks(key, 2, 0)
	return sinks.Batch{
		Tasks: tasks, Steps: []record.Step{record.SumTasks(tasks)},
		Histories: []record.History{schematest.History(tasks[0], 3), schematest.History(tasks[1], 3)},
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("got %v; want one line that says %q, with no password", err, text)
	}
}

func testConcurrentStart(t *testing.T, server *testenv.SQL) {
	_, address := server.NewDatabase(t)
	const nodes = 12
	var group errgroup.Group
	for node := range nodes {
		sink := newSink(t, address)
		group.Go(func() error { return sink.Write(t.Context(), oneStep(schematest.Key("1", fmt.Sprint("n", node)))) })
	}
	must(t, group.Wait())
	schematest.Count(t, openDB(t, address).History(t.Context(), record.Query{}), 2*nodes)
}

func testRollingUpgrade(t *testing.T, server *testenv.SQL) {
	_, address := server.NewDatabase(t)
	old, newer := newSink(t, address), newSink(t, address)
	write := func(sink *Sink, job string) error { return sink.Write(t.Context(), oneStep(schematest.Key(job, "n1"))) }
	must(t, write(old, "1"))
	newer.migrations = append(newer.migrations, migration{[]string{"ALTER TABLE tasks ADD COLUMN IF NOT EXISTS joules BIGINT"}, 1})
	must(t, write(newer, "2"))
	must(t, write(old, "3")) // on the connection that it had before
	old.Rest()
	must(t, write(old, "4"))
	schematest.Count(t, openDB(t, address).Tasks(t.Context(), record.Query{}), 8)

	newer.migrations = append(newer.migrations, migration{nil, len(newer.migrations) + 1})
	newer.Rest()
	must(t, write(newer, "5"))
	old.Rest()
	err := write(old, "6")
	if wantError(t, err, "upgrade acctd"); errors.Is(err, sinks.ErrRejected) {
		t.Error("records were rejected for good, and should wait for the upgrade")
	}
	_, err = Open(t.Context(), address)
	wantError(t, err, "upgrade acctd")
}

func testRest(t *testing.T, server *testenv.SQL) {
	name, address := server.NewDatabase(t)
	admin := server.Open(t, testenv.SQLDatabase)
	connections := func() (n int) {
		from := map[string]string{"postgres": "pg_stat_activity WHERE backend_type='client backend' AND datname", "mysql": "information_schema.processlist WHERE db"}
		must(t, admin.QueryRow("SELECT COUNT(*) FROM "+from[server.Scheme]+"='"+name+"'").Scan(&n))
		return n
	}
	sink := newSink(t, address)
	for range 2 {
		testenv.Await(t, "the connection to close", func() bool { return connections() == 0 })
		must(t, sink.Write(t.Context(), oneStep(schematest.Key("1", "n1"))))
		if n := connections(); n != 1 {
			t.Fatalf("a busy sink holds %d connections", n)
		}
		sink.Rest()
	}
}

func testRejected(t *testing.T, server *testenv.SQL) {
	name, address := server.NewDatabase(t)
	sink := newSink(t, address)
	must(t, sink.Check(t.Context()))
	_, err := server.Open(t, name).Exec("ALTER TABLE tasks ADD CONSTRAINT site_rule CHECK (account<>'closed')")
	must(t, err)
	good := schematest.Tasks(schematest.Key("1", "n1"), 2, 0)
	spoilers := map[string]func(*record.Task){
		"a long id":     func(t *record.Task) { t.Job = strings.Repeat("j", 65) },
		"a site's rule": func(t *record.Task) { t.Account = "closed" },
		"a wild time":   func(t *record.Task) { t.End = record.AtUnixMilli(record.Known(1 << 50)) },
	}
	if server.Scheme == "mysql" {
		spoilers["more than a packet"] = func(t *record.Task) { t.Name = strings.Repeat("n", 2<<20) }
	}
	for what, spoil := range spoilers {
		tasks := slices.Clone(good)
		spoil(&tasks[1])
		if err := sink.Write(t.Context(), sinks.Batch{Tasks: tasks}); !errors.Is(err, sinks.ErrRejected) {
			t.Errorf("%s: got %v, want a rejection", what, err)
		}
	}
	db := openDB(t, address)
	equal(t, allTasks(t, db), nil)
	must(t, sink.Write(t.Context(), sinks.Batch{Tasks: good}))
	equal(t, allTasks(t, db), good)
}

func testCheck(t *testing.T, server *testenv.SQL) {
	name, address := server.NewDatabase(t)
	_, err := Open(t.Context(), address)
	wantError(t, err, "no acctd tables")
	for address, want := range map[string]string{
		strings.Replace(address, server.Address, testenv.FreeAddress(t), 1): "cannot reach the server",
		server.URLFor(testenv.SQLUser, "s3cret but wrong", name):            "refuses the credentials",
		server.URLFor("stranger", testenv.SQLPassword, name):                "refuses the credentials",
		server.URLFor(testenv.SQLUser, testenv.SQLPassword, "absent"):       "does not exist",
		address + "?sslmode=sometimes":                                      "sslmode",
	} {
		err := newSink(t, address).Check(t.Context())
		if wantError(t, err, want); errors.Is(err, sinks.ErrRejected) {
			t.Errorf("%v is no fault of the records", err)
		}
		_, err = Open(t.Context(), address)
		wantError(t, err, want)
	}
	bare := server.URLFor(testenv.SQLUser, "", name)
	must(t, newSink(t, bare+"?password="+url.QueryEscape(testenv.SQLPassword)).Check(t.Context()))
	sink, err := NewSink(bare, testenv.SQLPassword)
	must(t, err)
	defer sink.Rest()
	must(t, sink.Check(t.Context()))
	equal(t, allTasks(t, openDB(t, address)), nil)
}

func testTLS(t *testing.T, server *testenv.SQL) {
	_, address := server.NewDatabase(t)
	verify, authority := "?sslmode=verify-full", "&sslrootcert="
	if server.Scheme == "mysql" {
		verify, authority = "?tls=true", "&ssl-ca="
	}
	wantError(t, newSink(t, address+verify).Check(t.Context()), "certificate is not trusted")
	wantError(t, newSink(t, address+verify+authority+"/absent.pem").Check(t.Context()), "/absent.pem")
	must(t, newSink(t, address+verify+authority+server.CAFile).Check(t.Context()))
}

func testOutages(t *testing.T, server *testenv.SQL) {
	_, address := server.NewDatabase(t)
	sink := newSink(t, address)
	var want []record.Task
	for i, outage := range []struct{ begin, end func() }{
		{server.Hang, server.Resume},
		{server.Stop, func() { server.Start(t) }},
		{server.Kill, func() { server.Start(t) }},
	} {
		before, during := oneStep(schematest.Key(fmt.Sprint(2*i), "n1")), oneStep(schematest.Key(fmt.Sprint(2*i+1), "n1"))
		must(t, sink.Write(t.Context(), before))
		outage.begin()
		for range 2 { // on the old connection, then on a new one
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			err := sink.Write(ctx, during)
			cancel()
			if wantError(t, err, server.Address); errors.Is(err, sinks.ErrRejected) {
				t.Errorf("%v is no fault of the records", err)
			}
		}
		outage.end()
		must(t, sink.Write(t.Context(), during))
		want = slices.Concat(want, before.Tasks, during.Tasks)
	}
	equal(t, allTasks(t, openDB(t, address)), want)
}

func TestBadURLsKeepTheirSecret(t *testing.T) {
	for _, address := range []string{
		"postgres://u:s3cret/x@db/acct", "postgres://u:s3cret%zz@db/acct", "postgres://u:1/s3cret@db/acct", "postgres://u:1#s3cret@db/acct",
		"postgres://u:1?s3cret@db/acct", "postgres:u:s3cret@db", "u:s3cret@tcp(db)/acct", "host=db password=s3cret", "sqlite://u:s3cret@db/acct",
		"mysql://u:s3cret@db", "",
	} {
		_, err := NewSink(address, "")
		wantError(t, err, "URL")
	}
}

func FuzzParse(f *testing.F) {
	f.Add("postgres://u:", "@db:5432/acct?sslmode=require")
	f.Add("mysql://u@db/acct?tls=true&password=", "")
	f.Fuzz(func(t *testing.T, before, after string) {
		s, err := parse(before+"s3cret"+after, "")
		if err != nil {
			wantError(t, err, "URL")
		} else if strings.Contains(s.password, "s3cret") && !strings.Contains(before+after, "s3cret") {
			wantError(t, s.explain(fmt.Errorf("refused %s", s.password)), "://")
		}
	})
}

package sqldb

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

// testPgBouncer repeats the tests of writing, migrating, reading and pruning through a pooler.
func testPgBouncer(t *testing.T, postgres *testenv.SQL) {
	pooler := testenv.StartPgBouncer(t, postgres, 3)
	runSuite(t, func(t *testing.T) backend {
		_, url := pooler.NewDatabase(t)
		sink := newSink(t, url)
		must(t, sink.Check(t.Context()))
		db := openDB(t, url)
		return backend{db,
			func(batch sinks.Batch) error { return sink.Write(t.Context(), batch) },
			func(before time.Time) (store.Pruned, error) { return db.Prune(t.Context(), before) },
		}
	})
	for name, test := range map[string]func(*testing.T, *testenv.SQL){
		"nodes share connections": testSharedConnections,
		"rolling upgrade":         testRollingUpgrade,
		"rejected rows":           testRejected,
		"the pooler stops":        testPoolerStops,
	} {
		t.Run(name, func(t *testing.T) { test(t, pooler) })
	}
}

// testSharedConnections has more nodes than connections. They all find an empty database at once.
func testSharedConnections(t *testing.T, pooler *testenv.SQL) {
	_, address := pooler.NewDatabase(t)
	const nodes, jobs = 8, 3
	var group errgroup.Group
	for node := range nodes {
		sink := newSink(t, address)
		group.Go(func() error {
			for job := range jobs {
				batch := oneStep(schematest.Key(fmt.Sprint(job), fmt.Sprint("n", node)))
				if err := sink.Write(t.Context(), batch); err != nil {
					return err
				}
			}
			return nil
		})
	}
	must(t, group.Wait())
	db := openDB(t, address)
	schematest.Count(t, db.Tasks(t.Context(), record.Query{}), 2*nodes*jobs)
	schematest.Count(t, db.Steps(t.Context(), record.Query{}), nodes*jobs)
	schematest.Count(t, db.History(t.Context(), record.Query{}), 2*nodes*jobs)
}

func testPoolerStops(t *testing.T, pooler *testenv.SQL) {
	_, address := pooler.NewDatabase(t)
	sink := newSink(t, address)
	must(t, sink.Check(t.Context()))
	pooler.Stop()
	batch := oneStep(schematest.Key("1", "n1"))
	if err := sink.Write(t.Context(), batch); err == nil || errors.Is(err, sinks.ErrRejected) {
		t.Errorf("got %v, and the records should wait", err)
	}
	pooler.Start(t)
	must(t, sink.Write(t.Context(), batch))
	equal(t, allTasks(t, openDB(t, address)), batch.Tasks)
}

func TestTheURLMayChooseHowStatementsAreSent(t *testing.T) {
	for query, want := range map[string]pgx.QueryExecMode{
		"": pgx.QueryExecModeCacheDescribe,
		"?default_query_exec_mode=cache_statement": pgx.QueryExecModeCacheStatement,
	} {
		server, err := parse("postgres://u@db/acct"+query, "")
		must(t, err)
		config, err := server.postgreSQLConfig()
		must(t, err)
		if config.DefaultQueryExecMode != want {
			t.Errorf("%q gives the mode %v, want %v", query, config.DefaultQueryExecMode, want)
		}
	}
}

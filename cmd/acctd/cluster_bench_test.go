package main

import (
	"database/sql"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/analysis/nodes"
	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/internal/node/cluster"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

var clusterJobs = flag.Int("jobs", 1_000_000, "the jobs in BenchmarkCluster's database")

// BenchmarkCluster runs the real program on a PostgreSQL with a year of jobs of ten tasks, from 500 users.
func BenchmarkCluster(b *testing.B) {
	server := testenv.StartPostgreSQL(b, "fsync=off", "wal_level=minimal", "max_wal_senders=0", "max_wal_size=8GB",
		"shared_buffers=2GB", "maintenance_work_mem=1GB", "full_page_writes=off")
	s, db := newStateDir(b), server.Open(b, testenv.SQLDatabase)
	batch := store.Batch{Tasks: schematest.Tasks(schematest.Key("1000000", "n1"), 10, 0)}
	batch.Steps = []record.Step{record.SumTasks(batch.Tasks)}
	node, err := store.Open(b.Context(), s.dir, "n1")
	schematest.Must(b, err)
	_, err = node.Commit(b.Context(), batch)
	schematest.Must(b, err)
	schematest.Must(b, node.Close())
	s.run("flush --config " + s.file(fmt.Sprintf("node = \"n1\"\n[[sink]]\ntype = \"sql\"\nurl = %q\n", server.URL)))
	multiply(b, db, "steps")
	multiply(b, db, "tasks")

	database, err := cluster.Open(b.Context(), server.URL)
	schematest.Must(b, err)
	defer database.Close()
	start := time.Now()
	_, err = database.RollUp(b.Context())
	schematest.Must(b, err)
	rollUp := time.Since(start)
	var sizes string
	_, err = db.Exec("VACUUM ANALYZE job_usage")
	schematest.Must(b, err)
	schematest.Must(b, db.QueryRow(`SELECT string_agg(name || ' ' || pg_size_pretty(pg_total_relation_size(name)), ', ')
		FROM unnest(ARRAY['tasks', 'steps', 'job_usage']) AS name`).Scan(&sizes))
	fmt.Printf("%s; the first roll-up took %.0f s\n", sizes, rollUp.Seconds())

	// A child starts with the peak of its parent.
	debug.FreeOSMemory()
	schematest.Must(b, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0))
	measure := func(name, line string, rows int) {
		b.Run(name, func(b *testing.B) { measureCommand(b, s.args(line+" --db "+server.URL), rows) })
	}
	measure("report", "report --json -j "+strconv.Itoa(1_000_000+*clusterJobs/2), 1)
	measure("last-job", "report --json --user 1234", 1)
	measure("month", "usage --json --since 2026-06-01 --until 2026-07-01", 500)
	b.Run("heartbeat", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			schematest.Must(b, database.Beat(b.Context(), &cluster.Heartbeat{Node: nodes.Node{Node: strconv.Itoa(i % 10_000)}}))
		}
	})
}

// multiply copies the one job's rows inside the server, since delivering them all would take half an hour.
// The key has the job's id in its bytes 2 to 8, and the uid in 18 and 19.
func multiply(b *testing.B, db *sql.DB, table string) {
	const later, uid = " + n * (interval '365 days' / $jobs)", "(1000 + n % 500)"
	changed := map[string]string{
		"id": "md5(id || n)", "job": "(1000000 + n)::text", "uid": uid + "::bigint", "user_name": "'user' || " + uid, "arrived_ms": "0::bigint",
		"started_at": "started_at" + later, "ended_at": "ended_at" + later,
		"sort_key": "overlay(overlay(sort_key PLACING (1000000 + n)::text::bytea FROM 2) PLACING int2send(" + uid + "::int2) FROM 18)",
	}
	var names, indexes string
	schematest.Must(b, db.QueryRow(`SELECT (SELECT string_agg(column_name, ',') FROM information_schema.columns WHERE table_name=$1),
		(SELECT string_agg(indexdef, ';') FROM pg_indexes WHERE tablename=$1)`, table).Scan(&names, &indexes))
	columns := strings.Split(names, ",")
	for i, name := range columns {
		if value, has := changed[name]; has {
			columns[i] = value + " AS " + name
		}
	}
	for _, statement := range []string{
		"CREATE TABLE many AS SELECT " + strings.Join(columns, ",") + " FROM generate_series(0, $jobs - 1) AS n, $table",
		"DROP TABLE $table CASCADE; ALTER TABLE many RENAME TO $table", indexes, "VACUUM ANALYZE $table",
	} {
		_, err := db.Exec(strings.NewReplacer("$jobs", strconv.Itoa(*clusterJobs), "$table", table).Replace(statement))
		schematest.Must(b, err)
	}
}

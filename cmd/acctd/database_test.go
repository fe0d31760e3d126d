package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

var sqlServers = map[string]func(testing.TB, ...string) *testenv.SQL{
	"PostgreSQL": testenv.StartPostgreSQL,
	"MariaDB":    testenv.StartMariaDB,
}

// Two nodes deliver a job with one heavy rank. Each reading command must then say the same of the
// database as of the nodes' own stores.
func TestReadingTheDatabase(t *testing.T) {
	for name, start := range sqlServers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := start(t).URL
			nodes, elsewhere := newStateDir(t), newStateDir(t)
			elsewhere.run("migrate --db " + url)
			for n, node := range []string{"n1", "n2"} {
				batch := store.Batch{Tasks: schematest.Tasks(schematest.Key("42", node), 16, 0)[8*n:][:8]}
				if n == 1 {
					heavy := record.Known(4 << 30)
					batch.Tasks[3].Peak = record.Peak{
						MaxRSSBytes: heavy, MaxRSSLowBytes: heavy, MaxRSSHighBytes: heavy, MaxRSSSource: record.Exact,
					}
				}
				batch.Steps = []record.Step{record.SumTasks(batch.Tasks)}
				for second := range 60 {
					batch.Polls = append(batch.Polls, schematest.Poll(batch.Tasks, second))
				}
				s, err := store.Open(t.Context(), nodes.dir, node)
				schematest.Must(t, err)
				_, err = s.Commit(t.Context(), batch)
				schematest.Must(t, err)
				schematest.Must(t, s.Close())
				config := fmt.Sprintf("node = %q\n[[sink]]\ntype = \"sql\"\nurl = %q\n", node, url)
				nodes.run("flush --config " + nodes.file(config))
			}
			lines := []string{"tasks --json", "steps --csv -j 42.0", "jobs", "acct -j 42", "outliers", "report -j 42"}
			for _, line := range lines {
				want := nodes.run(line)
				if !strings.Contains(want, "42") {
					t.Errorf("%s does not show the job:\n%s", line, want)
				}
				elsewhere.expect(line+" --db "+url, want)
			}
			elsewhere.expect("prune --before 2026-02-01 --db "+url, "Deleted 16 task and 2 step records.\n")
			elsewhere.expect("tasks --json --db "+url, "")
		})
	}
}

package daemon_test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// Four tasks that each burn 300 ms on one CPU each wait for about 900 ms. Nothing between the sampler
// and the sinks names the figure, so this also shows that a row in the table of figures is enough.
func TestRunDelayReachesEverySink(t *testing.T) {
	t.Parallel()
	influx, database := testenv.StartInfluxDB(t, false), testenv.StartPostgreSQL(t).URL
	n := newNode(t, metricsOn, "metrics_per_task = true",
		"[[sink]]", "type = 'sql'", fmt.Sprintf("url = %q", database),
		"[[sink]]", "type = 'influx'", fmt.Sprintf("url = %q", influx.URL), "database = 'acct'").start()
	const onOneCPU = `taskset -c "$(taskset -cp $$ | grep -oE '[0-9]+$')" workload burn=300`
	wantDelays := func(where string, byRank map[string]float64) {
		t.Helper()
		t.Log(where, byRank)
		for rank := range 4 {
			if us := byRank[fmt.Sprint(rank)]; us <= 300_000 {
				t.Errorf("%s: rank %d waited for %v µs", where, rank, us)
			}
		}
	}

	n.run("acctd run -n 4 --job short -- " + onOneCPU + "; acctd flush --timeout 2m")
	for where, flags := range map[string]string{"the node": "", "PostgreSQL": "--db '" + database + "'"} {
		delays := map[string]float64{}
		for _, task := range n.tasks(flags) {
			delays[task.Rank.String()] = float64(task.RunDelayUS.Or(0))
		}
		wantDelays(where, delays)
	}
	delays := map[string]float64{}
	for _, point := range influx.Points(t, "acctd_task", "run_delay_us") {
		delays[point.Tags["rank"]] = point.Value
	}
	wantDelays("InfluxDB", delays)

	// Prometheus is shown only running tasks, so these stay.
	job := n.hold("echo; exec acctd run -n 4 --job staying -- " + onOneCPU + " hold=600000")
	testenv.Await(t, "every rank's delay in the metrics", func() bool {
		text, least := n.scrape(), 1e9
		for rank := range 4 {
			series := fmt.Sprintf(`acctd_task_run_delay_seconds_total\{.*job_id="staying".*rank="%d".*\}`, rank)
			delays[fmt.Sprint(rank)] = 1e6 * metric(text, series)
			least = min(least, delays[fmt.Sprint(rank)])
		}
		return least > 300_000
	})
	t.Log("Prometheus", delays)
	must(t, job.Process.Signal(syscall.SIGTERM))
	job.finish()
}

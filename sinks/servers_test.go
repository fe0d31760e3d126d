package sinks_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// server is a real server of any kind.
type server struct {
	*testenv.Server
	kind store.Kind
	// sinks names one sink "main". Their timeout is so long that a test hangs if anything waits for it.
	sinks string
	// verify fails unless the server holds just what the node has.
	verify func(*node)
}

func eachServer(t *testing.T, test func(*testing.T, server)) {
	for name, start := range map[string]func(*testing.T) server{
		"PostgreSQL": func(t *testing.T) server { return sqlServer(testenv.StartPostgreSQL(t)) },
		"MariaDB":    func(t *testing.T) server { return sqlServer(testenv.StartMariaDB(t)) },
		"InfluxDB": func(t *testing.T) server {
			return influxServer(testenv.StartInfluxDB(t, false), "database")
		},
		"VictoriaMetrics": func(t *testing.T) server {
			return influxServer(testenv.StartVictoriaMetrics(t, false), "bucket")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}

func sqlServer(s *testenv.SQL) server {
	sinks := fmt.Sprintf("[[sink]]\ntype = 'sql'\nname = 'main'\ntimeout = '1h'\nurl = %q\n", s.URL)
	return server{&s.Server, store.Records, sinks, func(n *node) {
		n.t.Helper()
		for _, listing := range []string{"tasks", "steps"} {
			here := n.start(listing, "--json").expect(n.t, 0)
			there := n.start(listing, "--json", "--db", s.URL).expect(n.t, 0)
			if there != here || here == "" || strings.Contains(here, "RUNNING") {
				n.t.Fatalf("the node has the %s\n%.5000s\nand the server\n%.5000s", listing, here, there)
			}
		}
	}}
}

func influxServer(s *testenv.Influx, key string) server {
	sink := fmt.Sprintf("[[sink]]\ntype = 'influx'\ntimeout = '1h'\nurl = %q\n%s = %q\n",
		s.URL, key, testenv.InfluxDatabase)
	return server{&s.Server, store.Polls, sink + "name = 'main'\n" + sink + "schema = 'slurm'\n", func(n *node) {
		n.t.Helper()
		var fault string
		defer func() {
			if fault != "" {
				n.t.Error(fault)
			}
		}()
		testenv.Await(n.t, "VictoriaMetrics to show new series", func() bool {
			fault = cmp.Or(compareSamples(n, s), compareTotals(n, s))
			return fault == "" || !s.Victoria
		})
	}}
}

// compareSamples wants a point for each sample, and no other.
func compareSamples(n *node, s *testenv.Influx) string {
	want, got := map[string]bool{}, map[string]bool{}
	for _, poll := range n.samples() {
		for _, task := range poll.Tasks {
			if task.CPUUserUS.Known() {
				want[fmt.Sprint(poll.Job, " ", task.Rank, " ", task.At.UnixMilli())] = true
			}
		}
	}
	for _, point := range s.Points(n.t, "acctd_task", "cpu_user_us") {
		got[fmt.Sprint(point.Tags["job"], " ", point.Tags["rank"], " ", point.MS)] = true
	}
	if len(want) == 0 || !maps.Equal(got, want) {
		missing := slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(sample string) bool { return got[sample] })
		status, err := n.feed("main", store.Polls).Status(n.t.Context())
		return fmt.Sprintf("the server has %d points for %d samples, and lacks %q; the feed: %+v, %v",
			len(got), len(want), missing[:min(len(missing), 50)], status, err)
	}
	return ""
}

// compareTotals wants one final point for each task, and deltas that add up to its record.
func compareTotals(n *node, s *testenv.Influx) string {
	finals, seconds := map[string]float64{}, map[string]float64{}
	for _, point := range s.Points(n.t, "acctd_task", "final") {
		finals[point.Tags["job"]+" "+point.Tags["rank"]] += point.Value
	}
	for _, point := range s.Points(n.t, "CPUTime", "value") {
		seconds[point.Tags["job"]+" "+point.Tags["task"]] += point.Value
	}
	for line := range strings.Lines(n.start("tasks", "--json").expect(n.t, 0)) {
		var task record.Task
		must(n.t, json.Unmarshal([]byte(line), &task))
		key := fmt.Sprint(task.Job, " ", task.Rank)
		if finals[key] != 1 || math.Abs(seconds[key]-float64(task.CPUUS().Or(0))/1e6) > 0.0051 {
			return fmt.Sprintf("%v final points and a CPUTime of %v for %s", finals[key], seconds[key], line)
		}
	}
	return ""
}

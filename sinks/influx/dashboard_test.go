package influx

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

func TestDashboardQueries(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(filepath.Join(testenv.Root(t), "packaging", "grafana-dashboard.json"))
	if err != nil {
		t.Fatal(err)
	}
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Query string }
		}
	}
	if err := json.Unmarshal(text, &dashboard); err != nil {
		t.Fatal(err)
	}
	server := testenv.StartInfluxDB(t, false)
	mustWrite(t, newSink(t, Options{URL: server.URL, Database: testenv.InfluxDatabase, Points: BothPoints}), steadyJobs()...)
	// This is what Grafana puts in place of its variables.
	fill := strings.NewReplacer("${cluster:regex}", "c", "${job:regex}", `42\+1`, "${step:regex}", ".*",
		"$timeFilter", "time >= now() - 1h and time <= now()", "$__interval", "2s").Replace

	choices := map[string]string{"cluster": "[[cluster c]]", "job": "[[job 42+1] [job 7]]", "step": "[[step batch]]"}
	for _, variable := range dashboard.Templating.List {
		if variable.Type != "query" {
			continue
		}
		if !strings.Contains(variable.Query, "$timeFilter") { // InfluxDB 3 would look only at the last day
			t.Errorf("the variable %s ignores the dashboard's span of time", variable.Name)
		}
		if got := server.Query(t, fill(variable.Query)); len(got) != 2 || fmt.Sprint(got[0].Values) != choices[variable.Name] {
			t.Errorf("the variable %s offers %v", variable.Name, got)
		}
	}
	want := map[string][]float64{
		"Memory by rank": {100, 200}, "Peak memory by rank": {1000, 2000}, "CPUs busy by rank": {0.75, 1.5},
		"Major faults by rank": {3, 6}, "Read by rank": {10, 20}, "Written by rank": {40, 80},
		"Step memory by node": {300}, "Step CPUs busy by node": {2.25},
	}
	for _, panel := range dashboard.Panels {
		var got []float64
		for _, series := range server.Query(t, fill(panel.Targets[0].Query)) {
			got = append(got, series.Values[len(series.Values)-1][1].(float64))
		}
		if len(got) == 0 || fmt.Sprint(got) != fmt.Sprint(want[panel.Title]) {
			t.Errorf("%s shows %v, want %v", panel.Title, got, want[panel.Title])
		}
	}
	if len(dashboard.Panels) != len(want) {
		t.Errorf("there are %d panels", len(dashboard.Panels))
	}
}

// steadyJobs returns ten seconds of two jobs. Rank 1 uses twice what rank 0 does, and the step their sum.
func steadyJobs() (samples []sinks.Sample) {
	start := time.Now().Add(-time.Minute).Truncate(2 * time.Second).UnixMilli()
	for _, job := range []string{"42+1", "7"} {
		for second := range int64(10) {
			for i := range int64(3) {
				n := func(n int64) record.Int { return record.Known(n * (i + 1)) }
				s := sample(job, i, start+1000*second)
				s.Total, s.RSSBytes, s.MaxRSSBytes = i == 2, n(100), n(1000)
				s.CPUUserUS, s.CPUSystemUS = n(500_000*second), n(250_000*second)
				s.MajorFaults, s.ReadBytes, s.WriteBytes = n(3*second), n(10*second), n(40*second)
				samples = append(samples, s)
			}
		}
	}
	return samples
}

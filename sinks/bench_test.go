package sinks_test

import (
	"slices"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// BenchmarkLag measures how old a sample is when InfluxDB first shows it, with a poll each second.
// Run it with -benchtime 20x.
func BenchmarkLag(b *testing.B) {
	influx := testenv.StartInfluxDB(b, false)
	n := newNode(b, influxServer(influx, "database").sinks)
	run := n.startJob("lag", "-n", "8", "--interval", "1s")
	var lags []time.Duration
	var newest float64
	for b.Loop() {
		for before := newest; newest == before; time.Sleep(5 * time.Millisecond) {
			if series := influx.Query(b, "SELECT last(cpu_user_us) FROM acctd_task"); len(series) > 0 {
				newest = series[0].Values[0][0].(float64)
			}
		}
		lags = append(lags, time.Since(time.UnixMilli(int64(newest))))
	}
	n.release("lag")
	run.expect(b, 0)
	slices.Sort(lags)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(lags[len(lags)/2].Milliseconds()), "median-ms")
	b.ReportMetric(float64(lags[len(lags)-1].Milliseconds()), "max-ms")
}

// BenchmarkRun measures the whole of "acctd run -- true" with a server in each state.
func BenchmarkRun(b *testing.B) {
	influx := testenv.StartInfluxDB(b, false)
	sinks := influxServer(influx, "database").sinks
	for _, c := range []struct {
		name, sinks string
		before      func()
	}{
		{"no sink", "", func() {}},
		{"well", sinks, func() {}},
		{"hung", sinks, influx.Hang},
		{"stopped", sinks, influx.Stop},
	} {
		c.before()
		b.Run(c.name, func(b *testing.B) {
			n := newNode(b, c.sinks)
			testenv.Acctd(b)
			for b.Loop() {
				run := n.start("run", "-q", "--", "true")
				<-run.done
				run.expect(b, 0)
			}
		})
	}
}

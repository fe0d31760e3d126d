package influx

import (
	"errors"
	"maps"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

func newSink(t *testing.T, options Options) *Sink {
	t.Helper()
	sink, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sink.Rest)
	return sink
}

// optionsFor reaches InfluxDB through /write and VictoriaMetrics through /api/v2/write.
func optionsFor(t *testing.T, server *testenv.Influx) Options {
	t.Helper()
	ca, err := os.ReadFile(server.CAFile)
	if err != nil {
		t.Fatal(err)
	}
	options := Options{
		URL: server.URL, Database: testenv.InfluxDatabase, Gzip: true,
		Username: testenv.InfluxUser, Password: testenv.InfluxPassword, CA: ca,
	}
	if server.Victoria {
		options.Database, options.Bucket = "", testenv.InfluxDatabase
	}
	return options
}

func awaitPoints(t *testing.T, server *testenv.Influx, measurement, field, job string, want int) (points []testenv.Point) {
	t.Helper()
	testenv.Await(t, "the points of job "+job, func() bool {
		points = nil
		for _, point := range server.Points(t, measurement, field) {
			if point.Tags["job"] == job {
				points = append(points, point)
			}
		}
		return len(points) >= want || !server.Victoria
	})
	if len(points) != want {
		t.Fatalf("job %s has %d points of %s, want %d: %v", job, len(points), measurement, want, points)
	}
	return points
}

func mustWrite(t *testing.T, sink *Sink, samples ...sinks.Sample) {
	t.Helper()
	if err := sink.Write(t.Context(), sinks.Batch{Samples: samples}); err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got error %v, want one with %q", err, word)
		}
	}
	if _, partial := errors.AsType[sinks.PartialError](err); partial || errors.Is(err, sinks.ErrRejected) {
		t.Errorf("%v would set samples aside", err)
	}
}

func TestRealServers(t *testing.T) {
	for name, start := range map[string]func(testing.TB, bool) *testenv.Influx{
		"InfluxDB": testenv.StartInfluxDB, "VictoriaMetrics": testenv.StartVictoriaMetrics,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t, true)
			t.Run("a point written twice is stored once", func(t *testing.T) { testRedelivery(t, server) })
			t.Run("users' text stays text", func(t *testing.T) { testNames(t, server) })
			t.Run("a wrong setting is named", func(t *testing.T) { testSettings(t, server) })
			if !server.Victoria {
				t.Run("refused lines are counted", func(t *testing.T) { testRefusedLines(t, server) })
			} else {
				t.Run("old points are dropped in silence", func(t *testing.T) { testSilentRetention(t, server) })
			}
		})
	}
}

func testRedelivery(t *testing.T, server *testenv.Influx) {
	s := sample("twice", 3, time.Now().UnixMilli())
	for _, gzip := range []bool{true, false} {
		options := optionsFor(t, server)
		options.Gzip = gzip
		mustWrite(t, newSink(t, options), s)
		options.Schema = Slurm
		mustWrite(t, newSink(t, options), s)
	}
	got := awaitPoints(t, server, "acctd_task", "rss_bytes", "twice", 1)[0]
	if got.MS != s.At.UnixMilli().Or(0) || got.Value != 34<<20 || got.Tags["rank"] != "3" || got.Tags["node"] != "n1" {
		t.Errorf("stored %+v", got)
	}
	if got := awaitPoints(t, server, "CPUTime", "value", "twice", 1)[0]; got.Value != 1.5 || got.Tags["task"] != "3" {
		t.Errorf("stored %+v", got)
	}
}

func testNames(t *testing.T, server *testenv.Influx) {
	var samples []sinks.Sample
	want := map[string]string{}
	for name, stored := range awkwardNames() {
		s := sample("names", int64(len(samples)), time.Now().UnixMilli())
		s.Name, want[strconv.Itoa(len(samples))] = name, stored
		samples = append(samples, s)
	}
	mustWrite(t, newSink(t, optionsFor(t, server)), samples...)
	got := map[string]string{}
	for _, point := range awaitPoints(t, server, "acctd_task", "rss_bytes", "names", len(samples)) {
		if got[point.Tags["rank"]] = point.Tags["name"]; point.Tags["node"] != "n1" || point.Value != 34<<20 {
			t.Errorf("the name spilled over: %+v", point)
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("stored %q\nwant   %q", got, want)
	}
}

func testSettings(t *testing.T, server *testenv.Influx) {
	type setting struct {
		change func(*Options)
		words  []string
	}
	settings := map[string]setting{
		"password": {func(o *Options) { o.Password = "wrong" }, []string{"401", "check the credentials"}},
		"CA":       {func(o *Options) { o.CA = nil }, []string{"ca_file"}},
		"scheme":   {func(o *Options) { o.URL = strings.Replace(o.URL, "https", "http", 1) }, []string{"https://"}},
		"address":  {func(o *Options) { o.URL = "https://" + testenv.FreeAddress(t) }, []string{"refused", "check the address"}},
	}
	if !server.Victoria {
		server.Query(t, "CREATE USER reader WITH PASSWORD 'r'")
		settings["right"] = setting{func(o *Options) { o.Username, o.Password = "reader", "r" }, []string{"403", "right to write"}}
		settings["database"] = setting{func(o *Options) { o.Database = "absent" }, []string{"database not found", "absent", "create it"}}
		settings["policy"] = setting{func(o *Options) { o.RetentionPolicy = "absent" }, []string{"retention policy not found", "create it"}}
		settings["version"] = setting{func(o *Options) { o.Database, o.Bucket = "", "b" }, []string{"404", "database instead of bucket"}}
	}
	if err := newSink(t, optionsFor(t, server)).Check(t.Context()); err != nil {
		t.Error(err)
	}
	for name, s := range settings {
		t.Run(name, func(t *testing.T) {
			options := optionsFor(t, server)
			s.change(&options)
			sink := newSink(t, options)
			wantError(t, sink.Check(t.Context()), s.words...)
			wantError(t, sink.Write(t.Context(), sinks.Batch{Samples: []sinks.Sample{sample("wrong", 0, time.Now().UnixMilli())}}), s.words...)
		})
	}
}

func testRefusedLines(t *testing.T, server *testenv.Influx) {
	server.Query(t, "CREATE DATABASE brief WITH DURATION 1h")
	now := time.Now().UnixMilli()
	for _, schema := range []Schema{Acctd, Slurm} {
		options := optionsFor(t, server)
		options.Database, options.Schema = "brief", schema
		batch := sinks.Batch{Samples: []sinks.Sample{sample("old", 0, 1000), sample("old", 1, now), sample("old", 2, 1000)}}
		err := newSink(t, options).Write(t.Context(), batch)
		if partial, _ := errors.AsType[sinks.PartialError](err); partial.Refused != 2 {
			t.Errorf("schema %s: got %#v, want 2 refused", schema, err)
		}
	}
	if rows := server.Query(t, "SELECT rss_bytes FROM brief..acctd_task"); len(rows) != 1 || len(rows[0].Values) != 1 {
		t.Errorf("stored %v, want the one recent point", rows)
	}
	beyondTime := sample("far", 0, 1<<60)
	beyondTime.Before = record.Sample{}
	err := newSink(t, optionsFor(t, server)).Write(t.Context(), sinks.Batch{Samples: []sinks.Sample{beyondTime}})
	if !errors.Is(err, sinks.ErrRejected) {
		t.Errorf("got %v, want a rejection", err)
	}
}

// testSilentRetention holds what the manual says: only VictoriaMetrics' own counter shows this loss.
func testSilentRetention(t *testing.T, server *testenv.Influx) {
	mustWrite(t, newSink(t, optionsFor(t, server)), sample("old", 0, 1000))
	if losses := server.Losses(); !strings.Contains(losses, `vm_rows_ignored_total{reason="small_timestamp"}`) {
		t.Errorf("the server counts these losses: %q", losses)
	}
}

func TestSamplesWaitUntilALimitOnSeriesIsRaised(t *testing.T) {
	t.Parallel()
	server := testenv.StartInfluxDB(t, false)
	unlimited := server.Command
	sink := newSink(t, Options{URL: server.URL, Database: testenv.InfluxDatabase})
	for job, limit := range map[string]string{"1": "MAX_SERIES_PER_DATABASE", "2": "MAX_VALUES_PER_TAG"} {
		restart := func(value string) {
			server.Stop()
			server.Command = func() *exec.Cmd {
				cmd := unlimited()
				cmd.Env = append(os.Environ(), "INFLUXDB_DATA_"+limit+"="+value)
				return cmd
			}
			server.Start(t)
			sink.Rest()
		}
		restart("1")
		now := time.Now().UnixMilli()
		mustWrite(t, sink, sample("first", 0, now))
		waiting := []sinks.Sample{sample(job, 0, now), sample(job, 1, now)}
		wantError(t, sink.Write(t.Context(), sinks.Batch{Samples: waiting}), "limit exceeded", "raise that limit")
		restart("0")
		mustWrite(t, sink, waiting...)
		awaitPoints(t, server, "acctd_task", "rss_bytes", job, 2)
	}
}

func TestNewRefusesBadOptions(t *testing.T) {
	for want, options := range map[string]Options{
		"either a database": {},
		"or a bucket":       {Database: "d", Bucket: "b"},
		`schema "Slurm"`:    {Database: "d", Schema: "Slurm"},
		`points "steps"`:    {Bucket: "b", Points: "steps"},
	} {
		options.URL = "http://127.0.0.1:1"
		if _, err := New(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", options, err, want)
		}
	}
}

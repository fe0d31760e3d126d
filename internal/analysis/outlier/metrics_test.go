package outlier

import (
	"fmt"
	"slices"
	"testing"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/record"
)

func stepOf(tasks []record.Task) *Step {
	step := &Step{Key: Key{JobKey: tasks[0].JobKey, Step: tasks[0].Step}}
	for i := range tasks {
		step.Add(&tasks[i])
	}
	return step
}

// findWith returns the findings as if the table had some more rows.
func findWith(t *testing.T, tasks []record.Task, from analysistest.Histories, more ...Metric) []Finding {
	t.Helper()
	findings, err := stepOf(tasks).findOn(t.Context(), append(compared(), more...), from, analysistest.Second(600))
	if err != nil {
		t.Fatal(err)
	}
	return findings
}

// ioWait is a row that the table does not have.
func ioWait(optional bool) Metric {
	stall := figure("io_stall_us")
	stall.Optional = optional
	return Metric{Key: "io_wait", floor: 1_000_000, source: sumOf(stall)}
}

func keysOf(metrics []Metric) []string {
	var keys []string
	for _, metric := range metrics {
		keys = append(keys, metric.Key)
	}
	return keys
}

func TestEachRowIsWhole(t *testing.T) {
	keys := keysOf(Metrics())
	for i, metric := range Metrics() {
		if slices.Index(keys, metric.Key) != i {
			t.Errorf("%s has two rows", metric.Key)
		}
		if metric.Unit() == "" || metric.Compared() && (metric.source.inRecord == nil || metric.source.inSample == nil) {
			t.Errorf("the source of %s needs a unit, inRecord and inSample", metric.Key)
		}
		if metric.floor <= 0 && metric.Compared() {
			t.Errorf("%s needs a floor above 0", metric.Key)
		}
	}
	total := 0.0
	for _, metric := range compared() {
		total += metric.allowedAlarms()
	}
	if total >= 0.01 {
		t.Errorf("these metrics may give a finding in %.2f%% of healthy steps; lower falseAlarms", 100*total)
	}
}

func TestAFigureIsAMetricOnlyWithARow(t *testing.T) {
	tasks := analysistest.Healthy(16, 8)
	for i := range tasks {
		tasks[i].IOStallUS = record.Known(10e6)
	}
	tasks[5].IOStallUS = record.Known(100e6)
	if findings := findWith(t, tasks, nil); len(findings) > 0 {
		t.Errorf("without a row: got %+v", findings)
	}
	findings := findWith(t, tasks, nil, ioWait(false))
	if len(findings) != 1 || findings[0].Metric.Key != "io_wait" || !slices.Equal(findings[0].Ranks, []int64{5}) {
		t.Errorf("with a row: got %+v, want io_wait of rank 5", findings)
	}
}

func TestANewRowIsDatedByItsSamples(t *testing.T) {
	system := Metric{Key: "system", floor: 1_000_000, source: sumOf(figure("cpu_system_us"))}
	tasks := analysistest.Healthy(8, 8)
	tasks[2].CPUUserUS, tasks[2].CPUSystemUS = record.Known(400e6), record.Known(200e6)
	findings := findWith(t, tasks, analysistest.Polled(tasks, func(rank int, s float64) record.Sample {
		if rank != 2 {
			return analysistest.CPUSample(s)
		}
		sample := analysistest.CPUSample(min(s, 400))
		sample.CPUSystemUS = record.Known(int64(max(s-400, 0) * 1e6))
		return sample
	}), system)
	if len(findings) != 1 || findings[0].SinceMS != record.Known(400_000) {
		t.Errorf("got %+v, want one finding from second 400", findings)
	}
}

func TestNewMetricsMoveNoFence(t *testing.T) {
	// The ranks vary enough that the fence, and not the least ratio, decides what is odd.
	tasks := analysistest.Healthy(64, 64)
	for i := range tasks {
		tasks[i].Peak = analysistest.ExactPeak((360 + 10*int64(i%9)) * units.MiB)
		tasks[i].IOStallUS = record.Known(10e6)
	}
	leastOddMiB := func(more ...Metric) int64 {
		for size := int64(440); size < 4000; size++ {
			tasks[7].Peak = analysistest.ExactPeak(size * units.MiB)
			if findings := findWith(t, tasks, nil, more...); len(findings) > 0 {
				return size
			}
		}
		t.Fatal("no size is odd")
		return 0
	}
	before, after := leastOddMiB(), leastOddMiB(slices.Repeat([]Metric{ioWait(false)}, 5)...)
	if before <= 400*minRankRatio+1 || after != before {
		t.Errorf("a rank is odd from %d MiB, and with five more metrics from %d MiB", before, after)
	}
}

func TestAnOptionalMetricThatNoRankHasIsNotMissed(t *testing.T) {
	for _, c := range []struct {
		optional    bool
		ranksWithIt int
		want        string
	}{
		{true, 0, "compared: false, unknown: []"},
		{true, 2, "compared: false, unknown: [io_wait]"},
		{true, 4, "compared: true, unknown: []"},
		{false, 0, "compared: false, unknown: [io_wait]"},
	} {
		tasks := analysistest.Healthy(8, 8)
		for i := range c.ranksWithIt {
			tasks[i].IOStallUS = record.Known(10e6)
		}
		step := stepOf(tasks)
		step.readRecords([]Metric{metricWithKey(Work), metricWithKey(CPU), ioWait(c.optional)})
		coverage := step.Coverage()
		isCompared := slices.Contains(keysOf(coverage.Compared), "io_wait")
		if got := fmt.Sprintf("compared: %t, unknown: %s", isCompared, keysOf(coverage.Unknown)); got != c.want {
			t.Errorf("optional %t, known for %d ranks: got %q, want %q", c.optional, c.ranksWithIt, got, c.want)
		}
	}
}

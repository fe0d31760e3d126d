package outlier

import (
	"slices"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// The keys of the metrics that some code treats specially. Other metrics need no constant.
const (
	MaxRSS  = "max_rss"
	CPU     = "cpu"
	Elapsed = "elapsed"
	OOM     = "oom"
	Work    = "work"

	GPUBusy      = "gpu_busy"
	GPUMemory    = "gpu_memory"
	GPUThrottled = "gpu_throttled"
	GPUSharers   = "gpu_sharers"

	RunDelay      = "run_delay"
	ThrottledTime = "throttled"
	IOStall       = "io_stall"
	MemoryStall   = "memory_stall"
	WaitingTime   = "waiting"
)

// metrics declares every metric once, in the order in which findings are listed. Each row has its
// words in internal/output/report/metrics.go. docs/internals/extending.md says how to add one.
var metrics = []Metric{
	{Key: MaxRSS, floor: 16 * units.MiB, source: peakMemory(), bound: boundPeakMemory},
	{Key: Work, floor: 250_000, source: workTime(), bound: boundWork, gross: 1.5},
	{
		Key: CPU, floor: 250_000, source: sumOf(figure("cpu_user_us"), figure("cpu_system_us")),
		bound: minimumIf(record.CPUPartial),
	},
	{Key: GPUBusy, floor: 2_000_000, source: sumOf(figure("gpu_busy_us")), bound: minimumIf(record.GPUPartial)},
	{Key: GPUMemory, floor: 256 * units.MiB, source: sumOf(figure("gpu_max_memory_bytes")), bound: minimumIf(record.GPUPartial)},
	{Key: GPUThrottled, floor: 5_000_000, source: sumOf(figure("gpu_throttled_us"))},
	{Key: "read", floor: 16 * units.MiB, source: sumOf(figure("read_bytes")), bound: minimumIf(record.IOPartial)},
	{Key: "write", floor: 16 * units.MiB, source: sumOf(figure("write_bytes")), bound: minimumIf(record.IOPartial)},
	{Key: Elapsed, floor: 1_000_000, source: elapsedTime()},
	{Key: OOM, source: sumOf(figure("oom_kills")), byItself: true},
	{Key: WaitingTime, source: source{unit: record.UnitMicroseconds}, byItself: true},
	{Key: GPUSharers, source: source{unit: record.UnitCount}, byItself: true},
	{Key: RunDelay, source: sumOf(figure("run_delay_us")), byItself: true},
	{Key: ThrottledTime, source: sumOf(figure("throttled_us")), byItself: true},
	{Key: IOStall, source: sumOf(figure("io_stall_us")), byItself: true},
	{Key: MemoryStall, source: sumOf(figure("memory_stall_us")), byItself: true},
}

// Metrics returns every metric that a finding can have.
func Metrics() []Metric { return slices.Clone(metrics) }

// compared returns the metrics on which ranks are compared.
func compared() []Metric {
	return slices.DeleteFunc(Metrics(), func(m Metric) bool { return m.byItself })
}

// metricWithKey returns the row that has one of the keys above.
func metricWithKey(key string) Metric {
	return metrics[slices.IndexFunc(metrics, func(m Metric) bool { return m.Key == key })]
}

// peakMemory is MaxRSS. In a sample, the memory in use can be ahead of the peak that was read with it.
func peakMemory() source {
	memory := sumOf(figure("max_rss_bytes"))
	memory.inSample = func(sample *record.Sample) record.Int { return sample.MaxRSSBytes.Max(sample.RSSBytes) }
	return memory
}

// elapsedTime is the time from a rank's start to its end.
func elapsedTime() source {
	return source{
		unit: record.UnitMicroseconds,
		inRecord: func(rank *Rank) record.Int {
			if ms, known := rank.ElapsedMS().Get(); known {
				return record.Known(ms * 1000)
			}
			return record.Int{}
		},
		inSample: func(*record.Sample) record.Int { return record.Int{} },
	}
}

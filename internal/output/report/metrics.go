package report

import (
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// metricWords is how reports speak of one outlier metric.
type metricWords struct {
	key     string // of the metric's row in package outlier
	noun    string // in the table of spreads, and in "not compared: memory"
	column  string // its title in the page's table of ranks, if it is shown there
	past    string // "rank 3 held ..."
	perfect string // "rank 3 has held ...", while it runs
	// The two below are empty where the verb says enough.
	afterMedian string // "... 3.1 times the median memory"
	afterValue  string // "... 1.2 GiB of memory against a median of 0 B"
	// hideTrivial leaves the metric out of the table of spreads if every rank has next to none of it.
	hideTrivial bool
}

// allMetricWords has one row for each of [outlier.Metrics], in the order of the page's table of ranks.
var allMetricWords = []metricWords{
	{
		key: outlier.MaxRSS, noun: "memory", column: "Peak memory",
		past: "held", perfect: "has held", afterMedian: "memory", afterValue: "of memory",
	},
	{
		key: outlier.CPU, noun: "CPU time", column: "CPU time",
		past: "used", perfect: "has used", afterMedian: "CPU time", afterValue: "of CPU time",
	},
	{key: outlier.Work, noun: "work", column: "Work", past: "computed", perfect: "has computed"},
	{key: outlier.RunDelay, column: "No CPU"}, // troubleSentence has the words for this and those without a column
	{
		key: outlier.Elapsed, noun: "elapsed time", column: "Elapsed",
		past: "ran", perfect: "has run", afterMedian: "time",
	},
	{
		key: outlier.GPUBusy, noun: "GPU time", column: "GPU time",
		past: "used", perfect: "has used", afterMedian: "GPU time", afterValue: "of GPU time", hideTrivial: true,
	},
	{
		key: outlier.GPUMemory, noun: "GPU memory", column: "GPU memory",
		past: "held", perfect: "has held", afterMedian: "GPU memory", afterValue: "of GPU memory", hideTrivial: true,
	},
	{
		key: outlier.GPUThrottled, noun: "GPU throttled", column: "GPU throttled", past: "had", perfect: "has had",
		afterMedian: "time on a GPU that power or heat slowed down", afterValue: "on a GPU that power or heat slowed down", hideTrivial: true,
	},
	{key: "read", noun: "bytes read", column: "Read", past: "read", perfect: "has read", hideTrivial: true},
	{key: "write", noun: "bytes written", column: "Written", past: "wrote", perfect: "has written", hideTrivial: true},
	{key: outlier.OOM, column: "OOM kills"}, // killSentence has its own words
	{key: outlier.GPUSharers}, {key: outlier.WaitingTime}, {key: outlier.ThrottledTime}, {key: outlier.IOStall}, {key: outlier.MemoryStall},
}

// wordsFor returns a metric's row. A test makes sure that there is one.
func wordsFor(metric outlier.Metric) metricWords {
	return allMetricWords[slices.IndexFunc(allMetricWords, func(w metricWords) bool { return w.key == metric.Key })]
}

// unitFormat is how values of one unit are written for people.
type unitFormat struct {
	text   func(int64) string
	script string // the function in page.js that writes them
}

func formatOf(metric outlier.Metric) unitFormat {
	switch metric.Unit() {
	case record.UnitBytes:
		return unitFormat{units.Size, "size"}
	case record.UnitMicroseconds:
		return unitFormat{units.Span, "span"}
	default:
		return unitFormat{humanize.Comma, "String"}
	}
}

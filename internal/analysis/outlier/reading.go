package outlier

import (
	"math"
	"slices"

	"github.com/acctd/acctd/record"
)

// reading is a rank's value of one metric, and the bounds within which the truth lies.
type reading struct {
	value, low, high float64
	known            bool
	margin           float64 // by how much more a sampled value may be off, either way
}

func exactly(value float64) reading { return between(value, value, value) }

func atLeast(value float64) reading { return between(value, value, math.Inf(1)) }

func between(low, value, high float64) reading {
	return reading{value: value, low: low, high: high, known: true}
}

// column is the readings of one metric, by index into [Step.Ranks].
type column struct {
	metric   Metric
	readings []reading
}

// column returns the readings of a metric that is always compared.
func (s *Step) column(key string) *column {
	return &s.columns[slices.IndexFunc(s.columns, func(c column) bool { return c.metric.Key == key })]
}

// readRecords fills the step's columns from the records of its ranks.
func (s *Step) readRecords(metrics []Metric) {
	s.spent = make([]spent, len(s.Ranks))
	for i, rank := range s.Ranks {
		s.spent[i] = spentInRecord(rank)
	}
	s.columns = make([]column, len(metrics))
	for at := range metrics {
		metric := &metrics[at]
		readings := make([]reading, len(s.Ranks))
		for i, rank := range s.Ranks {
			readings[i] = metric.recorded(rank)
		}
		s.columns[at] = column{*metric, readings}
	}
}

// recorded returns the reading in a rank's record.
func (m *Metric) recorded(rank *Rank) reading {
	value, known := m.Of(rank).Get()
	if !known {
		return reading{}
	}
	r := exactly(float64(value))
	if m.bound != nil {
		r = m.bound(rank, r)
	}
	if m.polled() && rank.Flags.MissedEnd() {
		r.high = math.Inf(1) // the rank went on after its last poll
	}
	return r
}

// boundPeakMemory gives an estimate the bounds in its record, or none if those are unknown. An
// imported peak without a source is compared as it stands, or else none could ever be an outlier.
func boundPeakMemory(rank *Rank, r reading) reading {
	if rank.IsEstimate() && rank.MaxRSSSource != "" {
		r.low, r.high = 0, math.Inf(1)
	}
	if low, known := rank.MaxRSSLowBytes.Get(); known {
		r.low = min(float64(low), r.value)
	}
	if high, known := rank.MaxRSSHighBytes.Get(); known {
		r.high = max(float64(high), r.value)
	}
	return r
}

// minimumIf returns a bound that makes the reading only a minimum if the rank has the flag.
func minimumIf(flag record.Flag) func(*Rank, reading) reading {
	return func(rank *Rank, r reading) reading {
		if rank.Flags.Has(flag) {
			r.high = math.Inf(1)
		}
		return r
	}
}

package outlier

import (
	"math"
	"slices"

	"github.com/acctd/acctd/record"
)

// Metric is a quantity on which a rank can differ from the others. It is made from one or more
// figures of the rank's record, but a figure is a metric only if it has a row in [Metrics].
type Metric struct {
	Key string // its name in JSON

	floor  int64 // the smallest difference that is worth anyone's attention, in the metric's unit
	source source
	// gross replaces grossRatio for a metric that healthy ranks have much alike.
	gross float64
	// byItself says that a rank's value is judged by itself, and not compared with the others'.
	byItself bool
	// bound widens an exact reading if the rank's record says that it is uncertain. It may be nil.
	bound func(*Rank, reading) reading
}

// source says where a metric's value comes from.
type source struct {
	unit     record.Unit
	peak     bool // the value is the most at one instant, and not a total that rises steadily
	optional bool // a task may lack it, as record.Figure.Optional says
	inRecord func(*Rank) record.Int
	inSample sampledFigure // the total or peak so far; unknown if samples lack it
}

// figure returns the row of record's table that has the key. It must be a counter or a peak.
func figure(key string) record.Figure {
	figures := record.Figures()
	at := slices.IndexFunc(figures, func(f record.Figure) bool { return f.Key == key && f.Kind != record.KindGauge })
	if at < 0 {
		panic("outlier: record.Figures has no counter or peak with the key " + key)
	}
	return figures[at]
}

// sumOf returns the source that adds figures of one unit and kind. The sum is unknown if a part is.
func sumOf(figures ...record.Figure) source {
	return source{
		unit:     figures[0].Unit,
		peak:     figures[0].Kind == record.KindPeak,
		optional: slices.ContainsFunc(figures, func(f record.Figure) bool { return f.Optional }),
		inRecord: func(rank *Rank) record.Int {
			sum := record.Known(0)
			for i := range figures {
				sum = sum.Add(*figures[i].InUsage(&rank.Usage))
			}
			return sum
		},
		inSample: func(sample *record.Sample) record.Int {
			sum := record.Known(0)
			for i := range figures {
				part := figures[i].InSample(sample)
				if part == nil {
					return record.Int{}
				}
				sum = sum.Add(*part)
			}
			return sum
		},
	}
}

// MarshalText writes the key.
func (m Metric) MarshalText() ([]byte, error) { return []byte(m.Key), nil }

// Unit returns what the metric's values count.
func (m *Metric) Unit() record.Unit { return m.source.unit }

// Compared reports whether a finding on the metric comes from a comparison of the ranks.
func (m *Metric) Compared() bool { return !m.byItself }

// Optional reports whether a task may lack the metric, as one without a GPU lacks GPU time.
func (m *Metric) Optional() bool { return m.source.optional }

// Of returns the metric's value in the rank's record, if that has one.
func (m *Metric) Of(rank *Rank) record.Int {
	if m.source.inRecord == nil {
		return record.Int{}
	}
	return m.source.inRecord(rank)
}

// level is a value on the logarithmic scale of the statistics, where a distance is a ratio. Values
// well below the floor all get one level, so that tiny amounts neither stand out nor widen the spread.
func (m *Metric) level(value float64) float64 { return math.Log(max(value, float64(m.floor)/4)) }

// polled reports whether polls measure how the metric rises as a task runs. That is not so for
// elapsed time, which comes from the clock. It does not matter for a metric that is not compared.
func (m *Metric) polled() bool { return m.Key != Elapsed && !m.byItself }

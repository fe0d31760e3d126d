package outlier

import "slices"

// Spread is how one metric varies across the ranks that have a figure for it.
type Spread struct {
	Metric           Metric
	Ranks            int
	Min, Median, Max int64
	Smallest         *Rank
	Largest          *Rank
}

// Spread returns the spread of the figures that [Step.Find] compared, and false if no rank
// has one.
func (s *Step) Spread(metric Metric) (Spread, bool) {
	readings := s.readings[metric]
	var values []float64
	smallest, largest := -1, -1
	for i, r := range readings {
		if !r.known {
			continue
		}
		values = append(values, r.value)
		if smallest < 0 || r.value < readings[smallest].value {
			smallest = i
		}
		if largest < 0 || r.value > readings[largest].value {
			largest = i
		}
	}
	if len(values) == 0 {
		return Spread{}, false
	}
	slices.Sort(values)
	return Spread{
		metric, len(values), int64(values[0]), int64(median(values)), int64(values[len(values)-1]),
		s.Ranks[smallest], s.Ranks[largest],
	}, true
}

// Trivial reports whether even the largest figure is too small to matter.
func (s Spread) Trivial() bool { return float64(s.Max) < s.Metric.floor() }

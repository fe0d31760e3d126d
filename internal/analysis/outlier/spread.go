package outlier

import "slices"

// Spread is how one metric varies across the ranks that have a value for it.
type Spread struct {
	Metric            Metric
	Ranks             int // how many have a value
	Min, Median, Max  int64
	Smallest, Largest *Rank
}

// Spreads returns the spread of the values that [Step.Find] compared, for each metric that any rank has.
func (s *Step) Spreads() []Spread {
	var spreads []Spread
	for i := range s.columns {
		if spread, known := s.spread(&s.columns[i]); known {
			spreads = append(spreads, spread)
		}
	}
	return spreads
}

func (s *Step) spread(c *column) (Spread, bool) {
	var values []float64
	smallest, largest := -1, -1
	for i, r := range c.readings {
		if !r.known {
			continue
		}
		values = append(values, r.value)
		if smallest < 0 || r.value < c.readings[smallest].value {
			smallest = i
		}
		if largest < 0 || r.value > c.readings[largest].value {
			largest = i
		}
	}
	if len(values) == 0 {
		return Spread{}, false
	}
	slices.Sort(values)
	median := medianOfSorted(values)
	if len(values) == 2 { // as in a finding, which sets the larger against the smaller
		median = values[0]
	}
	return Spread{
		Metric: c.metric, Ranks: len(values),
		Min: int64(values[0]), Median: int64(median), Max: int64(values[len(values)-1]),
		Smallest: s.Ranks[smallest], Largest: s.Ranks[largest],
	}, true
}

// Trivial reports whether even the largest value is too small to matter.
func (s Spread) Trivial() bool { return s.Max < s.Metric.floor }

// Coverage says what [Step.Find] looked at, so that "no outliers" is claimed of nothing else.
type Coverage struct {
	Compared []Metric
	// Unknown has the metrics that too few ranks have a value for. An optional metric that no rank
	// has does not apply to the step, and is in neither list.
	Unknown []Metric
}

// Coverage returns the metrics that [Step.Find] could and could not compare.
func (s *Step) Coverage() Coverage {
	var coverage Coverage
	for i := range s.columns {
		metric := &s.columns[i].metric
		has := func(rank *Rank) bool { return metric.Of(rank).Known() }
		switch {
		case metric.Key == CPU && s.workReplacesCPU():
		case len(s.columns[i].known()) >= max(2, min(MinRanks, len(s.Ranks))):
			coverage.Compared = append(coverage.Compared, *metric)
		case !metric.Optional() || slices.ContainsFunc(s.Ranks, has):
			coverage.Unknown = append(coverage.Unknown, *metric)
		}
	}
	return coverage
}

// known returns the indexes of the ranks that have a reading.
func (c *column) known() []int {
	var known []int
	for i := range c.readings {
		if c.readings[i].known {
			known = append(known, i)
		}
	}
	return known
}

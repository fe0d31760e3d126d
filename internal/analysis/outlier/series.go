package outlier

import (
	"math"
	"sort"

	"github.com/acctd/acctd/record"
)

// point is a value at an age, in ms from the task's own start. Ages compare across nodes whose
// clocks differ.
type point struct{ age, value float64 }

// series is one figure of one task over time. It starts from nothing at age 0.
type series []point

func newSeries(start record.Time, samples []record.Sample, figure func(*record.Sample) record.Int) series {
	points := make(series, 1, len(samples)+1)
	for i := range samples {
		age := float64(millis(samples[i].At) - millis(start))
		if value, known := figure(&samples[i]).Get(); known && age > points[len(points)-1].age {
			points = append(points, point{age, float64(value)})
		}
	}
	return points
}

func rssAt(sample *record.Sample) record.Int { return sample.RSSBytes }

// reading returns a rising figure at an age, bounded by the samples on either side.
func (s series) reading(age float64) reading {
	if len(s) < 2 {
		return reading{}
	}
	next := sort.Search(len(s), func(i int) bool { return s[i].age >= age })
	if next == len(s) {
		last := s[next-1].value
		return reading{last, last, math.Inf(1), true}
	}
	if s[next].age == age || next == 0 {
		return exactly(s[next].value)
	}
	a, b := s[next-1], s[next]
	return reading{a.value + (b.value-a.value)*(age-a.age)/(b.age-a.age), a.value, b.value, true}
}

// peak returns the highest value up to an age.
func (s series) peak(age float64) float64 {
	highest := 0.0
	for _, p := range s {
		if p.age <= age {
			highest = max(highest, p.value)
		}
	}
	return highest
}

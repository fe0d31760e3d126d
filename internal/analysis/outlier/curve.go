package outlier

import (
	"sort"

	"github.com/acctd/acctd/record"
)

// point is a value at an age, in ms from the task's own start. Unlike times, ages can be
// compared across nodes whose clocks differ.
type point struct{ age, value float64 }

// curve is one figure of one task over time. Its first point is the value 0 at age 0.
type curve []point

// sampledFigure picks a figure from a sample.
type sampledFigure func(*record.Sample) record.Int

func newCurve(start record.Time, samples []record.Sample, figure sampledFigure) curve {
	points := make(curve, 1, len(samples)+1)
	for i := range samples {
		age := float64(millis(samples[i].At) - millis(start))
		if value, known := figure(&samples[i]).Get(); known && age > points[len(points)-1].age {
			points = append(points, point{age, float64(value)})
		}
	}
	return points
}

func rssAt(sample *record.Sample) record.Int { return sample.RSSBytes }

// at returns a rising figure at an age, bounded by the samples on either side.
func (c curve) at(age float64) reading {
	if len(c) < 2 {
		return reading{}
	}
	next := sort.Search(len(c), func(i int) bool { return c[i].age >= age })
	if next == len(c) {
		return atLeast(c[next-1].value)
	}
	if c[next].age == age || next == 0 {
		return exactly(c[next].value)
	}
	a, b := c[next-1], c[next]
	return between(a.value, a.value+(b.value-a.value)*(age-a.age)/(b.age-a.age), b.value)
}

// peak returns the highest value up to an age.
func (c curve) peak(age float64) float64 {
	highest := 0.0
	for _, p := range c {
		if p.age <= age {
			highest = max(highest, p.value)
		}
	}
	return highest
}

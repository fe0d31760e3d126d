package outlier

import (
	"context"
	"math"
	"slices"
	"sort"

	"github.com/acctd/acctd/internal/base/rowlag"
	"github.com/acctd/acctd/record"
)

const (
	// maxLagMS is how far the comparison goes back for a rank whose samples are behind.
	maxLagMS = 120_000
	// longRunLags is how many times the lag of its row a rank must have run for the row to be of use. It
	// then understates a steady counter by a tenth at most.
	longRunLags = 10
	// maxAligned is the most running ranks whose histories are all read, once their rows are of use.
	// For more ranks that takes too long, and their rows are compared.
	maxAligned = 5000
)

// align makes the readings of a running step comparable. Its rows were read at different times, and
// a counter that was read later is higher. So every rank is taken at one age, from its history.
func (s *Step) align(ctx context.Context, histories Histories, now record.Time) error {
	seen := make([]float64, len(s.Ranks)) // each running rank's age at its last sample, in ms
	see := func(i int, samples []record.Sample) {
		if rank := s.Ranks[i]; !rank.State.Final() {
			s.spent[i] = spentInSample(rank.Start, &samples[len(samples)-1])
			if !rank.atRest() {
				seen[i] = s.spent[i].elapsedUS / 1000
			}
		}
	}
	var running []int
	for i, rank := range s.Ranks {
		if !rank.State.Final() {
			running = append(running, i)
		}
	}
	// In a large step, the age is chosen from some of the ranks. If the samples of another rank end
	// before that age, its readings get no upper bound.
	some := map[string]int{}
	for _, i := range pick(running, maxNamedRanks) {
		some[s.Ranks[i].ID] = i
	}
	if err := s.historiesOf(ctx, histories, some, see); err != nil {
		return err
	}
	age := commonAge(seen)
	mostRun := 2*len(running) >= len(s.Ranks)
	s.unaligned = age >= longRunLags*s.rowLagMS(now) && len(running) > maxAligned && mostRun
	if age > 0 || len(running) < len(s.Ranks) || !s.readTogether() {
		s.boundRows(now, age > 0 && !s.unaligned)
	}
	if age == 0 {
		return nil
	}
	if s.unaligned {
		s.alignElapsed(seen, age, mostRun)
		return nil
	}
	err := s.EachHistory(ctx, histories, func(i int, samples []record.Sample) {
		see(i, samples)
		s.takeAt(age, i, samples)
	})
	s.alignElapsed(seen, age, mostRun)
	return err
}

// atRest reports whether a running rank uses nothing. Its row then holds for any later age, however old it is.
func (r *Rank) atRest() bool {
	return !r.State.Final() && (r.Waiting == record.Asleep || r.Waiting == record.Stopped)
}

// rowLagMS returns how far the rows of the step's running ranks can be behind.
func (s *Step) rowLagMS(now record.Time) float64 {
	return float64(rowlag.Most(now.Time().Sub(s.Start.Time())).Milliseconds())
}

// readTogether reports whether the rows of running ranks are of one age. A node writes all rows of
// a step at once, and has some to show before its first samples reach the store.
func (s *Step) readTogether() bool {
	const togetherMS = 200
	late := func(rank *Rank) bool { return millis(rank.Start)-millis(s.Start) > togetherMS }
	return s.Nodes() == 1 && !slices.ContainsFunc(s.Ranks, late)
}

// takeAt sets a rank's readings to what they were at an age.
func (s *Step) takeAt(age float64, i int, samples []record.Sample) {
	rank := s.Ranks[i]
	if rank.atRest() || rank.State.Final() && float64(rank.ElapsedMS().Or(0)) <= age {
		return
	}
	// Running totals need only the samples around that age.
	next := sort.Search(len(samples), func(at int) bool {
		return float64(millis(samples[at].At)-millis(rank.Start)) >= age
	})
	around := samples[max(next-1, 0):min(next+1, len(samples))]
	for at := range s.columns {
		metric := &s.columns[at].metric
		if !metric.polled() {
			continue
		}
		then := newCurve(rank.Start, around, metric.source.inSample).at(age)
		if !then.known {
			continue
		}
		if metric.Key == Work {
			s.columns[at].readings[i] = then.allowingFor(around[len(around)-1].SamplingErrorUS)
			continue
		}
		row := metric.recorded(rank)
		then.high += row.high - row.value // the samples may have missed as much as the row
		// A running peak that may be an estimate is certain only as far as a poll or the row's bound shows it.
		if metric.Key == MaxRSS && (rank.IsEstimate() || !row.known) {
			then.low = min(then.low, max(newCurve(rank.Start, samples, rssAt).peak(age), row.low))
		}
		s.columns[at].readings[i] = then
	}
}

// commonAge returns the latest age that the samples of all running ranks have reached, leaving out
// those that are far behind. It is 0 without samples.
func commonAge(seen []float64) float64 {
	ages := slices.DeleteFunc(slices.Clone(seen), func(age float64) bool { return age <= 0 })
	if len(ages) == 0 {
		return 0
	}
	usual := median(ages)
	first, _ := slices.BinarySearch(ages, usual-min(maxLagMS, usual/2))
	return ages[first]
}

// boundRows widens the readings of running ranks by as much as their rows may be out of date. A rank
// that has no history keeps these readings.
func (s *Step) boundRows(now record.Time, othersHaveHistory bool) {
	rowLagMS := s.rowLagMS(now)
	for i, rank := range s.Ranks {
		if rank.State.Final() || rank.atRest() {
			continue
		}
		age := float64(millis(now) - millis(rank.Start))
		tooStale := othersHaveHistory || age < longRunLags*rowLagMS
		lag := age / (age - rowLagMS)
		for at := range s.columns {
			metric, r := &s.columns[at].metric, &s.columns[at].readings[i]
			switch {
			case !metric.polled():
			case tooStale && metric.source.peak:
				r.high = math.Inf(1)
			case tooStale:
				*r = reading{}
			case metric.source.peak:
				r.high *= lag
			default:
				r.low, r.high = r.low/lag, r.high*lag
			}
		}
	}
}

// alignElapsed gives running ranks the time that they have lasted at least. While most are running
// they all get the same, since a later sample or an earlier start does not make a rank slow.
func (s *Step) alignElapsed(seen []float64, age float64, mostRun bool) {
	elapsed := s.column(Elapsed)
	for i, rank := range s.Ranks {
		r := &elapsed.readings[i]
		switch {
		case rank.State.Final():
			if mostRun && r.value > age*1000 {
				r.low = 0 // the others have not had the time to last as long
			}
		case mostRun:
			*r = between(0, age*1000, math.Inf(1))
		case seen[i] > 0:
			*r = atLeast(seen[i] * 1000)
		}
	}
}

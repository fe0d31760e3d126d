package outlier

import (
	"context"
	"math"
	"slices"

	"github.com/acctd/acctd/record"
)

// The history of a large step is not held in memory: a few ranks stand for the rest.
const (
	maxPeers   = 31
	maxMembers = 7
)

// date works out since when each finding holds.
func (s *Step) date(ctx context.Context, histories Histories, findings []Finding) error {
	wanted := map[string]int{}
	for i := range findings {
		if f := &findings[i]; f.Metric != OOM && f.Metric != Elapsed {
			for _, i := range slices.Concat(pick(f.members, maxMembers), pick(f.peers, maxPeers)) {
				wanted[s.Ranks[i].ID] = i
			}
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	samples := map[int][]record.Sample{}
	err := s.historiesOf(ctx, histories, wanted, func(i int, history []record.Sample) { samples[i] = slices.Clone(history) })
	if err != nil {
		return err
	}
	for i := range findings {
		f := &findings[i]
		if f.Metric == OOM || f.Metric == Elapsed {
			continue
		}
		// Memory in use shows a leak that stays below an earlier peak, and is never an estimate.
		// Only the running peak shows a spike between two polls.
		if f.Metric == MaxRSS && s.dateBy(f, samples, rssAt) {
			f.doubtful = f.doubtful && !s.sustained(f, samples)
			continue
		}
		if dated := s.dateBy(f, samples, f.Metric.at); s.screened && !dated {
			f.doubtful = true
		}
	}
	return nil
}

// pick returns at most count of the indexes, evenly spaced.
func pick(indexes []int, count int) []int {
	if len(indexes) <= count {
		return indexes
	}
	picked := make([]int, count)
	for i := range picked {
		picked[i] = indexes[i*len(indexes)/count]
	}
	return picked
}

// excesses returns, for some of the accused, how far each was beyond the normal ranks over time.
func (s *Step) excesses(f *Finding, samples map[int][]record.Sample, figure func(*record.Sample) record.Int) map[int]series {
	var peers []series
	for _, i := range pick(f.peers, maxPeers) {
		if peer := newSeries(s.Ranks[i].Start, samples[i], figure); len(peer) > 1 {
			peers = append(peers, peer)
		}
	}
	if len(peers) == 0 {
		return nil
	}
	all := map[int]series{}
	values := make([]float64, len(peers))
	for _, i := range pick(f.members, maxMembers) {
		excess := newSeries(s.Ranks[i].Start, samples[i], figure)
		for at := range excess {
			for p, peer := range peers {
				values[p] = peer.reading(excess[at].age).value
			}
			excess[at].value -= Median(values)
			if f.Direction == Low {
				excess[at].value *= -1
			}
		}
		all[i] = excess
	}
	return all
}

// gap is the difference that the finding claims.
func (f *Finding) gap() float64 { return math.Abs(float64(f.Value.Or(0) - f.Median.Or(0))) }

// dateBy sets the finding's time if the figure shows when the ranks parted.
func (s *Step) dateBy(f *Finding, samples map[int][]record.Sample, figure func(*record.Sample) record.Int) bool {
	var times []float64
	fromStart := 0
	for i, excess := range s.excesses(f, samples, figure) {
		if at, found := onset(excess, f.gap()/2); found {
			times = append(times, float64(millis(s.Ranks[i].Start))+excess[at].age)
			if at == 0 {
				fromStart++
			}
		}
	}
	if len(times) == 0 {
		return false
	}
	f.Since, f.fromStart = record.AtUnixMilli(record.Known(int64(Median(times)))), 2*fromStart > len(times)
	return true
}

// sustained reports whether the accused were apart at three polls or more, which no spike explains.
func (s *Step) sustained(f *Finding, samples map[int][]record.Sample) bool {
	for _, excess := range s.excesses(f, samples, rssAt) {
		if len(slices.DeleteFunc(excess, func(p point) bool { return p.value < f.gap()/2 })) >= 3 {
			return true
		}
	}
	return false
}

// onset returns the last point before the excess set out to pass the mark, for the last time. A
// slow leak passes any mark long after it began, so this fits a level line that bends into a slope.
func onset(excess series, mark float64) (at int, found bool) {
	if len(excess) < 3 {
		return 0, false // one sample tells no time
	}
	end := len(excess) - 1
	for end > 0 && excess[end].value < mark {
		end--
	}
	if end == 0 {
		return 0, false
	}
	for excess[end-1].value >= mark {
		end--
	}
	points := despike(excess[:end+1])

	var total float64
	for _, p := range points {
		total += p.value
	}
	// For each bend, x is the age past it, and the fit explains cov(x, y)² / var(x).
	n, best := float64(len(points)), 0.0
	var count, sumX, sumXX, sumY, sumXY float64
	for bend := end - 1; bend >= 0; bend-- {
		count, sumY = count+1, sumY+points[bend+1].value
		shift := points[bend+1].age - points[bend].age
		sumXX += 2*shift*sumX + count*shift*shift
		sumX += count * shift
		sumXY += shift * sumY
		covariance := sumXY - sumX*total/n
		if fit := covariance * math.Abs(covariance) / (sumXX - sumX*sumX/n); fit > best {
			best, at = fit, bend
		}
	}
	return at, true
}

// despike replaces each point by the median of three, which leaves slopes and steps as they are.
// Ranks that do the same thing a moment apart differ at single polls.
func despike(points series) series {
	smooth := slices.Clone(points)
	for i := 1; i < len(points)-1; i++ {
		a, b, c := points[i-1].value, points[i].value, points[i+1].value
		smooth[i].value = max(min(a, b), min(max(a, b), c))
	}
	return smooth
}

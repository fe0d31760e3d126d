package outlier

import (
	"context"
	"math"
	"slices"

	"github.com/acctd/acctd/record"
)

// The history of a large step would not fit in memory, so only this many of the normal ranks and of
// the ranks of each finding are read.
const (
	maxPeers   = 31
	maxMembers = 7
)

// checkAgainstHistory works out since when each finding holds, and whether the history confirms it.
func (s *Step) checkAgainstHistory(ctx context.Context, histories Histories, findings []Finding) error {
	wanted := map[string]int{}
	for i := range findings {
		if f := &findings[i]; f.Metric.polled() {
			for _, i := range slices.Concat(pick(f.members, maxMembers), pick(f.peers, maxPeers)) {
				wanted[s.Ranks[i].ID] = i
			}
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	samples := map[int][]record.Sample{}
	err := s.historiesOf(ctx, histories, wanted, func(i int, history []record.Sample) {
		samples[i] = slices.Clone(history)
	})
	if err != nil {
		return err
	}
	for i := range findings {
		f := &findings[i]
		if !f.Metric.polled() {
			continue
		}
		// Memory in use is tried first: it shows a leak that stays below an earlier peak, and is never
		// an estimate. If it shows nothing, the running peak may show a spike between two polls.
		if f.Metric.Key == MaxRSS && s.dateBy(f, samples, rssAt) {
			f.unconfirmed = f.unconfirmed && !s.sustained(f, samples)
			continue
		}
		dated := s.dateBy(f, samples, f.Metric.source.inSample)
		if s.unaligned && !dated {
			f.unconfirmed = true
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

// excesses returns, for some of the finding's ranks, how far each was beyond the normal ranks over time.
func (s *Step) excesses(f *Finding, samples map[int][]record.Sample, figure sampledFigure) map[int]curve {
	var peers []curve
	for _, i := range pick(f.peers, maxPeers) {
		if peer := newCurve(s.Ranks[i].Start, samples[i], figure); len(peer) > 1 {
			peers = append(peers, peer)
		}
	}
	if len(peers) == 0 {
		return nil
	}
	all := map[int]curve{}
	values := make([]float64, len(peers))
	for _, i := range pick(f.members, maxMembers) {
		excess := newCurve(s.Ranks[i].Start, samples[i], figure)
		for at := range excess {
			for p, peer := range peers {
				values[p] = peer.at(excess[at].age).value
			}
			excess[at].value -= median(values)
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

// dateBy sets the finding's time if the figure shows when its ranks began to differ.
func (s *Step) dateBy(f *Finding, samples map[int][]record.Sample, figure sampledFigure) bool {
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
	f.Since = record.AtUnixMilli(record.Known(int64(median(times))))
	f.FromStart = 2*fromStart > len(times)
	return true
}

// sustained reports whether the finding's ranks were apart at three polls or more, which no spike explains.
func (s *Step) sustained(f *Finding, samples map[int][]record.Sample) bool {
	for _, excess := range s.excesses(f, samples, rssAt) {
		if len(slices.DeleteFunc(excess, func(p point) bool { return p.value < f.gap()/2 })) >= 3 {
			return true
		}
	}
	return false
}

// onset returns the index of the point at which the excess began the rise that last took it past the
// mark. A slow leak passes any mark long after it began, so this fits a flat line that bends into a
// slope, and returns the bend that fits best.
func onset(excess curve, mark float64) (at int, found bool) {
	if len(excess) < 3 {
		return 0, false // one sample cannot show when something began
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
		count++
		sumY += points[bend+1].value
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
func despike(points curve) curve {
	smooth := slices.Clone(points)
	for i := 1; i < len(points)-1; i++ {
		before, here := points[i-1].value, points[i].value
		smooth[i].value = max(min(before, here), min(max(before, here), points[i+1].value))
	}
	return smooth
}

package outlier

import (
	"math"
	"slices"
)

// MinRanks is the fewest ranks that tell how much ranks vary. Among fewer, only a gross difference is a finding.
const MinRanks = 4

// grossRatio is the gap to the nearest normal rank that is a finding however few the ranks are.
const grossRatio = 2

const (
	// falseAlarms is the share of healthy steps that may get a finding on one metric, over all their
	// ranks. Each metric has this allowance to itself, so that a new metric moves no other's fences.
	// The allowances add up, and a test keeps their sum under 1%.
	falseAlarms = 0.0008
	// The spread measured among a few ranks is mostly chance. So it is averaged with the usual spread,
	// which counts as much as usualWeight ranks.
	usualWeight = 96
	// sideWeight is how many ranks one side of the median needs before its own spread counts as
	// much as that of both sides.
	sideWeight = 4
	// logTail narrows the fences a little, because a tail is shorter in levels than it is in values.
	logTail = 0.85
)

// allowedAlarms is more for work, because the fences take the error of sampling to have a longer tail than it has.
func (m *Metric) allowedAlarms() float64 {
	if m.Key == Work {
		return 1.5 * falseAlarms
	}
	return falseAlarms
}

// fences enclose the levels that count as normal: those from low to high, both included.
type fences struct {
	low, high float64
}

// findFences separates the bulk of the sorted levels from those that stand apart by at least
// minRatio. It starts from the densest half and takes in neighbours until the next on each side
// is beyond its fence, so that odd values never widen the fence that they are tested against.
//
// Usage is skewed, and the largest of thousands of ranks lies far out. So each side is taken to
// have an exponential tail, whose one parameter is the mean distance from the median on that side.
// The mean distance on both sides gives a second fence, which is the wider for a few noisy ranks.
func findFences(levels []float64, minRatio, usualSpread, alarms float64) fences {
	n := len(levels)
	sums := make([]float64, n+1)
	for i, level := range levels {
		sums[i+1] = sums[i] + (level - levels[0])
	}
	cutoff := logTail * math.Log(float64(n)/2/alarms)
	leastReach := math.Log(minRatio)

	from, to := densest(levels, max((n+1)/2, MinRanks-1))
	for {
		mid, count := (from+to)/2, float64(to-from)
		centre := medianOfSorted(levels[from:to])
		below := (centre-levels[0])*float64(mid-from) - (sums[mid] - sums[from])
		above := (sums[to] - sums[mid]) - (centre-levels[0])*float64(to-mid)
		both := (below + above) / (count - 1)
		reach := func(distances float64) float64 {
			spread := (distances + sideWeight*both) / ((count-1)/2 + sideWeight)
			spread = (count*spread + usualWeight*usualSpread) / (count + usualWeight)
			return max(leastReach, cutoff*spread, cutoff*both*smallSampleFactor(count))
		}
		found := fences{centre - reach(below), centre + reach(above)}
		first, _ := slices.BinarySearch(levels, found.low)
		last, _ := slices.BinarySearch(levels, math.Nextafter(found.high, math.Inf(1)))
		if first >= from && last <= to {
			return found
		}
		// Few ranks are taken in one at a time, the nearest first, since each one narrows the fences.
		switch {
		case count > usualWeight:
			from, to = min(from, first), max(to, last)
		case last > to && (first >= from || levels[to]-centre <= centre-levels[from-1]):
			to++
		default:
			from--
		}
	}
}

// smallSampleFactor widens the fence as Student's t does, for a spread that rests on count values.
func smallSampleFactor(count float64) float64 { return 0.8 + 7.5/((count-1)*(count-1)) }

// densest returns the narrowest range that holds count of the sorted levels. Of two halves that are
// about as narrow the lower is taken, so that the heavier half is the one reported.
func densest(levels []float64, count int) (from, to int) {
	width := func(at int) float64 { return levels[at+count-1] - levels[at] }
	for at := 1; at+count <= len(levels); at++ {
		if width(at) < width(from) && (at < count || 4*width(at) < width(from)-rankSpread) {
			from = at
		}
	}
	return from, from + count
}

func medianOfSorted(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// median sorts values, of which there must be at least one, and returns their median.
func median(values []float64) float64 {
	slices.Sort(values)
	return medianOfSorted(values)
}

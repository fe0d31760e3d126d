package outlier

import (
	"cmp"
	"math"
	"slices"
)

// narrowToGrossGaps moves each fence in to the first gap, from the middle outwards, that no chance explains. Among a
// few ranks nothing tells how much they vary, so the fences would let even such a gap pass.
func (c *comparison) narrowToGrossGaps(limits fences, members []int) fences {
	sorted := slices.SortedFunc(slices.Values(members), func(a, b int) int { return cmp.Compare(c.value(a), c.value(b)) })
	gap := math.Log(cmp.Or(c.metric.gross, grossRatio))
	level := func(at int) float64 { return c.metric.level(c.value(sorted[at])) }
	// Of two halves, the heavier is the odd one.
	for at := (len(sorted) - 1) / 2; at+1 < len(sorted); at++ {
		r := c.readings[sorted[at]]
		if math.IsInf(r.high, 1) && c.metric.Key == MaxRSS {
			r.high = r.value // the history has to confirm such a finding
		}
		if fence := c.metric.level(r.high+r.margin) + gap; level(at+1) > fence {
			limits.high = min(limits.high, fence)
			break
		}
	}
	for at := (len(sorted) - 1) / 2; at > 0; at-- {
		r := c.readings[sorted[at]]
		if fence := c.metric.level(r.low-r.margin) - gap; level(at-1) < fence {
			limits.low = max(limits.low, fence)
			break
		}
	}
	return limits
}

package outlier

import (
	"maps"
	"math"
	"slices"
)

const (
	// The least ratios that are worth a finding, and the usual spreads in levels. Those of nodes are
	// smaller, because the median of a node's ranks varies less than one rank does.
	minRankRatio = 1.25
	rankSpread   = 0.034
	minNodeRatio = 1.15
	nodeSpread   = 0.020
	// maxSingles is the most ranks that are named one by one for one metric and direction.
	maxSingles = 16
)

// comparison compares the ranks of a step on one metric.
type comparison struct {
	step *Step
	*column
	median float64 // of the normal ranks
	shared float64 // their median shared memory
	// The medians of the normal ranks' bounds, as far as those are known.
	lowMedian, highMedian float64
	normal                []int // the indexes of the ranks within the fences
}

// compare returns the findings for one metric, without their times.
func (s *Step) compare(readings *column) []Finding {
	c := comparison{step: s, column: readings}
	known := c.known()
	if len(known) < 2 {
		return nil
	}
	limits := fences{math.Inf(-1), math.Inf(1)}
	if len(known) >= MinRanks {
		limits = c.fencesAmong(known)
	}
	limits = c.narrowToGrossGaps(limits, known)
	c.normal = slices.DeleteFunc(slices.Clone(known), func(i int) bool { return !c.within(limits, i) })
	if len(c.normal) == 0 {
		return nil
	}
	c.describeNormal()

	var findings []Finding
	for _, direction := range []Direction{High, Low} {
		nodes, odd := c.oddNodes(direction, c.allBeyond(limits, direction, known))
		found := slices.Concat(nodes, c.oddRanks(direction, odd))
		for i := range found {
			found[i].unconfirmed = c.overlapsNormal(&found[i])
		}
		findings = append(findings, found...)
	}
	return findings
}

func (c *comparison) fencesAmong(members []int) fences {
	levels := make([]float64, len(members))
	for at, i := range members {
		levels[at] = c.metric.level(c.readings[i].value)
	}
	slices.Sort(levels)
	return findFences(levels, minRankRatio, rankSpread, c.metric.allowedAlarms())
}

func (c *comparison) within(limits fences, i int) bool {
	level := c.metric.level(c.readings[i].value)
	return limits.low <= level && level <= limits.high
}

func medianOf(members []int, value func(int) float64) float64 {
	values := make([]float64, len(members))
	for at, i := range members {
		values[at] = value(i)
	}
	return median(values)
}

func (c *comparison) value(i int) float64 { return c.readings[i].value }

// describeNormal works out the medians of the normal ranks.
func (c *comparison) describeNormal() {
	c.median = medianOf(c.normal, c.value)
	c.lowMedian, c.highMedian = c.median, c.median
	if c.metric.Key != MaxRSS {
		return
	}
	c.shared = medianOf(c.normal, func(i int) float64 { return float64(c.step.Ranks[i].MaxSharedBytes.Or(0)) })
	c.lowMedian = medianOf(c.normal, func(i int) float64 { return c.readings[i].low })
	c.highMedian = medianOf(c.normal, func(i int) float64 {
		if math.IsInf(c.readings[i].high, 1) {
			return c.readings[i].value
		}
		return c.readings[i].high
	})
}

// nearestToNormal returns the least odd value that the rank may really have had. A shared page counts
// for the rank that touched it first, so any difference in shared memory is left out.
func (c *comparison) nearestToNormal(direction Direction, i int) float64 {
	var unusual float64
	if shared, known := c.step.Ranks[i].MaxSharedBytes.Get(); known && c.metric.Key == MaxRSS {
		unusual = float64(shared) - c.shared
	}
	if direction == High {
		return c.readings[i].low - max(unusual, 0)
	}
	return c.readings[i].high - min(unusual, 0)
}

// allBeyond returns those of the members for which beyond holds.
func (c *comparison) allBeyond(limits fences, direction Direction, members []int) []int {
	return slices.DeleteFunc(slices.Clone(members), func(i int) bool { return !c.beyond(limits, direction, i) })
}

// beyond reports whether the rank is past the fence and the floor for certain.
func (c *comparison) beyond(limits fences, direction Direction, i int) bool {
	if direction == Low && c.step.Ranks[i].Killed() {
		return false // a killed rank does less than the others, and the kill has its own finding
	}
	// The fence follows the ranks' spread, which includes the error of sampling. So the margin for that error
	// is taken off only for the other two tests.
	value, margin := c.nearestToNormal(direction, i), c.readings[i].margin
	least := float64(c.metric.floor)
	if margin > 0 {
		least = max(least, (minNodeRatio-1)*c.median)
	}
	if direction == High {
		return value-margin-c.median >= least && c.metric.level(value) > limits.high
	}
	return c.median-value-margin >= least && c.metric.level(value) < limits.low
}

// overlapsNormal reports whether the bounds of the normal ranks reach the finding's value. Then all
// ranks may have had the same spike, and only the finding's ranks were polled during it.
func (c *comparison) overlapsNormal(f *Finding) bool {
	value := medianOf(f.members, func(i int) float64 { return c.nearestToNormal(f.Direction, i) })
	if f.Direction == High {
		return c.highMedian > c.median && value < c.highMedian*minNodeRatio
	}
	return c.lowMedian < c.median && value*minNodeRatio > c.lowMedian
}

// oddNodes returns the findings for whole nodes, and the odd ranks that those do not explain.
func (c *comparison) oddNodes(direction Direction, odd []int) (findings []Finding, rest []int) {
	s := c.step
	if s.Nodes() < 2 {
		return nil, odd
	}
	oddOn := map[string]int{}
	for _, i := range odd {
		oddOn[s.Ranks[i].Node]++
	}
	members := map[string][]int{}
	var levels []float64
	for node, all := range s.nodes {
		known := slices.DeleteFunc(slices.Clone(all), func(i int) bool { return !c.readings[i].known })
		members[node] = known
		if len(known) >= MinRanks {
			levels = append(levels, c.metric.level(medianOf(known, c.value)))
		}
	}
	// Among enough nodes, one can stand out by less than a single rank must.
	limits := fences{math.Inf(-1), math.Inf(1)}
	if len(levels) >= MinRanks {
		slices.Sort(levels)
		limits = findFences(levels, minNodeRatio, nodeSpread, c.metric.allowedAlarms())
	}
	var nodes []string
	all := slices.Clone(odd)
	for _, node := range slices.Sorted(maps.Keys(members)) {
		known := members[node]
		var shifted []int
		if len(known) >= MinRanks {
			shifted = c.allBeyond(limits, direction, known)
		}
		count := max(oddOn[node], len(shifted))
		if count >= 2 && 4*count >= 3*len(known) {
			nodes = append(nodes, node)
			all = append(all, shifted...)
		}
	}
	if isGroup(len(nodes), s.Nodes()) {
		slices.Sort(all)
		return nil, slices.Compact(all) // when this many nodes differ, it is by design and not a fault
	}
	for _, node := range nodes {
		core, apart := c.split(members[node])
		findings = append(findings, c.finding(OneNode, direction, core))
		explained := func(i int) bool { return s.Ranks[i].Node == node && !slices.Contains(apart, i) }
		odd = slices.DeleteFunc(odd, explained)
	}
	return findings, odd
}

// isGroup reports whether count out of all are so many that they probably have a role of their own.
func isGroup(count, all int) bool { return count >= MinRanks && (8*count >= all || count > maxSingles) }

// split separates members into those that are alike and those that stand apart even from them.
func (c *comparison) split(members []int) (alike, apart []int) {
	if len(members) < MinRanks {
		return members, nil
	}
	limits := c.fencesAmong(members)
	for _, i := range members {
		if c.within(limits, i) {
			alike = append(alike, i)
		} else {
			apart = append(apart, i)
		}
	}
	if len(alike) == 0 {
		return members, nil
	}
	return alike, apart
}

// oddRanks sorts odd ranks into groups with another role, rank 0, and single cases.
func (c *comparison) oddRanks(direction Direction, odd []int) []Finding {
	var findings []Finding
	for isGroup(len(odd), len(c.step.Ranks)) {
		var alike []int
		alike, odd = c.split(odd)
		findings = append(findings, c.finding(Group, direction, alike))
	}
	for _, i := range odd {
		kind := OneRank
		if c.step.Ranks[i].Number == 0 {
			kind = Root
		}
		findings = append(findings, c.finding(kind, direction, []int{i}))
	}
	return findings
}

func (c *comparison) finding(kind Kind, direction Direction, members []int) Finding {
	f := c.step.finding(c.metric, kind, direction, members)
	f.setValues(medianOf(members, c.value), c.median)
	f.peers = c.normal
	return f
}

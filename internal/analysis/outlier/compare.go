package outlier

import (
	"maps"
	"math"
	"slices"
)

const (
	// The least ratios that are worth a finding, and the usual spreads. A node's median is steadier
	// than one rank.
	minRankRatio, rankSpread = 1.25, 0.034
	minNodeRatio, nodeSpread = 1.15, 0.020
	// maxSingles is the most ranks that are named one by one for one metric and direction.
	maxSingles = 16
)

// comparison judges the ranks of a step on one metric.
type comparison struct {
	step     *Step
	metric   Metric
	readings []reading
	median   float64 // of the normal ranks
	shared   float64 // their median shared memory
	// The medians of the normal ranks' bounds, as far as those are known.
	lowMedian, highMedian float64
	normal                []int
}

// compare returns the findings for one metric, without their times and sentences.
func (s *Step) compare(metric Metric) []Finding {
	c := comparison{step: s, metric: metric, readings: s.readings[metric]}
	var known []int
	for i := range c.readings {
		if c.readings[i].known {
			known = append(known, i)
		}
	}
	if len(known) < MinRanks {
		return nil
	}
	fences := c.norm(known)
	c.normal = slices.DeleteFunc(slices.Clone(known), func(i int) bool { return !c.within(fences, i) })
	if len(c.normal) == 0 {
		return nil
	}
	c.describeNormal()

	var findings []Finding
	for _, direction := range []Direction{High, Low} {
		odd := slices.DeleteFunc(slices.Clone(known), func(i int) bool { return !c.beyond(fences, direction, i) })
		nodes, odd := c.oddNodes(direction, odd)
		found := slices.Concat(nodes, c.oddRanks(direction, odd))
		for i := range found {
			found[i].doubtful = c.doubtful(&found[i])
		}
		findings = append(findings, found...)
	}
	return findings
}

func (c *comparison) norm(members []int) norm {
	levels := make([]float64, len(members))
	for at, i := range members {
		levels[at] = c.metric.level(c.readings[i].value)
	}
	slices.Sort(levels)
	return findNorm(levels, minRankRatio, rankSpread)
}

func (c *comparison) within(fences norm, i int) bool {
	level := c.metric.level(c.readings[i].value)
	return fences.low <= level && level <= fences.high
}

func medianOf(members []int, value func(int) float64) float64 {
	values := make([]float64, len(members))
	for at, i := range members {
		values[at] = value(i)
	}
	return Median(values)
}

func (c *comparison) value(i int) float64 { return c.readings[i].value }

func (c *comparison) describeNormal() {
	c.median = medianOf(c.normal, c.value)
	c.lowMedian, c.highMedian = c.median, c.median
	if c.metric != MaxRSS {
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

// mildest returns the value nearest to normal that the rank may really have had. A shared page
// counts for the rank that touched it first, so shared memory unlike the others' is left out.
func (c *comparison) mildest(direction Direction, i int) float64 {
	var unusual float64
	if shared, known := c.step.Ranks[i].MaxSharedBytes.Get(); known && c.metric == MaxRSS {
		unusual = float64(shared) - c.shared
	}
	if direction == High {
		return c.readings[i].low - max(unusual, 0)
	}
	return c.readings[i].high - min(unusual, 0)
}

// beyond reports whether the rank is past the fence and the floor for certain.
func (c *comparison) beyond(fences norm, direction Direction, i int) bool {
	if direction == Low && c.step.Ranks[i].Killed() {
		return false // the kill is the finding; that the rank then did less is no news
	}
	return c.past(fences, direction, c.mildest(direction, i))
}

func (c *comparison) past(fences norm, direction Direction, value float64) bool {
	if direction == High {
		return value-c.median >= c.metric.floor() && c.metric.level(value) > fences.high
	}
	return c.median-value >= c.metric.floor() && c.metric.level(value) < fences.low
}

// doubtful reports whether the bounds of the normal ranks reach the accused: they may all have had
// the same spike, and only these ranks were polled during it.
func (c *comparison) doubtful(f *Finding) bool {
	value := medianOf(f.members, func(i int) float64 { return c.mildest(f.Direction, i) })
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
	fences := norm{math.Inf(-1), math.Inf(1)}
	if len(levels) >= MinRanks {
		slices.Sort(levels)
		fences = findNorm(levels, minNodeRatio, nodeSpread)
	}
	var nodes []string
	all := slices.Clone(odd)
	for _, node := range slices.Sorted(maps.Keys(members)) {
		known, count := members[node], oddOn[node]
		var shifted []int
		if len(known) >= MinRanks {
			shifted = slices.DeleteFunc(slices.Clone(known), func(i int) bool { return !c.beyond(fences, direction, i) })
		}
		if count = max(count, len(shifted)); count >= 2 && 4*count >= 3*len(known) {
			nodes, all = append(nodes, node), append(all, shifted...)
		}
	}
	if isGroup(len(nodes), s.Nodes()) {
		slices.Sort(all)
		return nil, slices.Compact(all) // so many nodes have another role, not a fault
	}
	for _, node := range nodes {
		core, apart := c.split(members[node])
		findings = append(findings, c.finding(OneNode, direction, core))
		odd = slices.DeleteFunc(odd, func(i int) bool { return s.Ranks[i].Node == node && !slices.Contains(apart, i) })
	}
	return findings, odd
}

// isGroup reports whether so many out of all are a role of their own rather than single cases.
func isGroup(count, all int) bool { return count >= MinRanks && (8*count >= all || count > maxSingles) }

// split separates members into those that are alike and those that stand apart even from them.
func (c *comparison) split(members []int) (alike, apart []int) {
	if len(members) < MinRanks {
		return members, nil
	}
	fences := c.norm(members)
	for _, i := range members {
		if c.within(fences, i) {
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

// kills returns the findings for the ranks that the kernel killed, however few ranks there are.
func (s *Step) kills() []Finding {
	var findings []Finding
	var rest []int
	for _, node := range slices.Sorted(maps.Keys(s.nodes)) {
		killed := slices.DeleteFunc(slices.Clone(s.nodes[node]), func(i int) bool { return !s.Ranks[i].Killed() })
		if s.Nodes() > 1 && len(killed) > 1 && len(killed) == len(s.nodes[node]) {
			findings = append(findings, s.killFinding(OneNode, killed))
		} else {
			rest = append(rest, killed...)
		}
	}
	if len(findings) > maxSingles {
		for _, f := range findings {
			rest = append(rest, f.members...)
		}
		findings = nil
	}
	slices.Sort(rest)
	if len(rest) > maxSingles {
		return append(findings, s.killFinding(Group, rest))
	}
	for _, i := range rest {
		findings = append(findings, s.killFinding(OneRank, []int{i}))
	}
	return findings
}

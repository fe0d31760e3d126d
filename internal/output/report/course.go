package report

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// course is what the history tells of a step's memory.
type course struct {
	last   record.Time // of any sample
	most   int         // samples of any rank
	growth *growth     // on the node that it threatens most
	// rises holds, for each node with an OOM kill, how its ranks' memory changed before the first.
	rises map[string][]rise
}

// growth is memory that rose steadily on a node up to its last sample.
type growth struct {
	node    string
	ranks   []int64
	perMS   float64 // bytes
	holding int64   // by all ranks on the node, at the end
	limit   record.Int
}

// leftMS returns the time until the limit, which is infinite without one.
func (g *growth) leftMS() float64 {
	if g.limit.Or(0) == 0 {
		return math.Inf(1)
	}
	return max(float64(g.limit.Or(0)-g.holding), 0) / g.perMS
}

func readCourse(ctx context.Context, histories outlier.Histories, s *step) (course, error) {
	c := course{rises: map[string][]rise{}}
	nodes, kills := map[string]*growth{}, map[string]record.Time{}
	ends := map[string]record.Time{}
	for _, rank := range s.Ranks {
		kills[rank.Node] = kills[rank.Node].Min(rank.FirstOOMAt)
		ends[rank.Node] = ends[rank.Node].Max(rank.End)
	}
	live := s.Live()
	err := s.EachHistory(ctx, histories, func(i int, samples []record.Sample) {
		rank := s.Ranks[i]
		c.last, c.most = c.last.Max(samples[len(samples)-1].At), max(c.most, len(samples))
		held := resident(samples)
		if kill := kills[rank.Node]; kill.Known() {
			if r, known := riseBefore(kill, rank, held); known {
				c.rises[rank.Node] = append(c.rises[rank.Node], r)
			}
		}
		// A rank that ended well before the others on its node holds nothing at the end.
		early := millis(ends[rank.Node])-millis(rank.End) > (millis(ends[rank.Node])-millis(s.Start))/4
		if len(held) == 0 || rank.State == record.OutOfMemory || (rank.State.Final() && (live || early)) {
			return
		}
		if nodes[rank.Node] == nil {
			nodes[rank.Node] = &growth{node: rank.Node}
		}
		g := nodes[rank.Node]
		g.holding += held[len(held)-1].bytes
		if perMS := steadyRate(held); perMS > 0 {
			g.ranks, g.perMS = append(g.ranks, rank.Number), g.perMS+perMS
		}
	})
	for i := range s.rows {
		if g := nodes[s.rows[i].Node]; g != nil {
			g.limit = s.rows[i].MemLimitBytes
		}
	}
	for _, node := range slices.Sorted(maps.Keys(nodes)) {
		g, worst := nodes[node], c.growth
		if g.perMS > 0 && (worst == nil || g.leftMS() < worst.leftMS() || (g.leftMS() == worst.leftMS() && g.perMS > worst.perMS)) {
			c.growth = g
		}
	}
	return c, err
}

// holding is a rank's memory at a time.
type holding struct{ ms, bytes int64 }

// resident returns the memory in the samples that have any.
func resident(samples []record.Sample) []holding {
	held := make([]holding, 0, len(samples))
	for i := range samples {
		if sample := &samples[i]; sample.RSSBytes.Or(0) > 0 {
			held = append(held, holding{millis(sample.At), sample.RSSBytes.Or(0)})
		}
	}
	return held
}

// steadyRate returns the bytes per ms by which memory rose throughout the last half or quarter of
// the history, or 0. It follows the lowest value in each of four periods, so neither one jump nor
// memory that comes and goes is growth.
func steadyRate(held []holding) float64 {
	const periods, leastSamples = 4, 6
	last := held[len(held)-1]
	for _, part := range []int64{2, 4} {
		from := last.ms - (last.ms-held[0].ms)/part
		recent := held[sort.Search(len(held), func(i int) bool { return held[i].ms >= from }):]
		if len(recent) < leastSamples {
			break
		}
		var lows [periods]holding
		for p := range lows {
			period := recent[p*len(recent)/periods : (p+1)*len(recent)/periods]
			lows[p] = period[0]
			for _, h := range period {
				if h.bytes < lows[p].bytes {
					lows[p] = h
				}
			}
		}
		total, span := lows[periods-1].bytes-lows[0].bytes, lows[periods-1].ms-lows[0].ms
		steady := span > 0 && total >= max(4*units.MiB, last.bytes/100)
		for p := 1; p < periods; p++ {
			steady = steady && 8*(lows[p].bytes-lows[p-1].bytes) >= total
		}
		if steady {
			return float64(total) / float64(span)
		}
	}
	return 0
}

// growthStory says where steady growth leads. After a kill, the story of that says it.
func (j *Job) growthStory(s *step) string {
	g := s.course.growth
	if g == nil || len(s.course.rises[g.node]) > 0 {
		return ""
	}
	live := !s.outcome.State.Final()
	grew, reach := "grew", "would have reached its limit of %s about %s after the end"
	if live {
		grew, reach = "is growing", "will reach its limit of %s in about %s"
	}
	text := fmt.Sprintf("The memory of %s on %s %s steadily, by %s.", ranksText(g.ranks), g.node, grew, rateText(g.perMS))
	left := g.leftMS()
	if left > float64(365*24*3600*1000) {
		return text
	}
	text += fmt.Sprintf(" At that rate the node "+reach, units.Size(g.limit.Or(0)), units.Clock(int64(left/1000+0.5)))
	if limit := s.rows[0].TimeLimitMS.Or(0); limit > 0 && float64(j.elapsedMS(s.outcome).Or(0))+left > float64(limit) {
		text += ", which is past the time limit"
	}
	return text + "."
}

func ranksText(ranks []int64) string {
	if len(ranks) == 1 {
		return fmt.Sprintf("rank %d", ranks[0])
	}
	return "ranks " + outlier.RankList(ranks)
}

func rateText(perMS float64) string {
	switch perSecond := perMS * 1000; {
	case perSecond >= float64(units.MiB):
		return units.Size(int64(perSecond)) + " a second"
	case 60*perSecond >= float64(units.MiB):
		return units.Size(int64(60*perSecond)) + " a minute"
	default:
		return units.Size(int64(3600*perSecond)) + " an hour"
	}
}

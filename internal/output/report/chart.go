package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
)

// The drawing area of a chart, in the units of its view box. page.html has the same numbers.
const (
	plotLeft, plotWidth = 62.0, 400.0
	plotTop, plotHeight = 10.0, 180.0
	labelHeight         = 13.0
)

// maxOutlierLines is how many outliers are drawn. Each has a colour, a dash pattern and a label.
const maxOutlierLines = 5

// chart is one figure over time: a band for all ranks, lines for the outliers, and a heat map.
type chart struct {
	Title                string
	Outer, Inner, Median string // SVG paths: all ranks, the middle 80%, the median
	Times, Values        []tick
	Lines                []outlierLine
	Heat                 heatMap
}

// HasSince reports whether the chart marks where an outlier began to differ.
func (c chart) HasSince() bool {
	return slices.ContainsFunc(c.Lines, func(line outlierLine) bool { return line.Since != nil })
}

// HasKill reports whether the chart marks an OOM kill.
func (c chart) HasKill() bool {
	return slices.ContainsFunc(c.Lines, func(line outlierLine) bool { return line.Killed != nil })
}

type tick struct {
	At    float64
	Label string
}

// outlierLine is the line of one odd rank, or the median of a node or group.
type outlierLine struct {
	Style  int
	Path   string
	Label  tick
	Since  *position
	Killed *position
}

type position struct{ X, Y float64 }

// oddRanks is a set of ranks that one or more findings are about.
type oddRanks struct {
	label    string
	members  []int
	findings []*outlier.Finding
}

// oddRanksToDraw returns the ranks that get a line in the chart of memory or of CPU. The CPU chart
// also shows the findings on all other metrics, and both charts show OOM kills.
func (s *step) oddRanksToDraw(metric string) []oddRanks {
	var all []oddRanks
	for i := range s.Findings {
		f := &s.Findings[i]
		if f.Metric.Key != outlier.OOM && (f.Metric.Key == outlier.MaxRSS) != (metric == outlier.MaxRSS) {
			continue
		}
		at := slices.IndexFunc(all, func(other oddRanks) bool { return slices.Equal(other.members, f.Members()) })
		if at >= 0 {
			all[at].findings = append(all[at].findings, f)
		} else if len(all) < maxOutlierLines {
			all = append(all, oddRanks{lineLabel(f), f.Members(), []*outlier.Finding{f}})
		}
	}
	return all
}

func lineLabel(f *outlier.Finding) string {
	const maxLength = 13
	label := fmt.Sprintf("rank %d", f.Ranks[0])
	if f.Kind == outlier.OneNode {
		label = f.Nodes[0]
	} else if len(f.Ranks) > 1 {
		label = countText(len(f.Ranks), "rank")
	}
	if len(label) > maxLength {
		return "…" + label[len(label)-maxLength+1:] // the names of nodes differ at their ends
	}
	return label
}

// axes places the cells of a grid.
type axes struct {
	*grid
	top float64
}

func round(v float64) float64 { return math.Round(v*10) / 10 }

func (a axes) x(ms float64) float64 { return round(plotLeft + plotWidth*min(ms/a.spanMS(), 1)) }
func (a axes) y(v float32) float64  { return round(plotTop + plotHeight*(1-float64(v)/a.top)) }

func (a axes) positions(line []float32) []position {
	var positions []position
	for period, v := range line {
		if isKnown(v) {
			positions = append(positions, position{a.x((float64(period) + 0.5) * a.periodMS), a.y(v)})
		}
	}
	return positions
}

func path(positions []position) string {
	var d strings.Builder
	for i, s := range positions {
		fmt.Fprintf(&d, "%c%g %g", "ML"[min(i, 1)], s.X, s.Y)
	}
	return d.String()
}

func (a axes) band(low, high []float32) string {
	back := a.positions(low)
	slices.Reverse(back)
	return path(append(a.positions(high), back...))
}

// valueScale is how a chart shows the values of its figure.
type valueScale struct {
	title      string
	unit       float64 // what 1 on the axis stands for
	unitName   string
	leastTop   float64 // the axis reaches at least this value
	negligible float32 // in the heat map, values up to this count as equal
}

func scaleFor(metric string, highest float64) valueScale {
	title := map[string]string{
		outlier.MaxRSS: "Memory", outlier.CPU: "Busy CPUs", outlier.GPUMemory: "GPU memory", outlier.GPUBusy: "Busy GPUs",
	}[metric] + " per rank"
	if metric == outlier.CPU || metric == outlier.GPUBusy {
		return valueScale{title: title, unit: 1, leastTop: 0.1, negligible: 0.02}
	}
	scale := valueScale{title: title, negligible: float32(4 * units.MiB)}
	scale.unit, scale.unitName = float64(units.MiB), " MiB"
	if highest >= float64(2*units.GiB) {
		scale.unit, scale.unitName = float64(units.GiB), " GiB"
	}
	scale.leastTop = scale.unit / 100
	return scale
}

// newChart draws the grid of one of [chartMetrics]. It returns false if no cell is known.
func newChart(s *step, metric string, g *grid) (chart, bool) {
	q := g.quantiles(nil, 0, 0.1, 0.5, 0.9, 1)
	lowest, highest := q[0], q[4]
	median := q[2]
	known := slices.DeleteFunc(slices.Clone(highest), func(v float32) bool { return !isKnown(v) })
	if len(known) == 0 {
		return chart{}, false
	}
	top := float64(slices.Max(known))
	scale := scaleFor(metric, top)
	top = max(top, scale.leastTop)
	stride := niceStride(top / scale.unit / 5)
	count := math.Ceil(top / scale.unit / stride)
	a := axes{g, count * stride * scale.unit}
	c := chart{Title: scale.title}
	for i := 0.0; i <= count; i++ {
		c.Values = append(c.Values, tick{a.y(float32(i * stride * scale.unit)), tickLabel(i*stride, scale.unitName)})
	}
	c.Times = a.times()
	c.Outer = a.band(lowest, highest)
	c.Median = path(a.positions(median))
	if g.ranks() >= 20 {
		c.Inner = a.band(q[1], q[3])
	}
	odd := s.oddRanksToDraw(metric)
	for i, who := range odd {
		if positions := a.positions(g.quantiles(who.members, 0.5)[0]); len(positions) > 0 {
			c.Lines = append(c.Lines, a.outlierLine(i, who, metric, positions))
		}
	}
	spreadLabels(c.Lines, plotTop+plotHeight)
	if g.ranks() > 1 {
		c.Heat = newHeatMap(s, g, median, scale.negligible, odd)
	}
	return c, true
}

func (a axes) outlierLine(style int, who oddRanks, metric string, positions []position) outlierLine {
	t := outlierLine{Style: style, Path: path(positions), Label: tick{positions[len(positions)-1].Y, who.label}}
	for _, f := range who.findings {
		if ms, known := f.SinceMS.Get(); known {
			x := a.x(float64(ms))
			nearest := slices.MinFunc(positions, func(p, q position) int {
				return cmp.Compare(math.Abs(p.X-x), math.Abs(q.X-x))
			})
			switch f.Metric.Key {
			case outlier.OOM:
				t.Killed = &nearest
			case metric:
				t.Since = &nearest
			}
		}
	}
	return t
}

// spreadLabels moves labels apart until none covers another or lies below the bottom.
func spreadLabels(lines []outlierLine, bottom float64) {
	slices.SortStableFunc(lines, func(a, b outlierLine) int { return cmp.Compare(a.Label.At, b.Label.At) })
	above := plotTop - labelHeight
	for i := range lines {
		at := &lines[i].Label.At
		*at = round(min(max(*at, above+labelHeight), bottom-labelHeight*float64(len(lines)-1-i)))
		above = *at
	}
}

// niceStride returns the least of 1, 2 or 5 times a power of ten that is at least rough.
func niceStride(rough float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(rough)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= rough {
			return factor * power
		}
	}
	return 10 * power
}

func tickLabel(value float64, unitName string) string {
	return strconv.FormatFloat(value, 'g', 6, 64) + unitName
}

// timeUnit returns the seconds in the unit that suits an axis of the given length, and its name.
func timeUnit(seconds float64) (unit float64, name string) {
	switch {
	case seconds > 4*86400:
		return 86400, " d"
	case seconds > 3*3600:
		return 3600, " h"
	case seconds > 180:
		return 60, " min"
	default:
		return 1, " s"
	}
}

func (a axes) times() []tick {
	seconds := a.spanMS() / 1000
	unit, name := timeUnit(seconds)
	stride := niceStride(seconds / unit / 6)
	ticks := []tick{{a.x(0), "0"}}
	for i := 1.0; i*stride*unit <= seconds; i++ {
		ticks = append(ticks, tick{a.x(i * stride * unit * 1000), tickLabel(i*stride, name)})
	}
	return ticks
}

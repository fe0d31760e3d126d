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

// maxTraces is how many outliers are drawn. Each has a colour, a dash pattern and a label.
const maxTraces = 5

// chart is one figure over time: a band for all ranks, lines for the outliers, and a heat map.
type chart struct {
	Title              string
	Outer, Inner, Line string // SVG paths: all ranks, the middle 80%, the median
	Times, Values      []tick
	Traces             []trace
	Heat               heatMap
}

// HasSince reports whether the chart marks where an outlier began to differ.
func (c chart) HasSince() bool {
	return slices.ContainsFunc(c.Traces, func(t trace) bool { return t.Since != nil })
}

// HasKill reports whether the chart marks an OOM kill.
func (c chart) HasKill() bool {
	return slices.ContainsFunc(c.Traces, func(t trace) bool { return t.Killed != nil })
}

type tick struct {
	At    float64
	Label string
}

// trace is the line of one outlier, or the median of a node or group.
type trace struct {
	Style  int
	Path   string
	Label  tick
	Since  *spot
	Killed *spot
}

type spot struct{ X, Y float64 }

// subject is the ranks that one or more findings are about.
type subject struct {
	label    string
	members  []int
	findings []*outlier.Finding
}

// subjects returns whom to draw in the chart of memory or of CPU. The latter also shows what came
// of findings on I/O and elapsed time, and both show OOM kills.
func (s *step) subjects(metric outlier.Metric) []subject {
	var all []subject
	for i := range s.findings {
		f := &s.findings[i]
		if f.Metric != outlier.OOM && (f.Metric == outlier.MaxRSS) != (metric == outlier.MaxRSS) {
			continue
		}
		at := slices.IndexFunc(all, func(other subject) bool { return slices.Equal(other.members, f.Members()) })
		if at < 0 && len(all) < maxTraces {
			label := fmt.Sprintf("rank %d", f.Ranks[0])
			if f.Kind == outlier.OneNode {
				label = f.Nodes[0]
			} else if len(f.Ranks) > 1 {
				label = outlier.Count(len(f.Ranks), "rank")
			}
			if len(label) > 13 {
				label = "…" + label[len(label)-12:] // the names of nodes differ at their ends
			}
			at, all = len(all), append(all, subject{label: label, members: f.Members()})
		}
		if at >= 0 {
			all[at].findings = append(all[at].findings, f)
		}
	}
	return all
}

// axes places the cells of a grid.
type axes struct {
	*grid
	top float64
}

func round(v float64) float64 { return math.Round(v*10) / 10 }

func (a axes) x(ms float64) float64 { return round(plotLeft + plotWidth*min(ms/a.spanMS(), 1)) }
func (a axes) y(v float32) float64  { return round(plotTop + plotHeight*(1-float64(v)/a.top)) }

func (a axes) spots(line []float32) []spot {
	var spots []spot
	for period, v := range line {
		if isKnown(v) {
			spots = append(spots, spot{a.x((float64(period) + 0.5) * a.periodMS), a.y(v)})
		}
	}
	return spots
}

func path(spots []spot) string {
	var d strings.Builder
	for i, s := range spots {
		fmt.Fprintf(&d, "%c%g %g", "ML"[min(i, 1)], s.X, s.Y)
	}
	return d.String()
}

func (a axes) band(low, high []float32) string {
	back := a.spots(low)
	slices.Reverse(back)
	return path(append(a.spots(high), back...))
}

func newChart(s *step, metric outlier.Metric, g *grid) (chart, bool) {
	q := g.quantiles(nil, 0, 0.1, 0.5, 0.9, 1)
	known := slices.DeleteFunc(slices.Clone(q[4]), func(v float32) bool { return !isKnown(v) })
	if len(known) == 0 {
		return chart{}, false
	}
	c := chart{Title: "Memory per rank"}
	highest, unit, unitName, crumb := float64(slices.Max(known)), float64(units.MiB), " MiB", float32(4*units.MiB)
	if metric == outlier.CPU {
		c.Title, highest, unit, unitName, crumb = "Busy CPUs per rank", max(highest, 0.1), 1, "", 0.02
	} else if highest >= float64(2*units.GiB) {
		unit, unitName = float64(units.GiB), " GiB"
	}
	highest = max(highest, unit/100)
	stride := niceStride(highest / unit / 5)
	count := math.Ceil(highest / unit / stride)
	a := axes{g, count * stride * unit}
	for i := 0.0; i <= count; i++ {
		c.Values = append(c.Values, tick{a.y(float32(i * stride * unit)), strconv.FormatFloat(i*stride, 'g', 6, 64) + unitName})
	}
	c.Times = a.times()
	c.Outer, c.Line = a.band(q[0], q[4]), path(a.spots(q[2]))
	if g.ranks() >= 20 {
		c.Inner = a.band(q[1], q[3])
	}
	subjects := s.subjects(metric)
	for i, who := range subjects {
		if spots := a.spots(g.quantiles(who.members, 0.5)[0]); len(spots) > 0 {
			c.Traces = append(c.Traces, a.trace(i, who, metric, spots))
		}
	}
	spreadLabels(c.Traces, plotTop+plotHeight)
	if g.ranks() > 1 {
		c.Heat = newHeatMap(s, g, q[2], crumb, subjects)
	}
	return c, true
}

func (a axes) trace(style int, who subject, metric outlier.Metric, spots []spot) trace {
	t := trace{Style: style, Path: path(spots), Label: tick{spots[len(spots)-1].Y, who.label}}
	for _, f := range who.findings {
		if ms, known := f.SinceMS.Get(); known {
			x := a.x(float64(ms))
			nearest := slices.MinFunc(spots, func(p, q spot) int { return cmp.Compare(math.Abs(p.X-x), math.Abs(q.X-x)) })
			switch f.Metric {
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
func spreadLabels(traces []trace, bottom float64) {
	slices.SortStableFunc(traces, func(a, b trace) int { return cmp.Compare(a.Label.At, b.Label.At) })
	above := plotTop - labelHeight
	for i := range traces {
		at := &traces[i].Label.At
		*at = round(min(max(*at, above+labelHeight), bottom-labelHeight*float64(len(traces)-1-i)))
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

func (a axes) times() []tick {
	seconds := a.spanMS() / 1000
	stride, unit, name := niceStride(seconds/6), 1.0, " s"
	switch {
	case seconds > 4*86400:
		stride, unit, name = niceStride(seconds/86400/6), 86400, " d"
	case seconds > 3*3600:
		stride, unit, name = niceStride(seconds/3600/6), 3600, " h"
	case seconds > 180:
		stride, unit, name = niceStride(seconds/60/6), 60, " min"
	}
	ticks := []tick{{a.x(0), "0"}}
	for i := 1.0; i*stride*unit <= seconds; i++ {
		ticks = append(ticks, tick{a.x(i * stride * unit * 1000), strconv.FormatFloat(i*stride, 'g', 6, 64) + name})
	}
	return ticks
}

package report

import (
	"context"
	"math"
	"slices"
	"sort"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/record"
)

// grid is one figure of every rank in equal periods of a step. Unknown is NaN.
type grid struct {
	periods  int
	periodMS float64
	cells    []float32
}

func newGrid(ranks int, spanMS int64) *grid {
	// Fewer periods keep the memory for a very large step within bounds.
	periods := min(120, max(30, 4_000_000/ranks))
	cells := slices.Repeat([]float32{float32(math.NaN())}, ranks*periods)
	return &grid{periods, float64(spanMS) / float64(periods), cells}
}

func (g *grid) ranks() int             { return len(g.cells) / g.periods }
func (g *grid) row(rank int) []float32 { return g.cells[rank*g.periods:][:g.periods] }
func (g *grid) spanMS() float64        { return g.periodMS * float64(g.periods) }

func isKnown(v float32) bool { return !math.IsNaN(float64(v)) }

// quantiles returns, for each of the shares, that quantile of the members in every period. No
// members means all ranks. Once half of the ranks have ended, only the least and the most are given,
// because the median of the ranks that remain would not be typical of the step.
func (g *grid) quantiles(members []int, shares ...float64) [][]float32 {
	lines := make([][]float32, len(shares))
	count := len(members)
	if count == 0 {
		count = g.ranks()
	}
	column, most := make([]float32, 0, count), 0
	for period := range g.periods {
		column = column[:0]
		for rank := range count {
			if len(members) > 0 {
				rank = members[rank]
			}
			if v := g.row(rank)[period]; isKnown(v) {
				column = append(column, v)
			}
		}
		slices.Sort(column)
		most = max(most, len(column))
		for i, share := range shares {
			v := float32(math.NaN())
			if len(column) > 0 && (2*len(column) > most || share == 0 || share == 1) {
				at := share * float64(len(column)-1)
				v = (column[int(math.Floor(at))] + column[int(math.Ceil(at))]) / 2
			}
			lines[i] = append(lines[i], v)
		}
	}
	return lines
}

// chartMetrics has a pair of memory and busy time for the CPUs, and one for the GPUs.
var chartMetrics = [...]string{outlier.MaxRSS, outlier.CPU, outlier.GPUMemory, outlier.GPUBusy}

// readTimeline returns a grid for each of those that the step used, or nil if it has too little history to draw.
func readTimeline(ctx context.Context, histories outlier.Histories, s *step) ([]*grid, error) {
	span := millis(s.diagnosis.History.LastSample) - millis(s.Start)
	if s.diagnosis.History.MostSamples < 3 || span <= 0 {
		return nil, nil
	}
	grids := []*grid{newGrid(len(s.Ranks), span), newGrid(len(s.Ranks), span)}
	if slices.ContainsFunc(s.Ranks, func(rank *outlier.Rank) bool { return rank.GPUList != "" }) {
		grids = append(grids, newGrid(len(s.Ranks), span), newGrid(len(s.Ranks), span))
	}
	return grids, s.EachHistory(ctx, histories, func(i int, samples []record.Sample) {
		for at := 0; at < len(grids); at += 2 {
			if at > 0 {
				samples = onGPUs(samples)
			}
			held, used := rankCurves(s.Start, s.Ranks[i], samples)
			held.highest(grids[at].row(i), grids[at].periodMS)
			used.rate(grids[at+1].row(i), grids[at+1].periodMS)
		}
	})
}

// onGPUs returns samples that have the GPUs' figures in the places of the CPUs'.
func onGPUs(samples []record.Sample) []record.Sample {
	moved := make([]record.Sample, len(samples))
	for i := range samples {
		s := &samples[i]
		moved[i] = record.Sample{
			At: s.At, RSSBytes: s.GPUMemoryBytes, MaxRSSBytes: s.GPUMaxMemoryBytes, CPUUserUS: s.GPUBusyUS, CPUSystemUS: record.Known(0),
		}
	}
	return moved
}

// rankCurves returns a rank's bytes of memory and its CPU time, over the time since its step started.
func rankCurves(stepStart record.Time, rank *outlier.Rank, samples []record.Sample) (held, used curve) {
	used = curve{{float64(millis(rank.Start) - millis(stepStart)), 0}}
	var peak int64
	for at := range samples {
		sample := &samples[at]
		ms := float64(millis(sample.At) - millis(stepStart))
		if us, known := sample.CPUUserUS.Add(sample.CPUSystemUS).Get(); known && ms > used[len(used)-1].ms {
			used = append(used, point{ms, float64(us)})
		}
		memory := sample.RSSBytes
		if !memory.Known() && len(held) > 0 {
			memory = record.Known(int64(held[len(held)-1].value)) // what a task held until it ended
		}
		// A peak that rose since the last poll was a spike between the two.
		if sample.MaxRSSBytes.Or(0) > peak {
			peak = sample.MaxRSSBytes.Or(0)
			memory = memory.Max(sample.MaxRSSBytes)
		}
		if bytes, known := memory.Get(); known && (len(held) == 0 || ms > held[len(held)-1].ms) {
			held = append(held, point{ms, float64(bytes)})
		}
	}
	return held, used
}

type point struct{ ms, value float64 }

// curve is a figure over time, straight between its points.
type curve []point

// at returns the value at a time within the curve, and the index of the first point from then on.
func (c curve) at(ms float64) (float64, int) {
	next := sort.Search(len(c)-1, func(i int) bool { return c[i].ms >= ms })
	if next == 0 {
		return c[0].value, 0
	}
	a, b := c[next-1], c[next]
	return a.value + (b.value-a.value)*(ms-a.ms)/(b.ms-a.ms), next
}

// during returns the part of a period that the curve covers.
func (c curve) during(period int, periodMS float64) (from, to float64) {
	return max(float64(period)*periodMS, c[0].ms), min(float64(period+1)*periodMS, c[len(c)-1].ms)
}

// highest fills row with the highest value in each period.
func (c curve) highest(row []float32, periodMS float64) {
	if len(c) == 0 {
		return
	}
	for period := range row {
		if from, to := c.during(period, periodMS); from <= to {
			first, i := c.at(from)
			last, end := c.at(to)
			top := max(first, last)
			for _, p := range c[i:end] {
				top = max(top, p.value)
			}
			row[period] = float32(top)
		}
	}
}

// rate fills row with the CPUs that a counter of microseconds kept busy in each period.
func (c curve) rate(row []float32, periodMS float64) {
	for period := range row {
		if from, to := c.during(period, periodMS); to-from >= periodMS/4 {
			first, _ := c.at(from)
			last, _ := c.at(to)
			row[period] = float32(max(last-first, 0) / (to - from) / 1000)
		}
	}
}

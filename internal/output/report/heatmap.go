package report

import (
	"bytes"
	"encoding/base64"
	"html/template"
	"image"
	"image/color"
	"image/png"
	"math"
	"slices"
	"strconv"
)

const (
	maxHeatRows = 100
	heatHeight  = 160.0
	// shades is the number of steps from the median to either end of the scale.
	shades = 16
)

// heatMap shows each rank against the median at each time. Where there are more ranks than rows, a
// cell shows the rank that is furthest from the median, so that one among thousands stays visible.
type heatMap struct {
	Image       template.URL
	RanksPerRow int
	Ranks       []tick
	Gaps        []float64 // between rows, where those are few
	Marks       []outlierLine
}

// heatPalette runs from blue at half the median through a faint grey to orange at twice the median.
// Those hues stay apart in every common colour blindness, and opacity suits light and dark pages.
// The last colour is for unknown.
func heatPalette() color.Palette {
	var palette color.Palette
	for shade := -shades; shade <= shades; shade++ {
		end, strength := [3]float64{230, 97, 1}, math.Abs(float64(shade))/shades
		if shade < 0 {
			end = [3]float64{33, 126, 214}
		}
		mix := func(i int) uint8 { return uint8(128 + (end[i]-128)*min(3*strength, 1)) }
		palette = append(palette, color.NRGBA{mix(0), mix(1), mix(2), uint8(40 + 215*strength)})
	}
	return append(palette, color.NRGBA{})
}

// newHeatMap draws a grid. Values up to negligible count as equal.
func newHeatMap(s *step, g *grid, median []float32, negligible float32, odd []oddRanks) heatMap {
	ranks := g.ranks()
	perRow := (ranks + maxHeatRows - 1) / maxHeatRows
	rows := (ranks + perRow - 1) / perRow
	median = slices.Clone(median)
	for period := 1; period < len(median); period++ {
		if !isKnown(median[period]) {
			median[period] = median[period-1] // ranks that outlast the rest are compared with the last median
		}
	}
	palette := heatPalette()
	picture := image.NewPaletted(image.Rect(0, 0, g.periods, rows), palette)
	for row := range rows {
		for period := range g.periods {
			index, furthest := len(palette)-1, -1.0
			for rank := row * perRow; rank < min((row+1)*perRow, ranks); rank++ {
				value := g.row(rank)[period]
				if !isKnown(value) {
					continue
				}
				doublings := math.Log2(float64(max(value, negligible) / max(median[period], negligible)))
				if math.Abs(doublings) > furthest {
					furthest = math.Abs(doublings)
					index = shades + int(math.Round(shades*min(max(doublings, -1), 1)))
				}
			}
			picture.SetColorIndex(period, row, uint8(index))
		}
	}
	var encoded bytes.Buffer
	_ = png.Encode(&encoded, picture) // this fails only for a picture without rows
	address := "data:image/png;base64," + base64.StdEncoding.EncodeToString(encoded.Bytes())
	heat := heatMap{Image: template.URL(address), RanksPerRow: perRow}

	y := func(rank int) float64 { return round(plotTop + heatHeight*(float64(rank/perRow)+0.5)/float64(rows)) }
	for rank := 0; rank < ranks; rank += int(max(niceStride(float64(ranks)/8), 1)) {
		heat.Ranks = append(heat.Ranks, tick{y(rank), strconv.FormatInt(s.Ranks[rank].Number, 10)})
	}
	for row := 1; row < rows && rows <= 32; row++ {
		heat.Gaps = append(heat.Gaps, round(plotTop+heatHeight*float64(row)/float64(rows)))
	}
	for _, who := range odd {
		at := y(who.members[len(who.members)/2])
		mark := outlierLine{Label: tick{at, who.label}, Since: &position{plotLeft + plotWidth, at}}
		heat.Marks = append(heat.Marks, mark)
	}
	spreadLabels(heat.Marks, plotTop+heatHeight)
	return heat
}

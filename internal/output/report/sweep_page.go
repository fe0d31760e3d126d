package report

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/analysis/sweep"
	"github.com/acctd/acctd/record"
)

type sweepPage struct {
	Findings []string
	Charts   []memberChart
	Rows     []sweepRow
}

// memberChart has a column for each member, in the order of their ids.
type memberChart struct {
	Title         string
	Usual, Odd    string // paths
	Median        string
	Values, Names []tick
	JobsPerColumn int
}

const (
	memberLeft, memberWidth = 62.0, 470.0
	memberTop, memberHeight = 10.0, 168.0
	maxMemberColumns        = 150
)

func (r *sweepReport) page(context.Context, outlier.Histories, rankColumns) (articlePage, error) {
	part := articlePage{summary: r.summarise(), Sweep: &sweepPage{Findings: r.findings(), Rows: r.rows()}}
	states := headline{Label: "States", Value: countText(len(r.Members), "job"), Notes: []string{r.statesText()}}
	typical := headline{Label: "The median job", Value: unknownText}
	for i := range r.Spreads {
		s := &r.Spreads[i]
		words := wordsForMeasure(s.Measure)
		if s.Key == sweep.Memory {
			typical.Value = words.format(s.At(0.5))
		} else {
			typical.note("%s: %s", capitalised(words.noun), words.format(s.At(0.5)))
		}
		part.Sweep.Charts = append(part.Sweep.Charts, r.chart(s))
	}
	part.Headlines = []headline{states, typical}
	return part, nil
}

func (r *sweepReport) chart(s *sweep.Spread) memberChart {
	words := wordsForMeasure(s.Measure)
	c := memberChart{Title: capitalised(words.noun), JobsPerColumn: (len(r.Members) + maxMemberColumns - 1) / maxMemberColumns}
	odd := map[*sweep.Member]int{}
	for _, m := range slices.Concat(s.High, s.Low) {
		odd[m] = 1
	}
	highest := int64(1)
	for _, m := range r.Members {
		highest = max(highest, s.Of(m).Or(0))
		if m.State() != record.Completed {
			odd[m] = 1
		}
	}
	y := func(value int64) float64 { return memberTop + memberHeight*(1-float64(value)/float64(highest)) }
	for _, value := range []int64{0, highest / 2, highest} {
		c.Values = append(c.Values, tick{math.Round(y(value)), words.format(value)})
	}
	c.Median = fmt.Sprintf("%.1f", y(s.At(0.5)))

	columns := slices.Collect(slices.Chunk(r.Members, c.JobsPerColumn))
	pitch := memberWidth / float64(len(columns))
	width := min(0.8*pitch, 40)
	labelEvery := (len(columns) + 4) / 5
	for i, some := range columns {
		m := slices.MaxFunc(some, func(a, b *sweep.Member) int {
			return cmp.Or(odd[a]-odd[b], cmp.Compare(s.Of(a).Or(0), s.Of(b).Or(0)))
		})
		middle := memberLeft + pitch*(float64(i)+0.5)
		if i%labelEvery == 0 {
			c.Names = append(c.Names, tick{math.Round(middle), lastCharacters(some[0].Job.Job)})
		}
		value, known := s.Of(m).Get()
		if !known {
			continue
		}
		bar := fmt.Sprintf("M%.1f %.1fh%.1fV%.1fh-%.1fz", middle-width/2, min(y(value), y(0)-1), width, y(0), width)
		if odd[m] > 0 {
			c.Odd += bar
		} else {
			c.Usual += bar
		}
	}
	return c
}

// lastCharacters shortens a job id at its start, where those of a sweep are alike.
func lastCharacters(id string) string {
	const most = 12
	if len(id) <= most {
		return id
	}
	return "…" + id[len(id)-most:]
}

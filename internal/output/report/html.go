package report

import (
	"context"
	"crypto/sha256"
	_ "embed" // for the page's parts
	"encoding/base64"
	"html/template"
	"io"

	"github.com/acctd/acctd/internal/analysis/outlier"
)

var (
	//go:embed page.html
	pageTemplate string
	//go:embed page.css
	pageStyle string
	//go:embed page.js
	pageScript string
)

type page struct {
	Jobs       []articlePage
	Style      template.CSS
	Script     template.JS
	ScriptHash string // the one script that the page's policy lets run
}

// articlePage is the part of the page for one report.
type articlePage struct {
	summary
	Sweep     *sweepPage
	Headlines []headline
	Details   []stepPage
}

type stepPage struct {
	stepSummary
	Charts []chart
	Ranks  []rankRow
	Split  *splitChart
}

// Style returns the style sheet that all of acctd's pages share.
func Style() template.CSS { return template.CSS(pageStyle) }

// HTML writes the reports as one page that needs nothing else.
func HTML(ctx context.Context, w io.Writer, histories outlier.Histories, reports []Report) error {
	var jobs []*Job
	for _, report := range reports {
		if job, is := report.(*Job); is {
			jobs = append(jobs, job)
		}
	}
	columns := rankColumnsOf(jobs)
	script := columns.script()
	hash := sha256.Sum256([]byte(script))
	p := page{
		Style:      Style(),
		Script:     template.JS(script),
		ScriptHash: base64.StdEncoding.EncodeToString(hash[:]),
	}
	for _, report := range reports {
		article, err := report.page(ctx, histories, columns)
		if err != nil {
			return err
		}
		p.Jobs = append(p.Jobs, article)
	}
	layout, err := template.New("page").Parse(pageTemplate)
	if err != nil {
		return err
	}
	return layout.Execute(w, p)
}

func (j *Job) page(ctx context.Context, histories outlier.Histories, columns rankColumns) (articlePage, error) {
	part := articlePage{summary: j.summarise()}
	part.Headlines = append([]headline{part.CPU, part.Memory}, part.Devices...)
	for i, s := range j.shown {
		if s.HoldsRanks { // its launches have the charts
			part.Details = append(part.Details, stepPage{stepSummary: part.Steps[i]})
			continue
		}
		charts, err := s.charts(ctx, histories)
		if err != nil {
			return part, err
		}
		part.Details = append(part.Details, stepPage{part.Steps[i], charts, columns.rows(s), newSplitChart(s.Splits(), s.Findings)})
	}
	return part, nil
}

func (s *step) charts(ctx context.Context, histories outlier.Histories) ([]chart, error) {
	grids, err := readTimeline(ctx, histories, s)
	if err != nil {
		return nil, err
	}
	var charts []chart
	for i, grid := range grids {
		if c, known := newChart(s, chartMetrics[i], grid); known {
			charts = append(charts, c)
		}
	}
	return charts, nil
}

package report

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed" // for the page's parts
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"os"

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

// HTML writes the reports as one page that needs nothing else. It writes nothing if it fails
// to make the page.
func HTML(ctx context.Context, w io.Writer, histories outlier.Histories, reports []Report) error {
	html, err := renderPage(ctx, histories, reports)
	if err != nil {
		return err
	}
	_, err = w.Write(html)
	return err
}

// HTMLFile is [HTML] for a file, which it touches only once the page is whole.
func HTMLFile(ctx context.Context, path string, histories outlier.Histories, reports []Report) error {
	html, err := renderPage(ctx, histories, reports)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, html, 0o666); err != nil {
		return fmt.Errorf("cannot write the page: %w", err)
	}
	return nil
}

func renderPage(ctx context.Context, histories outlier.Histories, reports []Report) ([]byte, error) {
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
		Style:      template.CSS(pageStyle),
		Script:     template.JS(script),
		ScriptHash: base64.StdEncoding.EncodeToString(hash[:]),
	}
	for _, report := range reports {
		article, err := report.page(ctx, histories, columns)
		if err != nil {
			return nil, err
		}
		p.Jobs = append(p.Jobs, article)
	}
	layout, err := template.New("page").Parse(pageTemplate)
	if err != nil {
		return nil, err
	}
	var html bytes.Buffer
	err = layout.Execute(&html, p)
	return html.Bytes(), err
}

func (j *Job) page(ctx context.Context, histories outlier.Histories, columns rankColumns) (articlePage, error) {
	part := articlePage{summary: j.summarise()}
	part.Headlines = []headline{part.CPU, part.Memory}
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
	memory, cpu, err := readTimeline(ctx, histories, s)
	if err != nil || memory == nil {
		return nil, err
	}
	var charts []chart
	if c, known := newChart(s, outlier.MaxRSS, memory); known {
		charts = append(charts, c)
	}
	if c, known := newChart(s, outlier.CPU, cpu); known {
		charts = append(charts, c)
	}
	return charts, nil
}

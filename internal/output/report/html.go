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
	Jobs       []jobPage
	Style      template.CSS
	Script     template.JS
	ScriptHash string // the one script that the page's policy lets run
}

type jobPage struct {
	summary
	Headlines []headline
	Details   []stepPage
}

type stepPage struct {
	stepSummary
	Charts []chart
	Ranks  []rankRow
	Split  *splitChart
}

// HTML writes the jobs' reports as one page that needs nothing else. It writes nothing if it fails
// to make the page.
func HTML(ctx context.Context, w io.Writer, histories outlier.Histories, jobs []*Job) error {
	html, err := renderPage(ctx, histories, jobs)
	if err != nil {
		return err
	}
	_, err = w.Write(html)
	return err
}

// HTMLFile is [HTML] for a file, which it touches only once the page is whole.
func HTMLFile(ctx context.Context, path string, histories outlier.Histories, jobs []*Job) error {
	html, err := renderPage(ctx, histories, jobs)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, html, 0o666); err != nil {
		return fmt.Errorf("cannot write the page: %w", err)
	}
	return nil
}

func renderPage(ctx context.Context, histories outlier.Histories, jobs []*Job) ([]byte, error) {
	columns := rankColumnsOf(jobs)
	script := columns.script()
	hash := sha256.Sum256([]byte(script))
	p := page{
		Style:      template.CSS(pageStyle),
		Script:     template.JS(script),
		ScriptHash: base64.StdEncoding.EncodeToString(hash[:]),
	}
	for _, job := range jobs {
		part := jobPage{summary: job.summarise()}
		part.Headlines = []headline{part.CPU, part.Memory}
		for i, s := range job.shown {
			if s.HoldsRanks { // its launches have the charts
				part.Details = append(part.Details, stepPage{stepSummary: part.Steps[i]})
				continue
			}
			charts, err := s.charts(ctx, histories)
			if err != nil {
				return nil, err
			}
			part.Details = append(part.Details, stepPage{part.Steps[i], charts, columns.rows(s), newSplitChart(s.Splits(), s.Findings)})
		}
		p.Jobs = append(p.Jobs, part)
	}
	layout, err := template.New("page").Parse(pageTemplate)
	if err != nil {
		return nil, err
	}
	var html bytes.Buffer
	err = layout.Execute(&html, p)
	return html.Bytes(), err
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

package report

import (
	"context"
	"crypto/sha256"
	_ "embed" // for the page's parts
	"encoding/base64"
	"encoding/json"
	"html/template"
	"io"
	"strings"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/record"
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
	Figures []figure
	Details []stepPage
}

type stepPage struct {
	stepSummary
	Charts []chart
	Ranks  []rankRow
}

// rankRow is a row of the rank table.
type rankRow struct {
	*outlier.Rank
	odd []string // the metrics on which it has findings, each followed by its direction
}

// MarshalJSON writes the row as an array, which keeps the page for 10,000 ranks small. page.js names
// the elements.
func (r rankRow) MarshalJSON() ([]byte, error) {
	estimated := r.MaxRSSSource == record.Estimate || r.MaxRSSSource == record.Procfs
	row := []any{r.Number, r.Node, r.State}
	for _, metric := range []outlier.Metric{outlier.MaxRSS, outlier.CPU, outlier.Elapsed, outlier.Read, outlier.Write, outlier.OOM} {
		row = append(row, metric.Of(r.Rank))
	}
	return json.Marshal(append(row, strings.Join(r.odd, " "), estimated))
}

// HTML writes the jobs' reports as one page that needs nothing else.
func HTML(ctx context.Context, w io.Writer, histories outlier.Histories, jobs []*Job) error {
	hash := sha256.Sum256([]byte(pageScript))
	p := page{Style: template.CSS(pageStyle), Script: template.JS(pageScript), ScriptHash: base64.StdEncoding.EncodeToString(hash[:])}
	for _, job := range jobs {
		view := jobPage{summary: job.summarise()}
		view.Figures = []figure{view.CPU, view.Memory}
		for i, s := range job.shown {
			charts, err := s.charts(ctx, histories)
			if err != nil {
				return err
			}
			view.Details = append(view.Details, stepPage{view.Steps[i], charts, s.rankRows()})
		}
		p.Jobs = append(p.Jobs, view)
	}
	layout, err := template.New("page").Parse(pageTemplate)
	if err != nil {
		return err
	}
	return layout.Execute(w, p)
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

func (s *step) rankRows() []rankRow {
	rows := make([]rankRow, len(s.Ranks))
	for i, rank := range s.Ranks {
		rows[i].Rank = rank
	}
	for _, f := range s.findings {
		for _, i := range f.Members() {
			rows[i].odd = append(rows[i].odd, f.Metric.String()+":"+string(f.Direction))
		}
	}
	return rows
}

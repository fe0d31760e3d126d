package report

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/acctd/acctd/internal/analysis/outlier"
)

// rankColumns is the metrics in the page's tables of ranks.
type rankColumns []outlier.Metric

// rankColumnsOf leaves out an optional metric that no rank on the page has.
func rankColumnsOf(jobs []*Job) rankColumns {
	metrics := outlier.Metrics()
	var columns rankColumns
	for _, words := range allMetricWords {
		metric := metrics[slices.IndexFunc(metrics, func(m outlier.Metric) bool { return m.Key == words.key })]
		if words.column != "" && (!metric.Optional() || anyRankHas(&metric, jobs)) {
			columns = append(columns, metric)
		}
	}
	return columns
}

func anyRankHas(metric *outlier.Metric, jobs []*Job) bool {
	for _, job := range jobs {
		for _, s := range job.shown {
			if slices.ContainsFunc(s.Ranks, func(rank *outlier.Rank) bool { return metric.Of(rank).Known() }) {
				return true
			}
		}
	}
	return false
}

// columnsPlaceholder is the line of page.js that the metrics' columns replace.
const columnsPlaceholder = "  // ranktable.go puts a column for each metric here.\n"

// script returns page.js with the columns filled in.
func (columns rankColumns) script() string {
	var lines strings.Builder
	for _, metric := range columns {
		title, format := wordsFor(metric).column, formatOf(metric).script
		fmt.Fprintf(&lines, "  {key: %q, title: %q, format: %s},\n", metric.Key, title, format)
	}
	return strings.Replace(pageScript, columnsPlaceholder, lines.String(), 1)
}

// rankRow is a row of a table of ranks.
type rankRow struct {
	rank    *outlier.Rank
	columns rankColumns
	odd     []string // the rank's findings, each as "metric:direction"
}

func (columns rankColumns) rows(s *step) []rankRow {
	rows := make([]rankRow, len(s.Ranks))
	for i, rank := range s.Ranks {
		rows[i] = rankRow{rank: rank, columns: columns}
	}
	for _, f := range s.Findings {
		for _, i := range f.Members() {
			rows[i].odd = append(rows[i].odd, f.Metric.Key+":"+string(f.Direction))
		}
	}
	return rows
}

// MarshalJSON writes the row as an array, which keeps the page for 10,000 ranks small. page.js names
// the elements.
func (r rankRow) MarshalJSON() ([]byte, error) {
	row := []any{r.rank.Number, r.rank.Node, r.rank.State}
	for i := range r.columns {
		row = append(row, r.columns[i].Of(r.rank))
	}
	return json.Marshal(append(row, strings.Join(r.odd, " "), r.rank.IsEstimate()))
}

package report

import (
	"slices"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/analysis/outlier"
)

func TestEachMetricHasItsWords(t *testing.T) {
	for _, metric := range outlier.Metrics() {
		if !slices.ContainsFunc(allMetricWords, func(w metricWords) bool { return w.key == metric.Key }) {
			t.Fatalf("the metric %s needs a row in allMetricWords", metric.Key)
		}
		words := wordsFor(metric)
		hasSentence := words.noun != "" && words.past != "" && words.perfect != ""
		if metric.Compared() && (words.column == "" || !hasSentence) {
			t.Errorf("the row of %s needs noun, column, past and perfect", metric.Key)
		}
	}
	if len(allMetricWords) != len(outlier.Metrics()) {
		t.Error("allMetricWords has a row for something that is no metric")
	}
}

func TestThePageHasAColumnForEachMetricThatAppliesToIt(t *testing.T) {
	script := rankColumnsOf(nil).script()
	for _, metric := range outlier.Metrics() {
		// There are no ranks, so none has an optional metric.
		if strings.Contains(script, `{key: "`+metric.Key+`"`) == (metric.Optional() || wordsFor(metric).column == "") {
			t.Errorf("%s, optional %t, in the script:\n%s", metric.Key, metric.Optional(), script)
		}
	}
}

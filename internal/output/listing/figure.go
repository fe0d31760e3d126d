package listing

import (
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// Unknown is what a table shows for a figure that is unknown.
const Unknown = "-"

const estimateMark = "~"

// Figure returns a figure as format writes it, or else the text that stands for unknown.
func Figure(figure record.Int, format func(int64) string, unknown string) string {
	if n, known := figure.Get(); known {
		return format(n)
	}
	return unknown
}

// Peak returns a peak as a size, with "~" in front if it is an estimate.
func Peak(peak record.Peak) string {
	text := Figure(peak.MaxRSSBytes, units.Size, Unknown)
	if peak.IsEstimate() {
		return estimateMark + text
	}
	return text
}

// SpanOfMS writes milliseconds as [units.Span] writes microseconds.
func SpanOfMS(ms int64) string { return units.Span(ms * 1000) }

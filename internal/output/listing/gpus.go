package listing

import (
	"cmp"
	"io"
	"iter"
	"strings"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// GPUs writes which rank used which device.
func GPUs(w io.Writer, format Format, rows iter.Seq2[selection.RankOnGPU, error]) error {
	columns := []Column{
		{"JOB", false}, {"LAUNCH", false}, {"RANK", true}, {"NODE", false}, {"GPU", false}, {"BUSY", true}, {"MAX MEMORY", true}, {"FLAGS", false},
	}
	return Rows(w, format, rows, Shape[selection.RankOnGPU]{Columns: columns, Cells: func(r *selection.RankOnGPU) []string {
		return []string{
			Text(r.Job), Text(r.Launch), cmp.Or(r.Rank.String(), Unknown), Text(r.Node), Text(r.GPU),
			Figure(r.BusyUS, units.Span, Unknown), gpuPeak(r.MaxMemoryBytes, r.Flags), Text(strings.Join(flagNames(r.Flags), ",")),
		}
	}})
}

func gpuPeak(bytes record.Int, flags record.Flags) string {
	if bytes.Known() && flags.Has(record.GPUSampled) {
		return "~" + units.Size(bytes.Or(0))
	}
	return Figure(bytes, units.Size, Unknown)
}

package overview

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/analysis/nodes"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/output/listing"
)

// Nodes writes one row for each node.
func Nodes(w io.Writer, format listing.Format, all []nodes.Node, now time.Time) error {
	columns := []listing.Column{
		{Title: "NODE"}, {Title: "STATE"}, {Title: "LAST CONTACT", Right: true}, {Title: "VERSION"}, {Title: "PEAKS"},
		{Title: "TASKS", Right: true}, {Title: "BACKLOG", Right: true}, {Title: "LOSSES", Right: true}, {Title: "NOTES"},
	}
	return listing.Rows(w, format, listing.Of(all), listing.Shape[nodes.Node]{Columns: columns, Cells: func(n *nodes.Node) []string {
		cells := []string{
			n.Node, string(n.State), units.Clock(int64(max(now.Sub(n.LastContact.Time()), 0).Seconds())) + " ago", n.Version, string(n.Peak),
			n.Tasks.String(), n.Backlog.String(), n.Losses.String(),
		}
		for i := range cells {
			cells[i] = cmp.Or(listing.Text(cells[i]), listing.Unknown)
		}
		return append(cells, listing.Text(notes(n)))
	}})
}

func notes(n *nodes.Node) string {
	var all []string
	if n.Problem != "" {
		all = append(all, n.Problem)
	}
	if n.State == nodes.Unwell && n.LastLoss.Known() {
		all = append(all, "last loss "+n.LastLoss.Time().Format("2006-01-02 15:04 UTC"))
	}
	if n.Slow {
		all = append(all, fmt.Sprintf("slow in %s of its last %s jobs on several nodes", n.SlowJobs, n.ComparedJobs))
	}
	return strings.Join(all, "; ")
}

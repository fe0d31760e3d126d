package report

import (
	"context"
	"fmt"
	"slices"

	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/analysis/nodes"
	"github.com/acctd/acctd/internal/base/hostlist"
	"github.com/acctd/acctd/internal/output/listing"
)

// wholeness is what the records of a report lack.
type wholeness struct{ missing nodes.Missing }

// Heartbeats returns what the nodes have last said of themselves.
type Heartbeats func(context.Context, nodes.Request) ([]nodes.Node, error)

// CheckWhole finds the records that the reports lack, and reports whether all their jobs have ended and lack none.
// Heartbeats may be nil. Without them, a node that has no record is never known to have had nothing to run.
func CheckWhole(ctx context.Context, reports []Report, heartbeats Heartbeats) (settled bool) {
	const maxNamed = 500
	var request nodes.Request
	for _, report := range reports {
		for _, job := range report.views() {
			// A job of one node that has ended is whole, and most are such.
			if len(request.Names) <= maxNamed && (!job.Last.State.Final() || job.Last.JobNodes.Or(0) > 1) {
				request.Names = append(request.Names, nodes.Of(&job.Last)...)
			}
		}
	}
	byName := map[string]*nodes.Node{}
	if heartbeats != nil && len(request.Names) > 0 {
		if len(request.Names) > maxNamed {
			request.Names = nil
		}
		all, _ := heartbeats(ctx, request) // the records themselves then decide
		for i := range all {
			if other := byName[all[i].Node]; other == nil || all[i].LastContact.Max(other.LastContact) == all[i].LastContact {
				byName[all[i].Node] = &all[i]
			}
		}
	}
	settled = true
	for _, report := range reports {
		var all nodes.Missing
		for _, job := range report.views() {
			missing := nodes.FindMissing(&job.Last, byName)
			all = nodes.Missing{Nodes: append(all.Nodes, missing.Nodes...), Sure: all.Sure || missing.Sure, Quiet: append(all.Quiet, missing.Quiet...)}
			settled = settled && job.Last.State.Final() && !missing.Any()
		}
		slices.Sort(all.Nodes)
		slices.Sort(all.Quiet)
		all.Nodes, all.Quiet = slices.Compact(all.Nodes), slices.Compact(all.Quiet)
		report.setMissing(all)
	}
	return settled
}

func (w *wholeness) setMissing(missing nodes.Missing) { w.missing = missing }

func (j *Job) views() []*jobview.Job { return []*jobview.Job{j.view} }

func (r *sweepReport) views() []*jobview.Job {
	jobs := make([]*jobview.Job, len(r.Members))
	for i, m := range r.Members {
		jobs[i] = m.Job
	}
	return jobs
}

func hostsText(names []string) string {
	return listing.Cut(listing.Text(hostlist.Fold(slices.Clone(names))), 200)
}

// notes is empty for a report that is whole.
func (w *wholeness) notes() []string {
	m := &w.missing
	switch {
	case !m.Any():
		return nil
	case len(m.Nodes) == 0:
		return []string{"This report is not whole: the records of some nodes are missing, among them the job's first."}
	case len(m.Quiet) > 0:
		return []string{fmt.Sprintf("This report is not whole: records of %s are missing. The daemon is stopped or silent on %s.",
			hostsText(m.Nodes), hostsText(m.Quiet))}
	case m.Sure:
		return []string{fmt.Sprintf("This report is not whole: records of %s are missing. --wait 30s waits for them.", hostsText(m.Nodes))}
	}
	return []string{fmt.Sprintf("This report is not whole, unless nothing ran on %s, of which it has no records.", hostsText(m.Nodes))}
}

// addTo puts the same into a line of JSON.
func (w *wholeness) addTo(line *reportLine) {
	line.Whole, line.MissingNodes = !w.missing.Any(), append([]string{}, w.missing.Nodes...)
	line.Advice.Caveats = append(line.Advice.Caveats, w.notes()...)
}

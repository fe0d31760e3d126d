package nodes

import (
	"slices"
	"time"

	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/base/hostlist"
	"github.com/acctd/acctd/record"
)

// Missing is what a job's records lack.
type Missing struct {
	Nodes []string
	// Sure says that some record is known to be missing. Otherwise those nodes may have had nothing to run.
	Sure bool
	// Quiet has those of the nodes whose daemons are stopped or silent.
	Quiet []string
}

// Any reports whether something is or may be missing.
func (m Missing) Any() bool { return m.Sure || len(m.Nodes) > 0 }

// Of returns the nodes that an attempt had, as far as they are known.
func Of(attempt *jobview.Attempt) []string {
	names, _ := hostlist.Expand(attempt.JobNodeList)
	for i := range attempt.Nodes {
		names = append(names, attempt.Nodes[i].Node)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// FindMissing goes by the job's own records, and by the heartbeats of those nodes that have one.
func FindMissing(attempt *jobview.Attempt, heartbeats map[string]*Node) (m Missing) {
	if attempt.Origin == record.OriginImport {
		return m
	}
	end := attempt.EndInSlurm.Max(attempt.End)
	short := attempt.ShortSteps()
	m.Sure = len(short) > 0 && end.Known()
	recorded, running := map[string]bool{}, map[string]bool{}
	for i := range attempt.Rows {
		row := &attempt.Rows[i]
		recorded[row.Node], running[row.Node] = true, running[row.Node] || !row.State.Final()
	}
	for _, name := range Of(attempt) {
		node := heartbeats[name]
		const clockSlack = 2 * time.Second
		if node != nil && end.Known() && node.CaughtUp.Time().After(end.Time().Add(clockSlack)) && !running[name] {
			continue
		}
		quiet := node != nil && !node.InContact()
		lacksStep := slices.ContainsFunc(short, func(step *jobview.Step) bool { return step.RowOn(name) == nil })
		switch {
		case running[name] && (end.Known() || quiet):
			m.Sure = true
		case end.Known() && (!recorded[name] || lacksStep):
		case quiet && attempt.Origin == record.OriginSlurm && node.LastContact.Min(end) == node.LastContact:
		default:
			continue
		}
		m.Nodes = append(m.Nodes, name)
		if quiet {
			m.Quiet = append(m.Quiet, name)
		}
	}
	// Only the job's first node tells which nodes it had, and a step that lacks one may have lacked that.
	m.Sure = m.Sure && (len(m.Nodes) > 0 || attempt.JobNodeList == "")
	return m
}

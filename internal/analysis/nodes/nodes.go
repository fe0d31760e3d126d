// Package nodes judges the nodes of a cluster, by their heartbeats and by the pace of their tasks.
package nodes

import (
	"iter"
	"time"

	"github.com/acctd/acctd/internal/analysis/usage"
	"github.com/acctd/acctd/record"
)

// State is how a node stands.
type State string

// The states.
const (
	Well    State = "ok"
	Unwell  State = "unwell"  // it has a problem, or has lately lost something
	Stopped State = "stopped" // its daemon said that it was stopping
	Silent  State = "silent"  // a heartbeat is overdue
)

// Node is what a daemon last said of itself. Its JSON keys are a stable interface, and none holds any user's text.
type Node struct {
	Cluster     string        `json:"cluster"`
	Node        string        `json:"node"`
	State       State         `json:"state"`
	LastContact record.Time   `json:"last_contact"`
	HeartbeatMS int64         `json:"heartbeat_ms"`
	Version     string        `json:"version"`
	Peak        record.Source `json:"peak"`
	Tasks       record.Int    `json:"tasks"`
	Backlog     record.Int    `json:"backlog"`   // of records for the database
	CaughtUp    record.Time   `json:"caught_up"` // all that had ended by then is in the database
	Losses      record.Int    `json:"losses"`
	LastLoss    record.Time   `json:"last_loss"`
	Problem     string        `json:"problem"`

	// These count recent jobs on several nodes. Only operators get them.
	ComparedJobs record.Int `json:"compared_jobs"`
	SlowJobs     record.Int `json:"slow_jobs"`
	Slow         bool       `json:"slow"`
}

// lossMemory is how long a loss leaves a node unwell.
const lossMemory = 24 * time.Hour

// Judge sets the state. Now must be by the clock of the last contact.
func (n *Node) Judge(stopped bool, now time.Time) {
	switch {
	case stopped:
		n.State = Stopped
	case now.Sub(n.LastContact.Time()).Milliseconds() > n.HeartbeatMS*7/4:
		n.State = Silent
	case n.Problem != "", n.LastLoss.Known() && now.Sub(n.LastLoss.Time()) < lossMemory:
		n.State = Unwell
	default:
		n.State = Well
	}
}

// InContact reports whether the node's new records can be expected to arrive at once.
func (n *Node) InContact() bool {
	return n.State != Stopped && n.State != Silent
}

// Request selects nodes.
type Request struct {
	Names     []string `json:"names,omitempty"`      // all if there are none
	WithPaces bool     `json:"with_paces,omitempty"` // which reads the jobs of the last PaceSpan
}

// PaceSpan is how far back the jobs go by which a node is found slow.
const PaceSpan = 7 * 24 * time.Hour

// AddPaces finds the nodes that were slow in at least three jobs, and in at least half of those that compared them.
// One program's rank 0 may always have more to do, so on its node it takes two programs.
func AddPaces(all []Node, jobs iter.Seq2[usage.Job, error]) error {
	type key struct{ cluster, node string }
	type tally struct {
		compared, slow int64
		firstName      *string // of a job in which it was slow with rank 0
		convincing     bool
	}
	tallies := map[key]tally{}
	for job, err := range jobs {
		if err != nil {
			return err
		}
		for _, node := range job.Nodes {
			if node.Pace == "" {
				continue
			}
			t := tallies[key{job.Cluster, node.Name}]
			t.compared++
			if node.Pace != usage.Even {
				t.slow++
				t.convincing = t.convincing || node.Pace == usage.Slow || t.firstName != nil && *t.firstName != job.Name
				t.firstName = new(job.Name)
			}
			tallies[key{job.Cluster, node.Name}] = t
		}
	}
	for i := range all {
		n := &all[i]
		t := tallies[key{n.Cluster, n.Node}]
		n.ComparedJobs, n.SlowJobs = record.Known(t.compared), record.Known(t.slow)
		n.Slow = t.convincing && t.slow >= 3 && 2*t.slow >= t.compared
	}
	return nil
}

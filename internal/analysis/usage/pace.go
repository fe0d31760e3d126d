package usage

import (
	"slices"

	"github.com/acctd/acctd/internal/analysis/jobview"
)

// Pace says how a node's tasks did beside those of the job's other nodes. It is empty if they were not compared.
type Pace string

// The paces.
const (
	Even Pace = "even"
	Slow Pace = "slow"
	// SlowFirst is Slow on the node of rank 0, which often has duties of its own.
	SlowFirst Pace = "slow_first"
)

const (
	slowRatio        = 1.2
	leastPaceSeconds = 1 // of difference for each task
)

// setPaces compares the nodes in the step that used the most CPU time. A task's time is what it worked or waited
// for a CPU, and so leaves out its spinning. The nodes are in order of name.
func setPaces(attempt *jobview.Attempt, nodes []Node) {
	var rows jobview.Rows
	for _, step := range attempt.Steps {
		if len(step.Rows) > 1 && step.Outcome.State.Final() && step.Rows.CPUUS().Or(0) > rows.CPUUS().Or(0) {
			rows = step.Rows
		}
	}
	seconds := make([]float64, len(rows))
	for i := range rows {
		row := &rows[i]
		busyUS := row.CPUUS().Or(0) - row.MPIUS.Or(0) - row.OpenMPUS.Or(0) + row.RunDelayUS.Or(0)
		seconds[i] = float64(busyUS) / 1e6 / float64(max(row.Tasks, 1))
	}
	sorted := slices.Sorted(slices.Values(seconds))
	at := 0
	for i := range rows {
		median := sorted[(len(sorted)-1)/2]
		for nodes[at].Name != rows[i].Node {
			at++
		}
		switch {
		case median < leastPaceSeconds:
		case seconds[i] < max(slowRatio*median, median+leastPaceSeconds):
			nodes[at].Pace = Even
		case i == 0:
			nodes[at].Pace = SlowFirst
		default:
			nodes[at].Pace = Slow
		}
	}
}

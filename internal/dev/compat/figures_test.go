package compat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/node/metrics"
	"github.com/acctd/acctd/record"
)

func TestListingOfFigures(t *testing.T) {
	var lines []string
	for _, f := range record.Figures() {
		lines = append(lines,
			fmt.Sprintf("%s is a %s of %s since version %d", f.Key, f.Kind, f.Unit, f.Since),
			fmt.Sprintf("%s has the metric %s", f.Key, metrics.Name(&f)))
		if f.Slot != 0 { // a later release may give it one
			lines = append(lines, fmt.Sprintf("%s has slot %d", f.Key, f.Slot))
		}
	}
	Listing(t, "figures.txt", lines)
}

const figuresIntroduction = `# Figures

<!-- Generated from record/figures.go by scripts/update-listings. -->

These are the numbers that acctd measures. A figure has the same key in JSON, CSV, SQL and InfluxDB. One that cannot
be known is null, never 0. [Listings](listings.md#keys) has the other keys of a record, and
[measuring](../internals/measuring.md) says how each figure is obtained.

- **Kind.** A *counter* runs up from the task's start, and a step has the sum of its tasks. A *peak* is the most at one
  instant; for a step or job that is all its tasks on the node at one instant. A *gauge* is the amount at one poll.
  If one task's counter is unknown, so is its step's. An *optional* figure is one that a task may lack: its step
  then has the sum of the tasks that have it.
- **In.** *Records* are the rows of ` + "`tasks`, `steps` and `jobs`" + `. *Samples* make up the histories, the SQL view
  ` + "`samples`" + ` and the points in InfluxDB.
- **Prometheus.** The metric's name is ` + "`acctd_step_` or `acctd_task_`" + `, followed by this. Its times are in seconds.

| Key | Meaning | Unit | Kind | In | Prometheus |
|---|---|---|---|---|---|
`

func TestListingOfFiguresInTheManual(t *testing.T) {
	page := figuresIntroduction
	for _, f := range record.Figures() {
		kind := string(f.Kind)
		if f.Scope == record.ScopeNode {
			kind += " of the whole node"
		}
		if f.Optional {
			kind += ", optional"
		}
		var places []string
		if f.InUsage(new(record.Usage)) != nil {
			places = append(places, "records")
		}
		if f.Slot > 0 {
			places = append(places, "samples")
		}
		page += fmt.Sprintf("| `%s` | %s | %s | %s | %s | `%s` |\n",
			f.Key, f.Help, f.Unit, kind, strings.Join(places, ", "), metrics.Name(&f))
	}
	Page(t, "docs/reference/figures.md", page)
}

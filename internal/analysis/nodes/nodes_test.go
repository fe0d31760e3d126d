package nodes

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/analysis/usage"
	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/record"
)

// In each job all ranks have the same CPU time, and those of the slow node spend less of it waiting in MPI.
func TestSlowNode(t *testing.T) {
	for _, c := range []struct {
		slowIn []string // the node, for each job
		names  int
		want   []string
	}{
		{[]string{"n3", "n3", "", "n3"}, 1, []string{"n3"}},
		{[]string{"n3", "n3"}, 1, nil},
		{[]string{"n3", "n2", "n3", "n4", "n3", "n2", ""}, 1, nil},
		{[]string{"n1", "n1", "n1"}, 1, nil},
		{[]string{"n1", "n1", "n1"}, 2, []string{"n1"}},
	} {
		all := []Node{{Cluster: "test", Node: "n1"}, {Cluster: "test", Node: "n2"}, {Cluster: "test", Node: "n3"}, {Cluster: "test", Node: "n4"}}
		steps := func(yield func(record.Step, error) bool) {
			for job, slow := range c.slowIn {
				for _, node := range all {
					row := analysistest.SlurmStep("0", node.Node, 0, 100)
					row.Job, row.JobName = strconv.Itoa(job), strconv.Itoa(job%c.names)
					row.CPUUserUS, row.MPIUS = record.Known(100e6), record.Known(30e6)
					if node.Node == slow {
						row.MPIUS = record.Known(1e6)
					}
					yield(row, nil)
				}
			}
		}
		err := AddPaces(all, usage.Of(steps, analysistest.Second(200)))
		var got []string
		for _, node := range all {
			if node.Slow {
				got = append(got, node.Node)
			}
		}
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("slow in %q under %d names: got %q, %v, want %q", c.slowIn, c.names, got, err, c.want)
		}
	}
}

func TestJudge(t *testing.T) {
	at := analysistest.Second
	for _, c := range []struct {
		node Node
		want State
	}{
		{Node{LastContact: at(-400)}, Well},
		{Node{LastContact: at(-599)}, Silent},
		{Node{LastContact: at(0), Problem: "sink acct fails"}, Unwell},
		{Node{LastContact: at(0), LastLoss: at(-3600)}, Unwell},
		{Node{LastContact: at(0), LastLoss: at(-90_000)}, Well},
	} {
		c.node.HeartbeatMS = (5 * time.Minute).Milliseconds()
		if c.node.Judge(false, at(0).Time()); c.node.State != c.want {
			t.Errorf("%+v, want %s", c.node, c.want)
		}
	}
}

func TestNodeThatRanNothingIsMissingUntilItHasCaughtUp(t *testing.T) {
	row := analysistest.SlurmStep("batch", "n1", 0, 100)
	row.JobNodes, row.JobNodeList = record.Known(2), "n[1-2]"
	job := jobview.Of(jobview.Rows{row}, analysistest.Second(500))
	for caughtUp, want := range map[float64][]string{50: {"n2"}, 200: nil} {
		heartbeats := map[string]*Node{"n2": {State: Well, CaughtUp: analysistest.Second(caughtUp)}}
		if got := FindMissing(&job.Last, heartbeats); !slices.Equal(got.Nodes, want) || got.Sure {
			t.Errorf("caught up at second %v: %+v, want %q", caughtUp, got, want)
		}
	}
}

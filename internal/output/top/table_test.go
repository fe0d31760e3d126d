package top

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/record"
)

var start = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

// running returns a step in which rank N holds N+1 MiB, and every rank has used the given CPU time.
func running(ranks int, after, cpu time.Duration) []Step {
	var live Step
	step := &live.Step
	step.ID = "s"
	step.Job, step.Step = "42", "0"
	step.Request = record.Request{User: "ann", Name: "a\x1b[2Jb"}
	step.Start = record.At(start)
	for rank := range int64(ranks) {
		task := record.Task{ID: fmt.Sprint(rank), Rank: record.Known(rank), Outcome: step.Outcome}
		task.CPUUserUS, task.CPUSystemUS = record.Known(cpu.Microseconds()), record.Known(0)
		task.MaxRSSBytes, task.MaxRSSSource = record.Known(9<<20), record.Estimate
		now := record.Sample{
			At: record.At(start.Add(after)), RSSBytes: record.Known((rank + 1) << 20),
			CPUUserUS: task.CPUUserUS, CPUSystemUS: task.CPUSystemUS,
		}
		live.Tasks = append(live.Tasks, Task{Task: task, Now: now})
	}
	return []Step{live}
}

func TestTable(t *testing.T) {
	table := Table{Order: ByMemory}
	got := strings.Join(table.Lines(running(5, 10*time.Second, 5*time.Second), start.Add(10*time.Second), 5), "\n")
	const want = `JOB  STEP  RANK  USER  NAME        ELAPSED  CPU%  CPU TIME      RSS   MAX RSS  READ  WRITTEN  OOM
42   0     all   ann   a\x1b[2Jb  00:00:10     -         -        -         -     -        -    -
42   0     4     ann   a\x1b[2Jb  00:00:10    50     5.00s  5.0 MiB  ~9.0 MiB     -        -    -
42   0     3     ann   a\x1b[2Jb  00:00:10    50     5.00s  4.0 MiB  ~9.0 MiB     -        -    -
           +3`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestCPUShareIsThatOfTheLastInterval(t *testing.T) {
	var table Table
	for _, c := range []struct {
		after, cpu time.Duration
		want       string
	}{
		{10 * time.Second, time.Second, "10"},
		{11 * time.Second, 3 * time.Second, "200"},
		{11 * time.Second, 3 * time.Second, "200"}, // no new sample yet
		{12 * time.Second, 3 * time.Second, "0"},
	} {
		if got := strings.Fields(table.Lines(running(1, c.after, c.cpu), start, 0)[2])[6]; got != c.want {
			t.Errorf("after %v: %s%%, want %s%%", c.after, got, c.want)
		}
	}
}

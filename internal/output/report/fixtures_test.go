package report

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

const mib = float64(units.MiB)

// testStep describes a step of job 42. The default is 8 ranks on one node that hold 100 MiB and
// one CPU each for the first 600 s.
type testStep struct {
	step           string
	attempt        int
	origin         record.Origin
	request        record.Request
	ranks, perNode int
	start, polls   float64
	memory, cpus   func(rank int, s float64) float64 // MiB and busy CPUs, s seconds into the step
	task           func(*record.Task)                // last changes to each record
	row            func(*record.Step)
}

func (c testStep) withDefaults() testStep {
	or := func(n *int, fallback int) {
		if *n == 0 {
			*n = fallback
		}
	}
	or(&c.attempt, 1)
	or(&c.ranks, 8)
	or(&c.perNode, c.ranks)
	if c.step == "" {
		c.step = "0"
	}
	if c.origin == "" {
		c.origin = record.OriginRun
	}
	if c.polls == 0 {
		c.polls = 60
	}
	if c.memory == nil {
		c.memory = func(int, float64) float64 { return 100 }
	}
	if c.cpus == nil {
		c.cpus = func(int, float64) float64 { return 1 }
	}
	return c
}

func (c testStep) addTo(batch *store.Batch) {
	c = c.withDefaults()
	nodes := map[string][]record.Task{}
	for rank := range c.ranks {
		task := record.Task{Rank: record.Known(int64(rank)), Request: c.request}
		task.JobKey = record.JobKey{
			Cluster: "local", Job: "42", Run: "r", Attempt: c.attempt, UID: 1000, Origin: c.origin,
		}
		task.Step, task.Node = c.step, fmt.Sprint("n", rank/c.perNode+1)
		task.Outcome = record.Outcome{
			State: record.Completed, ExitCode: record.Known(0),
			Start: analysistest.Second(c.start), End: analysistest.Second(c.start + 600),
		}
		task.Usage = record.Usage{CPUUserUS: record.Known(0), CPUSystemUS: record.Known(0), OOMKills: record.Known(0)}
		task.ID = task.TaskID(task.Rank, task.Start)
		nodes[task.Node] = append(nodes[task.Node], task)
	}
	for _, node := range slices.Sorted(maps.Keys(nodes)) {
		tasks := nodes[node]
		var together int64
		for n := 1.0; n <= c.polls; n++ {
			s := 600 * n / c.polls
			poll := record.Poll{StepKey: tasks[0].StepKey}
			var sum int64
			for i := range tasks {
				task, rank := &tasks[i], int(tasks[i].Rank.Or(0))
				held := int64(c.memory(rank, s) * mib)
				sum += held
				task.Peak = analysistest.ExactPeak(max(held, task.MaxRSSBytes.Or(0)))
				task.MaxNeededBytes, task.NeededCPUs = task.MaxRSSBytes, task.NeededCPUs.Max(record.Known(int64(math.Ceil(c.cpus(rank, s)))))
				task.CPUUserUS = task.CPUUserUS.Add(record.Known(int64(c.cpus(rank, s) * 600e6 / c.polls)))
				poll.Tasks = append(poll.Tasks, record.TaskSample{ID: task.ID, Rank: task.Rank, Sample: record.Sample{
					At: analysistest.Second(c.start + s), RSSBytes: record.Known(held), MaxRSSBytes: task.MaxRSSBytes,
					CPUUserUS: task.CPUUserUS, CPUSystemUS: task.CPUSystemUS,
				}})
			}
			together = max(together, sum)
			batch.Polls = append(batch.Polls, poll)
		}
		for i := 0; c.task != nil && i < len(tasks); i++ {
			c.task(&tasks[i])
		}
		row := record.SumTasks(tasks)
		row.Peak = analysistest.ExactPeak(together)
		if c.row != nil {
			c.row(&row)
		}
		batch.Tasks, batch.Steps = append(batch.Tasks, tasks...), append(batch.Steps, row)
	}
}

// stored returns a real store that holds the steps.
func stored(t *testing.T, steps ...testStep) *store.Store {
	t.Helper()
	s, err := store.Open(t.Context(), t.TempDir(), "n1")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	var batch store.Batch
	for _, c := range steps {
		c.addTo(&batch)
	}
	if _, err := s.Commit(t.Context(), batch); err != nil {
		t.Fatal(err)
	}
	return s
}

func jobsIn(t *testing.T, s store.Reader) []Report {
	t.Helper()
	jobs, err := Read(t.Context(), s, &selection.Selection{Query: record.Query{Jobs: []record.Selector{"42"}}}, analysistest.Second(600))
	if err != nil {
		t.Fatal(err)
	}
	return jobs
}

func textOf(t *testing.T, steps ...testStep) string {
	t.Helper()
	var text strings.Builder
	if err := Text(&text, jobsIn(t, stored(t, steps...))); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func withoutFigures() testStep {
	return testStep{
		task: func(task *record.Task) { task.Usage = record.Usage{} },
		row:  func(row *record.Step) { row.Usage = record.Usage{} },
	}
}

func limit(mebibytes int64) record.Request {
	return record.Request{Name: "solve", MemLimitBytes: record.Known(mebibytes * units.MiB)}
}

// leak has rank 3 take 1 MiB more each second, from halfway.
func leak(rank int, s float64) float64 {
	if rank == 3 {
		return 100 + max(s-300, 0)
	}
	return 100
}

func stillRunning(task *record.Task) {
	task.Outcome = record.Outcome{State: record.Running, Start: task.Start}
}

func killRank(victim int64) func(*record.Task) {
	return func(task *record.Task) {
		if task.Rank.Or(-1) == victim {
			task.State = record.OutOfMemory
			task.OOMKills, task.FirstOOMAt = record.Known(1), task.End
		}
	}
}

func flagged(flag record.Flag) func(*record.Task) {
	return func(task *record.Task) { task.Flags = record.Flags{flag} }
}

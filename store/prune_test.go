package store

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/record"
)

func TestPruneKeepsWhatASinkLacks(t *testing.T) {
	s, tasks := newStore(t), job("1", 5)
	fast, slow := newFeed(t, s, "fast", Records), newFeed(t, s, "slow", Records)
	commit(t, s, Batch{Tasks: []record.Task{schematest.Running(tasks[0])}})
	must(t, fast.Advance(t.Context(), 1, nil, []Rejection{{tasks[0].ID, "while it ran"}}))
	commit(t, s, Batch{Tasks: tasks})
	drain(t, fast, 10)
	c, err := slow.Next(t.Context(), 3)
	must(t, err)
	refused := Rejection{tasks[1].ID, "too long"}
	must(t, slow.Advance(t.Context(), c.To, nil, []Rejection{refused}))
	same(t, "status", status(t, slow), FeedStatus{Cursor: 4, Head: 6, Backlog: 2, SetAside: 1, LastRejected: refused})

	for i, r := range []Retention{{Before: time.Now()}, {MaxBytes: 1}} {
		pruned, err := s.Prune(t.Context(), r)
		must(t, err)
		same(t, "pruned", pruned, Pruned{Tasks: int64(2 - 2*i), Undelivered: 3})
		same(t, "tasks", allTasks(t, s), []record.Task{tasks[1], tasks[3], tasks[4]})
	}
}

func TestPruneBySize(t *testing.T) {
	s := newStore(t)
	var tasks []record.Task
	for n := range 1500 {
		tasks = append(tasks, schematest.Task(schematest.Key(fmt.Sprint(n), "n1"), 0, n/10)) // many end together
	}
	commit(t, s, Batch{Tasks: tasks})
	const limit = 500 << 10
	pruned, err := s.Prune(t.Context(), Retention{MaxBytes: limit})
	must(t, err)
	same(t, "the tasks that are left", allTasks(t, s), tasks[pruned.Tasks:])
	same(t, "records that stay for a sink", pruned.Undelivered, 0)
	must(t, s.Close())
	info, err := os.Stat(s.w.path)
	must(t, err)
	if info.Size() > limit || info.Size() < limit*9/10 {
		t.Fatalf("the file has %d bytes under a limit of %d", info.Size(), limit)
	}
}

func TestPruneSweepsHistoriesWithoutATask(t *testing.T) {
	s, tasks := newStore(t), job("1", 3)
	recent := schematest.Poll(tasks[2:], int(time.Since(schematest.At(0).Time()).Seconds())-3600)
	commit(t, s, Batch{Tasks: tasks[:1], Polls: []record.Poll{schematest.Poll(tasks[:2], -1e8), recent}})
	_, err := s.Prune(t.Context(), Retention{})
	must(t, err)
	commit(t, s, Batch{Tasks: tasks})
	var ids []string
	for _, h := range allHistories(t, s) {
		ids = append(ids, h.ID)
	}
	same(t, "histories", ids, []string{tasks[0].ID, tasks[2].ID})
}

func stream(tasks []record.Task, end error) iter.Seq2[record.Task, error] {
	return func(yield func(record.Task, error) bool) {
		for _, task := range tasks {
			if !yield(task, nil) {
				return
			}
		}
		if end != nil {
			yield(record.Task{}, end)
		}
	}
}

func TestImport(t *testing.T) {
	s := newStore(t)
	allSteps := func() []record.Step { return schematest.Collect(t, s.Steps(t.Context(), record.Query{})) }
	load := func(want Imported, tasks ...record.Task) {
		t.Helper()
		got, err := s.Import(t.Context(), stream(tasks, nil))
		must(t, err)
		same(t, "imported", got, want)
	}
	measured := job("1", 2)
	measuredStep := record.SumTasks(measured[:1])
	commit(t, s, Batch{Tasks: measured[:1], Steps: []record.Step{measuredStep}})

	badRow := errors.New("line 9 is bad")
	_, err := s.Import(t.Context(), stream(job("2", 8), badRow))
	same(t, "the error", err, badRow)
	same(t, "tasks after a failure", allTasks(t, s), measured[:1])

	edited := measured[0]
	edited.Name = "edited"
	early, late, elsewhere := job("2", 1)[0], schematest.Task(schematest.Key("2", "n1"), 2, 10), schematest.Task(schematest.Key("2", "n2"), 1, 0)
	load(Imported{Added: 3, Present: 2}, late, edited, elsewhere, measured[1], late)
	first := allSteps()
	load(Imported{Added: 1, Present: 1}, early, elsewhere)
	same(t, "tasks", allTasks(t, s), append(slices.Clone(measured), early, elsewhere, late))
	grown := record.SumTasks([]record.Task{early, late})
	grown.ID = first[1].ID
	same(t, "steps", allSteps(), []record.Step{measuredStep, grown, record.SumTasks([]record.Task{elsewhere})})

	f := newFeed(t, s, "db", Records)
	same(t, "tasks in the feed", len(drain(t, f, 10).Tasks), 5)
	load(Imported{Present: 2}, early, late)
	same(t, "the backlog after a repeat", status(t, f).Backlog, 0)
}

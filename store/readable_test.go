package store

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/record"
)

// threeNodes makes the stores of n1, n2 and n3, and returns the tasks of n1 and n3 and the path of n2's file.
func threeNodes(t *testing.T, dir string, ranksOnSecond int) (healthy []record.Task, second string) {
	for node, ranks := range map[string]int{"n1": 3, "n2": ranksOnSecond, "n3": 3} {
		tasks := schematest.Tasks(schematest.Key("1", node), ranks, 0)
		s := openAt(t, dir, node)
		commit(t, s, Batch{Tasks: tasks})
		must(t, s.Close())
		if node != "n2" {
			healthy = append(healthy, tasks...)
		}
	}
	slices.SortFunc(healthy, func(a, b record.Task) int { return a.Compare(&b) })
	return healthy, filepath.Join(dir, "n2", fileName)
}

func openReadable(t *testing.T, dir string) (_ Reader, leftOut *[]string) {
	leftOut = new([]string)
	r, err := OpenReadable(t.Context(), dir, func(node string, _ error) { *leftOut = append(*leftOut, node) })
	must(t, err)
	t.Cleanup(func() { must(t, r.Close()) })
	return r, leftOut
}

func TestUnreadableStoreHidesNoOther(t *testing.T) {
	execute := func(statement string) func(string) error {
		return func(path string) error {
			db := connect(path, "mode=rw")
			_, err := db.Exec(statement)
			return errors.Join(err, db.Close())
		}
	}
	for name, spoil := range map[string]func(path string) error{
		"emptied":       func(path string) error { return os.Truncate(path, 0) },
		"cut short":     func(path string) error { return os.Truncate(path, 8192) },
		"newer":         execute("PRAGMA user_version=999"),
		"lacks a table": execute("DROP TABLE tasks"),
		"unreachable":   func(path string) error { return errors.Join(os.Remove(path), os.Symlink(path, path)) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			healthy, second := threeNodes(t, dir, 3)
			must(t, spoil(second))
			r, leftOut := openReadable(t, dir)
			same(t, "all tasks", allTasks(t, r), healthy)
			ofJob := record.Query{Jobs: []record.Selector{"1"}}
			same(t, "the job's tasks", schematest.Collect(t, r.Tasks(t.Context(), ofJob)), healthy)
			same(t, "left out", *leftOut, []string{"n2"})
		})
	}
}

func TestStoreThatFailsMidStreamHidesNoOther(t *testing.T) {
	const ranks = 3 * maxPageRows
	dir := t.TempDir()
	healthy, second := threeNodes(t, dir, ranks)
	later := schematest.Tasks(schematest.Key("2", "n3"), 2, 0)
	commit(t, openAt(t, dir, "n3"), Batch{Tasks: later})
	r, leftOut := openReadable(t, dir)
	var others []record.Task
	fromSecond := 0
	for task, err := range r.Tasks(t.Context(), record.Query{}) {
		must(t, err)
		if task.Node != "n2" {
			others = append(others, task)
			continue
		}
		fromSecond++
		if fromSecond == 1 {
			info, err := os.Stat(second)
			must(t, err)
			must(t, os.WriteFile(second, bytes.Repeat([]byte{0xff}, int(info.Size())), 0o600))
		}
	}
	same(t, "the other nodes' tasks", others, append(healthy, later...))
	same(t, "left out", *leftOut, []string{"n2"})
	if fromSecond == 0 || fromSecond == ranks {
		t.Errorf("%d of %d tasks came from the damaged store, want those before the damage", fromSecond, ranks)
	}
}

func TestCancelledReadBlamesNoStore(t *testing.T) {
	dir := t.TempDir()
	threeNodes(t, dir, 3)
	r, leftOut := openReadable(t, dir)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var last error
	for _, err := range r.Tasks(ctx, record.Query{}) {
		last = err
	}
	if !errors.Is(last, context.Canceled) || len(*leftOut) > 0 {
		t.Errorf("the stream ended with %v, and left out %v", last, *leftOut)
	}
}

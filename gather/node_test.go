package gather

import (
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const oneMiB = 1 << 20

// node is a gatherer with a store of its own.
type node struct {
	*Gatherer
	t     *testing.T
	state string
	store *store.Store
}

// newNode polls every 30 s unless told otherwise, so that no test owes its result to a lucky sample.
func newNode(t *testing.T, options Options) *node {
	t.Helper()
	return nodeIn(t, t.TempDir(), options)
}

func nodeIn(t *testing.T, state string, options Options) *node {
	t.Helper()
	n := &node{t: t, state: state}
	var err error
	if n.store, err = store.Open(t.Context(), state, "n1"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { n.store.Close() })
	options.Store, options.Node = n.store, "n1"
	if options.Interval == 0 {
		options.Interval = 30 * time.Second
	}
	if n.Gatherer, err = Open(t.Context(), options); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := n.Close(); err != nil {
			t.Error(err)
		}
	})
	return n
}

func cgroupNode(t *testing.T, options Options) *node {
	t.Helper()
	n := newNode(t, options)
	testenv.Need(t, n.Level().Source != record.Procfs, "a writable memory cgroup")
	return n
}

// run runs a job in a scratch directory, and checks that it leaves nothing behind.
func (n *node) run(job Job) Result {
	n.t.Helper()
	if job.Dir == "" {
		job.Dir = n.t.TempDir()
	}
	result, err := n.Run(n.t.Context(), job)
	if err != nil {
		n.t.Fatal(err)
	}
	n.assertClean(result.Steps[0].Job)
	return result
}

// output runs a job, and returns what it printed.
func (n *node) output(job Job) (Result, string) {
	n.t.Helper()
	file, err := os.OpenFile(filepath.Join(n.t.TempDir(), "out"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		n.t.Fatal(err)
	}
	defer file.Close()
	job.Stdout, job.Stderr = file, file
	result := n.run(job)
	return result, readText(file.Name())
}

func (n *node) assertClean(job string) {
	n.t.Helper()
	if left := n.cgroupsOf(job); len(left) > 0 {
		n.t.Errorf("cgroups are left: %v", left)
	}
	if left := n.journalFiles(); len(left) > 0 {
		n.t.Errorf("journals are left: %v", left)
	}
}

func (n *node) journalFiles() []string {
	found, _ := filepath.Glob(filepath.Join(n.journals.Main, "*"))
	return found
}

// cgroupsOf lists the directories of the jobs whose id starts with the given text.
func (n *node) cgroupsOf(job string) (found []string) {
	for _, base := range n.Level().Under {
		jobs, _ := filepath.Glob(filepath.Join(base, "acctd", "uid_*", "job_"+job+"*"))
		for _, top := range jobs {
			_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && entry.IsDir() {
					found = append(found, path)
				}
				return nil
			})
		}
	}
	return found
}

func (n *node) storedTasks() []record.Task {
	return collectRows(n.t, n.store.Tasks(n.t.Context(), record.Query{}))
}

func (n *node) storedSteps() []record.Step {
	return collectRows(n.t, n.store.Steps(n.t.Context(), record.Query{}))
}

func collectRows[T any](t *testing.T, rows iter.Seq2[T, error]) (all []T) {
	t.Helper()
	for row, err := range rows {
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, row)
	}
	return all
}

func workload(t *testing.T, args string) []string {
	return append([]string{testenv.Workload(t)}, strings.Fields(args)...)
}

func shell(script string) []string { return []string{"/bin/sh", "-c", script} }

func script(t *testing.T, body string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "script")
	if err := os.WriteFile(path, []byte("#!/bin/sh\n"+body+"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	return path
}

func readText(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func awaitFile(t *testing.T, path string) string {
	t.Helper()
	testenv.Await(t, path, func() bool { return strings.HasSuffix(readText(path), "\n") })
	return strings.TrimSpace(readText(path))
}

// scaled returns the smaller number in an emulated guest.
func scaled(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}

func assertPeak(t *testing.T, got record.Peak, want int64) {
	t.Helper()
	if !testenv.NearPeak(got.MaxRSSBytes.Or(-1<<40), want) {
		t.Errorf("the peak is %+v, want %d", got, want)
	}
}

func inBothModes(t *testing.T, test func(t *testing.T, n *node)) {
	for _, mode := range []PeakMode{PeakAuto, PeakEstimate} {
		t.Run(string(mode), func(t *testing.T) { test(t, cgroupNode(t, Options{Peak: mode})) })
	}
}

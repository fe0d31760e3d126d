package compat

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

var newRelease = flag.String("release", "", "write state/ and want/ into this `folder` of testdata/releases")

// TestRecordingARelease works on a scratch copy, unless -release names a folder.
func TestRecordingARelease(t *testing.T) {
	r := release(filepath.Join(releasesDir(t), *newRelease))
	if *newRelease == "" {
		r = release(t.TempDir())
		first := filepath.Join(releasesDir(t), "v1.0.0")
		must(t, os.CopyFS(string(r), os.DirFS(first)))
		must(t, errors.Join(os.RemoveAll(filepath.Join(string(r), "state")), os.RemoveAll(filepath.Join(string(r), "want"))))
	}
	if *newRelease != "" {
		requireEveryKey(t, r)
	}
	state := filepath.Join(string(r), "state")
	must(t, errors.Join(os.Mkdir(state, 0o777), os.Mkdir(filepath.Join(string(r), "want"), 0o777))) // never a second time
	fillStore(t, state, r.config(t))
	r.read(t, func(name string, got []byte) {
		if strings.HasPrefix(name, "left-") { // a later build may make more of what was left
			got = unknownKey.ReplaceAll(got, nil)
		}
		if before, err := os.ReadFile(r.golden(name)); len(got) == 0 || err == nil && !slices.Equal(before, got) {
			t.Errorf("%s is empty, or differs from one reading to the next", name)
		}
		must(t, os.WriteFile(r.golden(name), got, 0o666))
	})
}

var unknownKey = regexp.MustCompile(`,"\w+":null`)

func requireEveryKey(t *testing.T, r release) {
	text, err := os.ReadFile(filepath.Join(string(r), "acctd.toml"))
	must(t, err)
	for _, table := range []any{config.Config{}, config.Sink{}} {
		for key := range byKey(reflect.ValueOf(table)).(map[string]any) {
			if key != "sink" && !strings.Contains(string(text), "\n"+key+" = ") {
				t.Fatalf("acctd.toml does not set %s", key)
			}
		}
	}
}

// fillStore writes a little of all that a store can hold, with each sink part of the way through it.
func fillStore(t *testing.T, state string, c config.Config) {
	s, err := store.Open(t.Context(), state, c.Node)
	must(t, err)
	commit := func(batch store.Batch) {
		_, err := s.Commit(t.Context(), batch)
		must(t, err)
	}
	finish := func(tasks []record.Task, change func(*record.Step)) {
		step := record.SumTasks(tasks)
		change(&step)
		commit(store.Batch{Tasks: tasks, Steps: []record.Step{step}})
	}
	tasksOf := func(job, step string, attempt, count, start int) []record.Task {
		key := schematest.Key(job, c.Node)
		key.Cluster, key.Step, key.Attempt = c.Cluster, step, attempt
		return schematest.Tasks(key, count, start)
	}

	// An array's member with two steps in one job cgroup, whose polls are folded into histories.
	for i, name := range []string{"batch", "0"} {
		tasks := tasksOf("41_3", name, 1, i+1, i)
		for j := range tasks {
			tasks[j].JobRaw = "44"
		}
		for second := 1; second <= 4; second++ {
			commit(store.Batch{Polls: []record.Poll{schematest.Poll(tasks, second)}})
		}
		finish(tasks, func(step *record.Step) {
			peak := record.Known(1100 << 20)
			step.JobPeak = record.JobPeak{JobCgroup: "8846", JobMaxRSSBytes: peak, JobMaxRSSLowBytes: peak, JobMaxRSSHighBytes: peak, JobMaxRSSSource: record.Exact}
		})
	}
	commit(launchInside(tasksOf("40", "0", 1, 1, 50)[0]))
	_, err = s.Prune(t.Context(), store.Retention{})
	must(t, err)

	// A requeue, whose first attempt lost one rank to the OOM killer.
	failed := tasksOf("42", "0", 1, 2, 100)
	failed[0].State, failed[0].ExitCode = record.Failed, record.Known(75)
	failed[0].MaxRSSSource, failed[0].MaxRSSLowBytes, failed[0].MaxRSSHighBytes = record.Estimate, record.Known(0), record.Int{}
	failed[1].State, failed[1].ExitCode, failed[1].Signal = record.OutOfMemory, record.Int{}, record.Known(9)
	failed[1].OOMKills, failed[1].FirstOOMAt = record.Known(2), schematest.At(130)
	failed[1].Flags = failed[1].Flags.With(record.Leftovers, record.Unkillable, record.CgroupLost, record.Recovered,
		record.Swapped, record.IOPartial, record.NotMoved, record.PollMissed)
	finish(failed, func(step *record.Step) { step.State = record.Requeued })
	finish(tasksOf("42", "0", 2, 2, 200), func(*record.Step) {})

	// An imported launcher of which nothing is known but odd text, and a rank with huge figures.
	odd := tasksOf("a.b+1", "x-1", 1, 2, 300)
	odd[0] = record.Task{StepKey: odd[0].StepKey, Outcome: record.Outcome{State: record.Unknown, Start: odd[0].Start}}
	odd[0].Name, odd[0].JobName = "=1+1,\"q\" 'r'|\t\n\x1b[31m\\ <b>", "é 日本語 🙂 \u202e \x00 \xff"
	odd[1].ReadBytes, odd[1].MaxRSSSource = record.Known(1<<63-1), record.Procfs
	for i := range odd {
		odd[i].ID, odd[i].Origin, odd[i].UID = "", record.OriginImport, 1<<32-2
	}
	_, err = s.Import(t.Context(), listing.Of(odd))
	must(t, err)

	// A step that still runs. The sinks get its first poll, and the server refuses one record.
	running := tasksOf("43", "0", 1, 2, 400)
	for i := range running {
		running[i] = schematest.Running(running[i])
	}
	finish(running, func(*record.Step) {})
	commit(store.Batch{Polls: []record.Poll{schematest.Poll(running, 401)}})
	for _, table := range c.Sinks {
		_, err := deliver(t, s, table, func(b sinks.Batch) error {
			if slices.ContainsFunc(b.Tasks, func(task record.Task) bool { return task.ID == failed[0].ID }) {
				return fmt.Errorf("%w: a check of the site's failed", sinks.ErrRejected)
			}
			return nil
		})
		if (err != nil) != (table.Type == config.SQL) {
			t.Fatalf("delivering to %s: %v", table.Name, err)
		}
	}

	// The backlog: one of its tasks ends.
	last := schematest.Poll(running, 402)
	last.JobRaw, last.Tasks[0].Final, last.Tasks[1].ReadBytes = "43", true, record.Int{}
	commit(store.Batch{Tasks: tasksOf("43", "0", 1, 1, 400), Polls: []record.Poll{last}})
	commit(launchInside(tasksOf("45", "0", 1, 1, 500)[0]))
	must(t, errors.Join(s.Close(), os.Remove(filepath.Join(s.Dir(), "create.lock"))))
}

// launchInside returns a task of a Slurm job with GPUs, and the two ranks and the program that were found in it.
func launchInside(task record.Task) store.Batch {
	task.CPUList, task.GPUList = record.CPUListOf([]int{0, 1, 4}), "GPU-5c89852c-d268-c3f3-1b07-005d5ae1dc3f"
	task.Waiting, task.WaitingSince = record.Spinning, task.Start
	step := record.SumTasks([]record.Task{task})
	step.GPUs, step.JobAllocation = record.Known(1), record.JobAllocation{
		QOS: "normal", Submit: schematest.At(0), JobStart: task.Start,
		JobNodes: record.Known(1), JobNodeList: task.Node, JobCPUs: task.CPUs, JobMemBytes: task.MemLimitBytes,
	}
	within := record.Reference(task.ID)
	batch := store.Batch{Tasks: []record.Task{task}, Steps: []record.Step{step}, Programs: []record.Program{{
		ID: within.ProgramID(task.Name), StepKey: task.StepKey, Within: within, TaskRank: task.Rank, Name: task.Name,
		Runs: record.Known(2), MaxRSSBytes: task.MaxRSSBytes, MaxRSSSource: record.Exact, Start: task.Start, End: task.End,
	}}}
	ranks := []record.Task{task, task}
	for i := range ranks {
		ranks[i].ID, ranks[i].Rank = within.RankID(fmt.Sprint(100+i, "@7")), record.Known(int64(i))
		batch.Ranks = append(batch.Ranks, record.Rank{Task: ranks[i], Within: within, Launch: "ompi-1"})
	}
	poll := schematest.Poll(ranks, int(task.Start.Time().Sub(schematest.At(0).Time()).Seconds())+1)
	poll.Launch, poll.Total = "ompi-1", record.Sample{}
	batch.Polls = []record.Poll{poll}
	return batch
}

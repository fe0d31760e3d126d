package gather

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// acctd returns a command of the real program on the node's state directory, as the given node.
func (n *node) acctd(name string, args ...string) *exec.Cmd {
	config := filepath.Join(n.t.TempDir(), "acctd.toml")
	if err := os.WriteFile(config, fmt.Appendf(nil, "node = %q\n", name), 0o644); err != nil {
		n.t.Fatal(err)
	}
	cmd := exec.Command(testenv.Acctd(n.t), args...)
	cmd.Env = append(os.Environ(), "ACCTD_STATE_DIR="+n.state, "ACCTD_CONFIG="+config, "ACCTD_SOCKET="+config+".sock")
	cmd.Dir = filepath.Dir(config)
	return cmd
}

func (n *node) must(cmd *exec.Cmd) {
	n.t.Helper()
	if output, err := cmd.CombinedOutput(); err != nil {
		n.t.Fatalf("%v: %v\n%s", cmd.Args, err, output)
	}
}

func (n *node) background(cmd *exec.Cmd) (kill func()) {
	if err := cmd.Start(); err != nil {
		n.t.Fatal(err)
	}
	kill = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	n.t.Cleanup(kill)
	return kill
}

func (n *node) flushAll() {
	n.t.Helper()
	testenv.Await(n.t, "the journals to go", func() bool {
		n.must(n.acctd("n1", "flush"))
		return len(n.journalFiles()) == 0
	})
}

func TestKillAtAnyInstant(t *testing.T) {
	n := cgroupNode(t, Options{Peak: PeakEstimate})
	prefix, startLog := NewJobID(), filepath.Join(t.TempDir(), "started")
	run := func(i int) *exec.Cmd {
		return n.acctd("n1", "run", "-n", "6", "--job", fmt.Sprint(prefix, "-", i), "--", "sh", "-c",
			fmt.Sprintf("echo $ACCTD_JOB $ACCTD_RANK >>%s; exec %s anon=8", startLog, testenv.Workload(t)))
	}
	n.must(run(0))
	begun := time.Now()
	n.must(run(1))
	whole := time.Since(begun)
	random := rand.New(rand.NewPCG(3, 4))
	for i := range scaled(60, 5) {
		kill := n.background(run(2 + i))
		time.Sleep(time.Duration(random.Int64N(int64(whole))))
		kill()
	}
	n.flushAll()
	n.assertClean(prefix)

	records, recovered := map[string]int{}, 0
	for _, task := range n.storedTasks() {
		name := task.Job + " " + task.Rank.String()
		records[name]++
		if task.Flags.Has(record.Recovered) {
			recovered++
		}
		ran := strings.Contains(readText(startLog), name+"\n")
		if (task.State != record.Completed && task.State != record.Unknown) || (ran && !testenv.NearPeak(task.MaxRSSBytes.Or(0), 8*oneMiB)) {
			t.Errorf("got %+v", task)
		}
	}
	for line := range strings.Lines(readText(startLog)) {
		if count := records[strings.TrimSpace(line)]; count != 1 {
			t.Errorf("task %q has %d records", line, count)
		}
	}
	counted := 0
	for _, step := range n.storedSteps() {
		counted += step.Tasks
		if !step.State.Final() {
			t.Errorf("got %+v", step)
		}
	}
	if counted != len(records) {
		t.Errorf("the steps count %d tasks, of %d", counted, len(records))
	}
	t.Logf("%d records, %d of them recovered", len(records), recovered)
}

// twoRanks starts a run whose rank 0 ends and whose rank 1 waits to be killed.
func (n *node) twoRanks(name, job string) (killRun func(), rank1 int) {
	cmd := n.acctd(name, "run", "-n", "2", "--job", job, "--interval", "50ms", "--", "sh", "-c",
		testenv.Workload(n.t)+` anon=30; echo $$ >$ACCTD_RANK; [ $ACCTD_RANK = 0 ] || exec sleep 600`)
	killRun = n.background(cmd)
	awaitFile(n.t, filepath.Join(cmd.Dir, "0"))
	rank1, _ = strconv.Atoi(awaitFile(n.t, filepath.Join(cmd.Dir, "1")))
	return killRun, rank1
}

func TestRecoverySparesRunningTasksLiveRunsAndOtherNodes(t *testing.T) {
	n := cgroupNode(t, Options{Peak: PeakEstimate})
	live, dead, elsewhere := NewJobID(), NewJobID(), NewJobID()
	_, liveRank := n.twoRanks("n1", live)
	killDead, deadRank := n.twoRanks("n1", dead)
	killElsewhere, elsewhereRank := n.twoRanks("n2", elsewhere)
	killDead()
	killElsewhere()
	_ = syscall.Kill(elsewhereRank, syscall.SIGKILL)

	states := func(job string) (all string) {
		for _, task := range n.storedTasks() {
			if task.Job == job {
				all += " " + string(task.State)
			}
		}
		return all
	}
	testenv.Await(t, "the ended rank's record", func() bool {
		n.must(n.acctd("n1", "flush"))
		return states(dead) == " COMPLETED RUNNING" || states(dead) == " UNKNOWN RUNNING"
	})
	if !ProcessNow(liveRank).Alive() || !ProcessNow(deadRank).Alive() || len(n.cgroupsOf(elsewhere)) == 0 {
		t.Fatal("flush touched what was not its to touch")
	}

	_ = syscall.Kill(deadRank, syscall.SIGKILL)
	_ = syscall.Kill(liveRank, syscall.SIGTERM)
	testenv.Await(t, "the next run to recover", func() bool {
		n.must(n.acctd("n1", "run", "true"))
		return len(n.journalFiles()) == 0
	})
	n.must(n.acctd("n2", "flush"))
	for _, job := range []string{live, dead, elsewhere} {
		n.assertClean(job)
	}
	for _, task := range n.storedTasks() {
		if task.Job == live && task.Flags.Has(record.Recovered) {
			t.Errorf("a live run's task was recovered: %+v", task)
		}
		if task.Job == dead {
			assertPeak(t, task.Peak, 30*oneMiB)
		}
	}
	if got := states(dead); !strings.HasSuffix(got, " UNKNOWN") {
		t.Errorf("the states are%s", got)
	}
}

func TestRebootClosesRecordsAsNodeFail(t *testing.T) {
	n := cgroupNode(t, Options{Peak: PeakEstimate})
	job := NewJobID()
	killRun, rank1 := n.twoRanks("n1", job)
	testenv.Await(t, "a RUNNING row with the peak", func() bool {
		tasks := n.storedTasks()
		return len(tasks) == 2 && tasks[1].MaxRSSBytes.Or(0) > 28*oneMiB
	})
	killRun()
	_ = syscall.Kill(rank1, syscall.SIGKILL)
	testenv.Await(t, "the cgroups to go, as at a reboot", func() bool {
		left := n.cgroupsOf(job)
		for i := range left {
			_ = os.Remove(left[len(left)-1-i])
		}
		return len(left) == 0
	})
	path := n.journalFiles()[0]
	if err := os.WriteFile(path, []byte(strings.ReplaceAll(readText(path), n.host.boot, "an earlier boot")+`{"task":{"id":"cut sh`), 0); err != nil {
		t.Fatal(err)
	}
	n.flushAll()
	tasks, steps := n.storedTasks(), n.storedSteps()
	if tasks[0].State != record.Completed || tasks[1].State != record.NodeFail || steps[0].State != record.NodeFail || !tasks[1].End.Known() || tasks[1].MaxRSSHighBytes.Known() {
		t.Errorf("got %+v\nin %+v", tasks, steps)
	}
	assertPeak(t, tasks[1].Peak, 30*oneMiB)
	n.run(Job{Command: []string{"true"}}) // removes the parents too
}

// Its samples may be in the sinks by then, and its record must not say less than they do.
func TestSmallTaskIsJournaledBeforeItHasARow(t *testing.T) {
	n := newNode(t, Options{Interval: 10 * time.Millisecond})
	ctx, cancel := context.WithCancel(t.Context())
	var run errgroup.Group
	defer func() { cancel(); _ = run.Wait() }()
	run.Go(func() error {
		_, err := n.Run(ctx, Job{Command: []string{"sleep", "1000"}})
		return err
	})
	testenv.Await(t, "its CPU time in the journal", func() bool {
		replay, _ := journal.Read(strings.NewReader(readText(append(n.journalFiles(), "")[0])))
		return len(replay.TaskIDs) == 1 &&
			priorUsage(replay, replay.TaskIDs[0], record.Usage{}, record.Sample{}).CPUUS().Known()
	})
}

func TestBusyStoreDelaysTheCommitAndNotTheTask(t *testing.T) {
	n := cgroupNode(t, Options{})
	files, _ := filepath.Glob(filepath.Join(n.store.Dir(), "*.db"))
	db, err := sql.Open("sqlite", files[0])
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	if _, err := db.Exec("BEGIN IMMEDIATE"); err != nil {
		t.Fatal(err)
	}
	job, dir := NewJobID(), t.TempDir()
	var run errgroup.Group
	run.Go(func() error {
		_, err := n.Run(context.Background(), Job{ID: job, Dir: dir, Command: shell("echo >ran")})
		return err
	})
	awaitFile(t, filepath.Join(dir, "ran"))
	testenv.Await(t, "the final poll", func() bool {
		live := n.Live()
		return len(live) == 1 && live[0].Step.Tasks == 1 && len(live[0].Tasks) == 0
	})
	if left := strings.Join(n.cgroupsOf(job), " "); !strings.Contains(left, "task_0") || len(n.storedTasks()) > 1 {
		t.Errorf("the cgroup went before its record was stored: %s", left)
	}
	if _, err := db.Exec("ROLLBACK"); err != nil {
		t.Fatal(err)
	}
	if err := run.Wait(); err != nil || n.storedTasks()[0].State != record.Completed {
		t.Errorf("got %v and %+v", err, n.storedTasks())
	}
	n.assertClean(job)
}

func TestJournalOfALaterFormatIsLeftAlone(t *testing.T) {
	n := newNode(t, Options{Peak: PeakEstimate})
	if err := os.WriteFile(filepath.Join(n.journals.Main, "x.jsonl"), []byte(`{"begin":{"version":99,"spec":7}}`+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := n.Recover(t.Context()); err == nil || !strings.Contains(err.Error(), "format 99") || len(n.journalFiles()) != 1 {
		t.Errorf("got %v, with %v left", err, n.journalFiles())
	}
}

// The process died between a task's commit and the removal of its cgroup, and another task runs on.
func TestRecoveryReturnsOnceACommittedTaskIsReleased(t *testing.T) {
	first := cgroupNode(t, Options{Peak: PeakEstimate})
	job := NewJobID()
	committed, firstChild := adoptWaiting(t, first, StepSpec{StepKey: keyOf(job)}, []string{"true"})
	_, runningChild := adoptInto(t, committed.step, 1, []string{"true"})
	runToEnd(t, firstChild)
	committed.step.detach()
	final := committed.live().Task
	final.State, final.End = record.Completed, record.At(time.Now())
	if _, err := first.store.Commit(t.Context(), store.Batch{Tasks: []record.Task{final}}); err != nil {
		t.Fatal(err)
	}

	n := nodeIn(t, first.state, Options{Peak: PeakEstimate})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	recovery, err := n.Recover(ctx)
	if err != nil || ctx.Err() != nil || recovery != (Recovery{Running: 1}) {
		t.Errorf("got %+v, %v, with the context at %v", recovery, err, ctx.Err())
	}
	if left := strings.Join(n.cgroupsOf(job), " "); strings.Contains(left, "task_0") || !strings.Contains(left, "task_1") {
		t.Errorf("the cgroups are %s", left)
	}
	daemon := nodeIn(t, first.state, Options{Resident: true, Peak: PeakEstimate})
	step := daemon.Step(committed.step.id)
	step.Tasks()[0].Exited(runToEnd(t, runningChild))
	<-step.Done()
	daemon.assertClean(job)
}

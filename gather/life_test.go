package gather

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func TestShortTasksHaveTheirPeak(t *testing.T) {
	inBothModes(t, func(t *testing.T, n *node) {
		steps, tasks := scaled(20, 1), scaled(50, 8)
		job := NewJobID()
		for step := range steps {
			n.run(Job{ID: job, Step: strconv.Itoa(step), Tasks: tasks, Command: workload(t, "anon=16")})
		}
		stored := n.storedTasks()
		if len(stored) != steps*tasks {
			t.Fatalf("%d records, want %d", len(stored), steps*tasks)
		}
		var worst int64
		for _, task := range stored {
			assertPeak(t, task.Peak, 16*oneMiB)
			worst = max(worst, task.MaxRSSBytes.Or(0)-16*oneMiB, 16*oneMiB-task.MaxRSSBytes.Or(0))
		}
		t.Logf("%d records, at most %d KiB from the truth", len(stored), worst>>10)
		assertPeak(t, n.run(Job{Command: workload(t, "anon=64")}).Tasks[0].Peak, 64*oneMiB)
	})
}

func TestEachTaskStaysInItsOwnCgroup(t *testing.T) {
	n := cgroupNode(t, Options{})
	tasks := scaled(64, 4)
	show := `while read -r line; do echo "$ACCTD_RANK $line"; done </proc/self/cgroup; `
	result, output := n.output(Job{Tasks: tasks, FirstRank: 4, Command: shell(show + "sleep 0.1; " + show)})
	for rank := 4; rank < 4+tasks; rank++ {
		own := regexp.MustCompile(fmt.Sprintf(`(?m)^%d .*/acctd/uid_%d/job_%s/step_0/task_%d$`, rank, os.Geteuid(), result.Steps[0].Job, rank))
		if got, want := len(own.FindAllString(output, -1)), 2*len(n.Level().Under); got != want {
			t.Fatalf("rank %d saw its own cgroup %d times, want %d:\n%s", rank, got, want, output)
		}
	}
	if own := readText("/proc/self/cgroup"); strings.Contains(own, "job_") {
		t.Errorf("the collector is inside a job:\n%s", own)
	}
}

func TestEachRankHasItsOwnFigure(t *testing.T) {
	inBothModes(t, func(t *testing.T, n *node) {
		result := n.run(Job{Tasks: 4, Command: workload(t, "rank=0 anon=50 rank=1 anon=100 rank=2 anon=150 rank=3 anon=200")})
		for rank, task := range result.Tasks {
			assertPeak(t, task.Peak, int64(rank+1)*50*oneMiB)
		}
		if step := result.Steps[0].MaxRSSBytes.Or(0); step < 198*oneMiB || step > 510*oneMiB {
			t.Errorf("the step's peak is %d, outside its largest task and their sum", step)
		}
	})
}

func TestHooksRunInsideTheStepAndAreNotCharged(t *testing.T) {
	n := cgroupNode(t, Options{})
	if _, output := n.output(Job{Tasks: scaled(200, 8), Command: []string{"true"}, TaskEpilog: "true"}); output != "" {
		t.Errorf("an epilog that exits at once gave: %s", output)
	}
	hook := script(t, "cat /proc/self/cgroup; exec "+testenv.Workload(t)+" anon=60 burn=300")
	result, output := n.output(Job{Command: workload(t, "anon=8"), TaskProlog: hook, TaskEpilog: hook})
	if got, want := strings.Count(output, "/step_0/aux\n"), 2*len(n.Level().Under); got != want {
		t.Errorf("the hooks were in aux %d times, want %d:\n%s", got, want, output)
	}
	assertPeak(t, result.Tasks[0].Peak, 8*oneMiB)
	if cpu := result.Tasks[0].CPUUS().Or(1e9); cpu >= 300_000 {
		t.Errorf("the rank was charged %d µs", cpu)
	}
}

func TestLeftoversAreKilledAndCounted(t *testing.T) {
	n := cgroupNode(t, Options{Grace: time.Duration(scaled(300, 1000)) * time.Millisecond})
	dir := t.TempDir()
	stubborn := fmt.Sprintf(`setsid sh -c 'trap "" TERM; %s burn=200; echo $$ >pid; exec sleep 600' & exec sleep 600`, testenv.Workload(t))
	ctx, cancel := context.WithCancel(t.Context())
	var pid int
	go func() {
		defer cancel()
		pid, _ = strconv.Atoi(awaitFile(t, filepath.Join(dir, "pid")))
	}()
	result, err := n.Run(ctx, Job{Dir: dir, Command: shell(stubborn)})
	if err != nil {
		t.Fatal(err)
	}
	task := result.Tasks[0]
	if task.State != record.Cancelled || !task.Flags.Has(record.Leftovers) || task.Flags.Has(record.Unkillable) || task.CPUUS().Or(0) < 200_000 {
		t.Errorf("got %+v", task)
	}
	if ProcessNow(pid).Alive() {
		t.Error("the orphan is alive")
	}
	n.assertClean(task.Job)
}

func TestTimeLimitSparesTasksThatHadEnded(t *testing.T) {
	n := newNode(t, Options{})
	result := n.run(Job{
		Tasks: 3, TimeLimit: time.Duration(scaled(2, 5)) * time.Second, Grace: 300 * time.Millisecond,
		Command: shell(`case $ACCTD_RANK in 0) exit;; 1) trap "" TERM;; esac; exec sleep 600`),
	})
	want := []record.Outcome{
		{State: record.Completed},
		{State: record.Timeout, Signal: record.Known(int64(syscall.SIGKILL))},
		{State: record.Timeout, Signal: record.Known(int64(syscall.SIGTERM))},
	}
	for rank, task := range result.Tasks {
		if task.State != want[rank].State || task.Signal != want[rank].Signal {
			t.Errorf("rank %d: %+v, want %+v", rank, task.Outcome, want[rank])
		}
	}
	if result.Steps[0].State != record.Timeout || result.Status != 128+int(syscall.SIGTERM) {
		t.Errorf("the step is %s with status %d", result.Steps[0].State, result.Status)
	}
}

func TestJobsOfOneUserStartAndEndTogether(t *testing.T) {
	n := cgroupNode(t, Options{})
	prefix, jobs := NewJobID(), scaled(64, 6)
	var all errgroup.Group
	for i := range jobs {
		all.Go(func() error {
			for step := range 3 {
				result, err := n.Run(t.Context(), Job{ID: fmt.Sprintf("%s-%d", prefix, i/2), Run: "1", Step: fmt.Sprint(i, "-", step), Command: []string{"true"}})
				if err != nil {
					return err
				}
				if task := result.Tasks[0]; task.MaxRSSSource == record.Procfs {
					return fmt.Errorf("a task had no cgroup: %+v", task)
				}
			}
			return nil
		})
	}
	if err := all.Wait(); err != nil {
		t.Fatal(err)
	}
	if got := len(n.storedTasks()); got != 3*jobs {
		t.Errorf("%d records, want %d", got, 3*jobs)
	}
	n.assertClean(prefix)
}

func TestFrozenNestedCgroupIsEndedAndRemoved(t *testing.T) {
	n := cgroupNode(t, Options{Grace: time.Duration(scaled(300, 1000)) * time.Millisecond})
	job := NewJobID()
	var freeze string
	for _, base := range n.Level().Under {
		freeze += fmt.Sprintf(`
			d=%s/acctd/uid_%d/job_%s/step_0/task_0/nested/deeper
			mkdir -p $d && echo $! >$d/cgroup.procs || exit 1
			if [ -f $d/cgroup.freeze ]; then echo 1 >$d/cgroup.freeze; echo frozen; fi
			if [ -f $d/freezer.state ]; then echo FROZEN >$d/freezer.state; echo frozen; fi`, base, os.Geteuid(), job)
	}
	result, output := n.output(Job{ID: job, Command: shell(`trap "" TERM; sleep 600 &` + freeze)})
	if task := result.Tasks[0]; output != "frozen\n" || task.State != record.Completed || !task.Flags.Has(record.Leftovers) || task.Flags.Has(record.Unkillable) {
		t.Errorf("got %+v after %q", task.Outcome, output)
	}
}

func TestCancelWinsOverRequeue(t *testing.T) {
	n := newNode(t, Options{})
	random := rand.New(rand.NewPCG(1, 2))
	for range scaled(25, 4) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.Int64N(int64(60*time.Millisecond))))
		result, err := n.Run(ctx, Job{Tasks: 2, Command: shell("trap 'exit 3' TERM; exit 3"), RequeueExit: []int{3}, MaxRequeues: 1 << 30})
		cancel()
		if err != nil {
			t.Fatal(err)
		}
		stored := collectRows(t, n.store.Steps(t.Context(), record.Query{Jobs: []record.Selector{record.Selector(result.Steps[0].Job)}}))
		if len(stored) != len(result.Steps) {
			t.Fatalf("%d attempts are stored, of %d", len(stored), len(result.Steps))
		}
		for i, step := range stored {
			want := record.Requeued
			if i == len(stored)-1 {
				want = record.Cancelled
			}
			if step.State != want || step.Attempt != i+1 {
				t.Fatalf("attempt %d of %d is %s", step.Attempt, len(stored), step.State)
			}
		}
		n.assertClean(stored[0].Job)
	}
}

func TestOtherSignalsArePassedOn(t *testing.T) {
	n := newNode(t, Options{})
	dir, signals := t.TempDir(), make(chan os.Signal, 1)
	go func() {
		awaitFile(t, filepath.Join(dir, "0"))
		awaitFile(t, filepath.Join(dir, "1"))
		signals <- syscall.SIGUSR1
	}()
	result, _ := n.output(Job{Dir: dir, Tasks: 2, Signals: signals, Command: shell(`trap "exit 0" USR1; echo >$ACCTD_RANK; while :; do sleep 0.1; done`)})
	if state := result.Steps[0].State; state != record.Completed {
		t.Errorf("the step is %s", state)
	}
}

func TestTasksCostNoThreadsAndLeaveNoDescriptors(t *testing.T) {
	n := newNode(t, Options{Interval: 50 * time.Millisecond})
	descriptors := func() int { open, _ := os.ReadDir("/proc/self/fd"); return len(open) }
	n.run(Job{Command: []string{"sleep", "0.1"}})
	threads, open := pprof.Lookup("threadcreate").Count(), descriptors()
	tasks := scaled(400, 10)
	n.run(Job{Tasks: tasks, Command: []string{"sleep", "1.5"}})
	if more := pprof.Lookup("threadcreate").Count() - threads; more > 20+tasks/20 {
		t.Errorf("%d tasks took %d threads", tasks, more)
	}
	if now := descriptors(); now > open {
		t.Errorf("%d descriptors are open, after %d", now, open)
	}
}

func TestRunningTaskHasARowAndAHistory(t *testing.T) {
	n := newNode(t, Options{Interval: 50 * time.Millisecond, Stream: true})
	ctx, cancel := context.WithCancel(t.Context())
	var run errgroup.Group
	run.Go(func() error {
		_, err := n.Run(ctx, Job{Command: workload(t, "anon=32 hold=600000")})
		return err
	})
	testenv.Await(t, "a RUNNING row and samples", func() bool {
		histories := collectRows(t, n.store.History(t.Context(), record.Query{Running: true}))
		return len(histories) == 1 && len(histories[0].Samples) > 3 &&
			testenv.NearPeak(histories[0].Samples[len(histories[0].Samples)-1].RSSBytes.Or(0), 32*oneMiB)
	})
	if live := n.Live(); len(live) != 1 || live[0].Step.State != record.Running || !testenv.NearPeak(live[0].Now.RSSBytes.Or(0), 32*oneMiB) {
		t.Errorf("live: %+v", live)
	}
	cancel()
	if err := run.Wait(); err != nil {
		t.Fatal(err)
	}
	if tasks := n.storedTasks(); len(tasks) != 1 || tasks[0].State != record.Cancelled {
		t.Errorf("got %+v", tasks)
	}
}

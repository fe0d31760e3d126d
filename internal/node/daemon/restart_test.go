package daemon_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// twoPhases has a peak of 64 MiB before its first line, and uses CPU and writes after its input ends.
const twoPhases = `sh -c 'workload anon=64 hold=100; echo $$; read x; workload anon=16 burn=200 file=5; exit 3'`

// keepTracker runs another daemon until the test ends. Without a BPF filesystem, the tracker outlives a
// daemon only if another collector has it open.
func keepTracker(tb testing.TB) {
	tb.Helper()
	newExactNode(tb, "peak = 'exact'")
}

func wantTwoPhases(tb testing.TB, task record.Task, source record.Source) {
	tb.Helper()
	want(tb, "the ending", ending(task.Outcome), "FAILED 3")
	wantPeak(tb, task, 64, source)
	if task.CPUUS().Or(0) < 200_000 || task.WriteBytes.Or(0) < 5<<20 || !task.Flags.Has(record.Recovered) {
		tb.Errorf("%v µs of CPU, %v bytes written, flags %v; want 0.2 s, 5 MiB and recovered",
			task.CPUUS(), task.WriteBytes, task.Flags)
	}
}

func TestTaskEndsWhileTheDaemonIsDown(t *testing.T) {
	t.Parallel()
	keepTracker(t)
	for _, way := range []string{"exec", "run -q"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			n := newExactNode(t)
			rank := n.hold("exec acctd " + way + " --job j -- " + twoPhases)
			n.stop(syscall.SIGKILL)
			want(t, "exit status", rank.finish().ExitStatus(), 3)
			ended := time.Now()
			task := n.start().onlyTask("j")
			wantTwoPhases(t, task, record.Exact)
			if task.End.Time().After(ended) {
				t.Errorf("the record ends at %v, after the task did at %v", task.End, ended)
			}
			n.wantNothingLeft()
		})
	}
}

func TestTaskOutlivesTheDaemon(t *testing.T) {
	t.Parallel()
	keepTracker(t)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			n := newExactNode(t)
			launcher := n.hold("acctd exec --job j --rank 0 -- " + twoPhases +
				"; acctd exec --job j --rank 1 -- true; true")
			n.stop(signal)
			n.start()
			launcher.finish()
			n.wantNothingLeft()
			tasks := n.tasks("--duplicates")
			want(t, "the steps' ranks", launchesOf(tasks), "0 1")
			wantTwoPhases(t, tasks[0], record.Exact)
			want(t, "steps", len(n.steps("--duplicates")), 1)
		})
	}
}

func TestRestartWithoutTheTrackerGivesAnEstimate(t *testing.T) {
	t.Parallel()
	n := newExactNode(t, "peak = 'estimate'", "interval = '20ms'")
	rank := n.hold("exec acctd exec --job j -- " + twoPhases)
	n.awaitPeak()
	n.stop(syscall.SIGTERM)
	rank.finish()
	wantTwoPhases(t, n.start().onlyTask("j"), record.Estimate)
}

func TestFlushStandsInForADeadDaemon(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	rank := n.hold(`exec acctd exec --job j -- sh -c 'echo; read x; exit 3'`)
	n.run("acctd flush") // and leaves a live one alone
	n.stop(syscall.SIGKILL)
	rank.finish()
	n.run("acctd flush")
	if tasks := n.tasks(""); len(tasks) != 1 || ending(tasks[0].Outcome) != "FAILED 3" {
		t.Errorf("records: %+v", tasks)
	}
	if _, err := os.Lstat(n.dir + "/state/n1/notes"); err == nil {
		t.Error("the notes are still there")
	}
}

func TestRebootClosesOpenRecords(t *testing.T) {
	t.Parallel()
	n := newExactNode(t, "interval = '20ms'")
	rank := n.hold("exec acctd exec --job j -- " + twoPhases)
	n.awaitPeak()
	testenv.Await(t, "the running record", func() bool { return len(n.tasks("")) == 1 })
	n.stop(syscall.SIGKILL)

	// All that a reboot takes away: processes, cgroups, notes and the boot id.
	must(t, syscall.Kill(-rank.Process.Pid, syscall.SIGKILL))
	rank.finish()
	n.cgroup.Remove(t)
	n.cgroup = nil
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	must(t, err)
	journals, _ := filepath.Glob(n.dir + "/state/n1/open/*")
	n.run(fmt.Sprintf(`rm -r "$(readlink state/n1/notes)"; sed -i s/%s/earlier/ %s`,
		strings.TrimSpace(string(boot)), strings.Join(journals, " ")))

	task := n.start().onlyTask("j")
	want(t, "the ending", ending(task.Outcome), "NODE_FAIL")
	wantPeak(t, task, 64, record.Estimate)
	want(t, "the step", n.steps("")[0].State, record.NodeFail)
}

// Each rank's own cgroup tells whether it was accepted, whatever became of the daemon afterwards.
func TestKillsAtRandomLoseNothing(t *testing.T) {
	t.Parallel()
	keepTracker(t)
	n := newExactNode(t)
	const launchers, kills = 3, 24
	var scripts []*held
	for launcher := range launchers {
		rank := "" // the first makes a step of each task
		if launcher > 0 {
			rank = "--rank $i"
		}
		scripts = append(scripts, n.hold(fmt.Sprintf(`echo; i=0
			until [ -e enough ]; do i=$((i+1)); job=l%d; [ -n "%s" ] || job=lone$i
			acctd exec --job $job %[2]s -- sh -c '
				grep -q task_ /proc/self/cgroup && echo $ACCTD_JOB/$ACCTD_RANK >>accepted
				exec workload anon=4 exit=7' 2>/dev/null
			status=$?; [ $status = 7 ] || echo $job/$i:$status >>disturbed; done`, launcher, rank)))
	}
	random := rand.New(rand.NewPCG(4, 2))
	for round := range kills {
		time.Sleep(time.Duration(random.IntN(300_000)) * time.Microsecond)
		n.stop(syscall.SIGKILL)
		n.spawn()
		if round%3 != 0 { // or else the next kill falls in the start or the recovery
			before := len(n.read("accepted"))
			testenv.Await(t, "a task to be accepted", func() bool { return len(n.read("accepted")) > before })
		}
	}
	n.run(": >enough")
	for _, script := range scripts {
		script.finish()
	}
	n.wantNothingLeft()
	want(t, "ranks with another exit status", n.read("disturbed"), "")

	records := map[string][]record.Task{}
	for _, task := range n.tasks("--duplicates") {
		name := fmt.Sprint(task.Job, "/", task.Rank)
		records[name] = append(records[name], task)
	}
	accepted := strings.Fields(n.read("accepted"))
	for _, name := range accepted {
		if tasks := records[name]; len(tasks) != 1 || ending(tasks[0].Outcome) != "FAILED 7" {
			t.Errorf("%s has the records %+v", name, tasks)
		} else {
			wantPeak(t, tasks[0], 4, record.Exact)
		}
		delete(records, name)
	}
	for name, tasks := range records { // the daemon died just before its answer
		if len(tasks) != 1 || tasks[0].State != record.Unknown {
			t.Errorf("%s was not accepted, and has the records %+v", name, tasks)
		}
	}
	t.Logf("%d tasks were accepted across %d kills; %d more have an UNKNOWN record", len(accepted), kills, len(records))
}

func TestLostCgroupKeepsEarlierFigures(t *testing.T) {
	t.Parallel()
	n := newExactNode(t, "interval = '20ms'")
	rank := n.hold(`exec acctd exec --job j -- sh -c 'workload anon=64 burn=200; echo $$; read x; true'`)
	n.awaitPeak()
	for _, dir := range n.cgroup.Dirs() { // as systemd does when it tidies up a unit
		must(t, os.WriteFile(dir+"/cgroup.procs", []byte(rank.first), 0))
		must(t, os.Remove(dir+"/acctd/uid_0/job_j/step_0/task_0"))
	}
	rank.finish()
	wantEarlierFigures(t, n.onlyTask("j"))
	n.wantNothingLeft()
}

func wantEarlierFigures(tb testing.TB, task record.Task) {
	tb.Helper()
	if !testenv.NearPeak(task.MaxRSSBytes.Or(0), 64<<20) || task.CPUUS().Or(0) == 0 ||
		!task.Flags.Has(record.CgroupLost) || task.State != record.Completed {
		tb.Errorf("%s with a peak of %v bytes, %v µs of CPU and the flags %v",
			task.State, task.MaxRSSBytes, task.CPUUS(), task.Flags)
	}
}

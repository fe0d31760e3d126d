package daemon_test

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/record"
)

// mpirun returns the start of a command line for Open MPI. It is niced, because in a guest so many ranks
// would keep the daemon off the CPU until acctd exec gives up on it.
func mpirun(tb testing.TB, ranks int) string {
	const flags = "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca plm isolated"
	return fmt.Sprintf("nice -n 19 %s %s -n %d", testenv.NeedProgram(tb, "mpirun.openmpi"), flags, ranks)
}

// oneHeavyRank gives rank 11 104 MiB and the others 8, for too short a time for any poll.
const oneHeavyRank = " acctd exec -- workload anon=8 rank=11 anon=96"

func wantOneHeavyRank(tb testing.TB, tasks []record.Task, source record.Source) {
	tb.Helper()
	if len(tasks) != 16 {
		tb.Fatalf("%d records, want 16", len(tasks))
	}
	for rank, task := range tasks {
		want(tb, "rank, step and ending",
			fmt.Sprint(task.Rank, task.StepKey, ending(task.Outcome)),
			fmt.Sprint(rank, tasks[0].StepKey, "COMPLETED 0"))
		if mib := map[bool]int64{false: 8, true: 104}[rank == 11]; source == record.Exact {
			wantPeak(tb, task, mib, source)
		}
	}
	heavy := tasks[11]
	tb.Logf("the heavy rank: %.2f MiB of 104 (%s)", float64(heavy.MaxRSSBytes.Or(0))/(1<<20), heavy.MaxRSSSource)
	if off := heavy.MaxRSSBytes.Or(0) - 104<<20; max(off, -off) > 104<<20/20 || heavy.MaxRSSSource != source {
		tb.Errorf("want it within 5%% and %s", source)
	}
}

// launchesOf describes each step, in the order of listings, by its ranks.
func launchesOf(tasks []record.Task) string {
	var text strings.Builder
	for i, task := range tasks {
		if i > 0 && task.StepKey != tasks[i-1].StepKey {
			text.WriteString("| ")
		}
		fmt.Fprint(&text, task.Rank.Or(-1), " ")
	}
	return strings.TrimSpace(text.String())
}

func TestOpenMPIUnderTheDaemon(t *testing.T) {
	t.Parallel()
	n := newExactNode(t, "interval = '30s'")
	n.run(mpirun(t, 16) + oneHeavyRank)
	n.wantNothingLeft()
	wantOneHeavyRank(t, n.tasks(""), record.Exact)
	if steps := n.steps(""); len(steps) != 1 || steps[0].Tasks != 16 || steps[0].Origin != record.OriginExec {
		t.Errorf("steps: %+v", steps)
	}
}

func TestOpenMPIInsideRun(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]string{"alone": "--state-dir own", "handed off": ""} {
		t.Run(name, func(t *testing.T) {
			n := newExactNode(t)
			n.run("acctd run " + flags + " -- " + mpirun(t, 16) + oneHeavyRank)
			tasks := n.tasks(flags)
			if len(tasks) == 0 || tasks[0].Rank.Known() || tasks[0].MaxRSSBytes.Or(1<<30) > 200<<20 {
				t.Fatalf("want the launcher first, with no rank: %+v", tasks)
			}
			wantOneHeavyRank(t, tasks[1:], record.Exact)
			want(t, "steps", len(n.steps(flags)), 1)
			want(t, "the daemon has the records", len(n.tasks("")) > 0, flags == "")
			n.wantNothingLeft()
		})
	}
}

// twoProxies returns the start of a command line for MPICH that gives this node two names. Ranks 0 and 2
// get one proxy, and rank 1 the other.
func twoProxies(tb testing.TB) string {
	return testenv.NeedProgram(tb, "mpiexec.hydra") +
		" -launcher fork -localhost 127.0.0.1 -hosts 127.0.0.2,127.0.0.3 -n 3"
}

func TestProxyThatComesAfterAnotherHasEndedJoinsItsLaunch(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	n.run(twoProxies(t) + ` sh -c '
		[ $PMI_RANK != 0 ] || echo $PPID >proxy
		if [ $PMI_RANK = 1 ]; then
			until [ -s proxy ]; do sleep 0.05; done
			while grep -qs "^State:.[^Z]" /proc/$(cat proxy)/status; do sleep 0.05; done
		fi
		exec acctd exec --job 42 -- true'`)
	n.wantNothingLeft()
	want(t, "all runs", launchesOf(n.tasks("--duplicates -j 42")), "0 1 2")
	want(t, "steps", len(n.steps("--duplicates -j 42")), 1)
}

func TestLauncherOfRanksThatComputeIsNotFlagged(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	n.run("acctd run -- " + strings.TrimPrefix(mpirun(t, 2), "nice -n 19 ") + " acctd exec -- workload burn=1000")
	tasks := n.tasks("")
	want(t, "the ranks", launchesOf(tasks), "-1 0 1")
	for _, task := range tasks {
		if len(task.Flags) > 0 || task.MaxRSSSource != record.Exact {
			t.Errorf("rank %q has the flags %v and a peak that is %s", task.Rank, task.Flags, task.MaxRSSSource)
		}
	}
}

func TestLaunchesNeverMerge(t *testing.T) {
	t.Parallel()
	ompi := mpirun(t, 3) + ` sh -c 'acctd exec --job 42 -- true; true'`
	mpich := twoProxies(t) + " acctd exec --job 42 -- true"
	const byHand = `for i in 0 1 2; do (timeout 600 acctd exec --job 42 --rank $i -- true; true) & done; wait`
	for name, script := range map[string]string{
		"Open MPI at once":     "mkdir a b; TMPDIR=$PWD/a " + ompi + " & TMPDIR=$PWD/b " + ompi + "; wait",
		"MPICH":                mpich + " & " + mpich + "; wait",
		"by hand, in turn":     byHand + ";" + byHand,
		"by hand, two scripts": "sh -c '" + byHand + "' & sh -c '" + byHand + "'; wait",
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t).start()
			n.run(script)
			n.wantNothingLeft()
			want(t, "all runs", launchesOf(n.tasks("--duplicates -j 42")), "0 1 2 | 0 1 2")
			want(t, "the newest run", launchesOf(n.tasks("-j 42")), "0 1 2")
		})
	}
}

func TestTwoLaunchesInsideOneRun(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	launch := mpirun(t, 2) + " acctd exec -- true"
	n.run("acctd run --job j -- sh -c '" + launch + "; " + launch + "; true'")
	want(t, "the steps' ranks", launchesOf(n.tasks("-j j")), "0 1 | -1 0 1")
}

func TestLauncherDoesNotCountItsRanksUsage(t *testing.T) {
	t.Parallel()
	for name, user := range map[string]string{"with cgroups": "", "without": as(t, ann)} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.run("mkdir -m 777 own; cd own; " + user + `acctd run --state-dir . --interval 50ms -- sh -c '
				for i in 0 1; do acctd exec --rank $i -- workload anon=100 burn=300 file=3 hold=200 & done; wait'`)
			tasks, steps := n.tasks("--state-dir own"), n.steps("--state-dir own")
			if launchesOf(tasks) != "-1 0 1" {
				t.Fatalf("ranks: %s", launchesOf(tasks))
			}
			own := tasks[0]
			if own.MaxRSSBytes.Or(0) > 50<<20 || own.CPUUS().Or(0) > 250_000 || own.WriteBytes.Or(0) > 1<<20 {
				t.Errorf("the launcher has a peak of %v bytes, %v µs of CPU and %v bytes written",
					own.MaxRSSBytes, own.CPUUS(), own.WriteBytes)
			}
			want(t, "MiB that the step wrote", steps[0].WriteBytes.Or(0)>>20, 6)
		})
	}
}

func TestLoneCommandsAreStepsOfTheirJob(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	for range 2 {
		n.run("acctd exec --job j --step a -- true")
		n.idle()
		n.run("acctd exec --job j --step b -- true")
		n.idle()
	}
	want(t, "steps of the newest run", len(n.steps("-j j")), 2)
	want(t, "steps of both", len(n.steps("-j j --duplicates")), 4)
}

func TestReusedRendezvousIsAnotherRun(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	launchThrice := func() {
		for range 3 {
			n.run(`for r in 4 5; do TORCHELASTIC_RUN_ID=none RANK=$r LOCAL_RANK=0 WORLD_SIZE=8 LOCAL_WORLD_SIZE=2 \
				MASTER_ADDR=n0 MASTER_PORT=29500 acctd exec -- true; done; true`)
		}
	}
	launchThrice()
	n.idle()
	want(t, "the runs' ranks", launchesOf(n.tasks("")), "4 5 | 4 5 | 4 5")

	files, _ := filepath.Glob(n.dir + "/state/n1/*.db")
	db, err := sql.Open("sqlite", files[0]+"?_txlock=immediate&_pragma=busy_timeout(60000)")
	must(t, err)
	defer db.Close()
	busy, err := db.Begin()
	must(t, err)
	launchThrice()
	must(t, busy.Rollback())
	n.idle()
	want(t, "the ranks after a busy store", launchesOf(n.tasks("")), "4 5"+strings.Repeat(" | 4 5", 5))
}

func TestTorchrunsUncountedRestartIsAnotherStep(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	n.run(`for r in 4 5 4 5; do SLURM_JOB_ID=42 TORCHELASTIC_RUN_ID=id TORCHELASTIC_RESTART_COUNT=0 RANK=$r LOCAL_RANK=0 \
		WORLD_SIZE=8 LOCAL_WORLD_SIZE=2 acctd exec -- true; done; true`)
	n.idle()
	want(t, "steps", len(n.steps("-j 42")), 2)
	want(t, "their ranks", launchesOf(n.tasks("-j 42")), "4 5 | 4 5")
}

func TestReusedLauncherKeepsFewStepsOpen(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	shell := n.hold(`for job in $(seq 70); do acctd exec --job $job --rank 0 -- true; done
		echo; read x; acctd exec --job 1 --rank 0 -- true; true`)
	testenv.Await(t, "the oldest steps to end", func() bool {
		status, err := n.Status(t.Context())
		return err == nil && status.Steps <= 65 && n.steps("-j 1")[0].State == record.Completed
	})
	shell.finish()
	n.wantNothingLeft()
	want(t, "a rank that repeats after its step has ended", launchesOf(n.tasks("-j 1 --duplicates")), "0 | 0")
}

// Each wrapper is its own launcher here, so many steps with one key begin in the same millisecond.
func TestLaunchesWithOneKeyAllGetRecords(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	const launches = 32
	n.hang() // so that the requests are all there at once
	script := n.hold(fmt.Sprintf(`echo
		for i in $(seq %d); do acctd exec --job j --run r -- true & done 2>warnings; wait`, launches))
	testenv.Await(t, "the wrappers' requests", func() bool { return n.waitingClients() >= launches })
	n.signal(syscall.SIGCONT)
	script.finish()
	n.wantNothingLeft()
	warnings := n.read("warnings")
	timedOut := strings.Count(warnings, client.ErrSilent.Error()) // on a slow machine
	want(t, "other warnings in\n"+warnings, strings.Count(warnings, "\n"), timedOut)
	want(t, "records", len(n.tasks("-j j")), launches-timedOut)
}

// waitingClients counts the connections to the socket, accepted or not.
func (n *node) waitingClients() int {
	sockets, err := os.ReadFile("/proc/net/unix")
	must(n, err)
	return strings.Count(string(sockets), n.Socket+"\n") - 1
}

func TestLaunchesInsideRunStayApart(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	for job, rank := range map[string]string{
		"by-hand": "acctd exec --rank $r",
		"pmi":     "PMI_RANK=$r PMI_JOBID=$$ acctd exec",
	} {
		launch := fmt.Appendf(nil, "r=0; %s -- true; $1; r=1; %[1]s -- true; true", rank)
		must(t, os.WriteFile(n.dir+"/launch", launch, 0o644))
		must(t, os.WriteFile(n.dir+"/restart", []byte("echo; read x; true"), 0o644))
		for i, script := range []string{
			`sh restart; sh launch; sh launch`, `sh launch "sh restart"; sh launch`,
			`sh launch; sh restart; sh launch`, `sh launch; sh launch "sh restart"`,
		} {
			run := n.hold(fmt.Sprintf(`exec acctd run -q --job %s%d -- sh -c '%s; true'`, job, i, script))
			n.stop(syscall.SIGKILL)
			n.start()
			run.finish()
			n.wantNothingLeft()
			want(t, job+": "+script, launchesOf(n.tasks(fmt.Sprint("-j ", job, i))), "0 1 | -1 0 1")
		}
	}
}

func TestProgramsOfOneTaskStayInItsStep(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.run("acctd run -n 2 -- sh -c 'acctd exec -- true; acctd exec -- true; true'")
	want(t, "the steps' ranks", launchesOf(n.tasks("")), "-1 -1 0 0 1 1")
}

func TestTorchVariablesSetByHand(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	const launch = `for r in 0 1; do
		RANK=$r WORLD_SIZE=4 MASTER_ADDR=n0 MASTER_PORT=29500 acctd exec -- true & done; wait;`
	n.run(launch + launch)
	n.wantNothingLeft()
	want(t, "the runs' ranks", launchesOf(n.tasks("")), "0 1 | 0 1")
}

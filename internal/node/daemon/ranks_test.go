package daemon_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func (n *node) ranks(flags string) []record.Rank {
	n.Helper()
	return parseLines[record.Rank](n, n.run("acctd ranks --json "+flags))
}

// foundRanks returns the ranks of a job, which must be that many and all inside a task.
func (n *node) foundRanks(job string, count int) []record.Rank {
	n.Helper()
	ranks := n.ranks("-j " + job)
	if len(ranks) != count || slices.ContainsFunc(ranks, func(r record.Rank) bool { return r.Within == "" }) {
		n.Fatalf("want %d ranks inside a task, got %d:\n%.3000s", count, len(ranks), n.run("acctd ranks"))
	}
	return ranks
}

func (n *node) programs(flags string) map[string]record.Program {
	n.Helper()
	byName := map[string]record.Program{}
	for _, program := range parseLines[record.Program](n, n.run("acctd programs --json "+flags)) {
		byName[program.Name] = program
	}
	return byName
}

func (n *node) write(name, text string) { must(n, os.WriteFile(n.dir+"/"+name, []byte(text), 0o755)) }

func hydra(tb testing.TB, ranks int) string {
	return fmt.Sprintf("%s -launcher fork -localhost 127.0.0.1 -n %d", testenv.NeedProgram(tb, "mpiexec.hydra"), ranks)
}

// wantKnownPeaksAsRanks runs the cases of peak-memory.tsv as the ranks of one launch, under each MPI.
func (n *node) wantKnownPeaksAsRanks() {
	cases := testenv.PeakCases(n)
	script := "#!/bin/sh\ncase $OMPI_COMM_WORLD_RANK$PMI_RANK in\n"
	for rank, c := range cases {
		script += fmt.Sprintf("%d) exec workload %s;;\n", rank, strings.Join(c.Args, " "))
	}
	n.write("case", script+"esac\n")
	for job, launcher := range map[string]string{"ompi": mpirun(n, len(cases)), "mpich": hydra(n, len(cases))} {
		n.run("exec acctd run -q --job " + job + " -- " + launcher + " ./case")
		n.run("rm workload.*.dat")
		var worst int64
		for i, rank := range n.foundRanks(job, len(cases)) {
			wantPeak(n, rank.Task, cases[i].Bytes>>20, record.Exact)
			want(n, "the ending", ending(rank.Outcome), "COMPLETED 0")
			off := rank.MaxRSSBytes.Or(0) - cases[i].Bytes
			worst = max(worst, off, -off)
		}
		n.Logf("%s: the worst of %d ranks is off by %.2f MiB", job, len(cases), float64(worst)/(1<<20))
	}
}

func TestKnownPeaksAsRanks(t *testing.T) {
	t.Parallel()
	newExactNode(t, "interval = '30s'").wantKnownPeaksAsRanks()
}

func TestPlainLaunchesShowInEveryAnswer(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]string{"alone": "--state-dir own", "handed off": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newExactNode(t)
			heavy := " workload anon=8 rank=5 anon=96\n"
			n.write("job.sh", "#!/bin/sh\n"+mpirun(t, 8)+heavy+hydra(t, 8)+heavy+hydra(t, 2)+" true\n")
			end := n.try("acctd run --job 7 " + flags + " -- ./job.sh").stderr
			const finding = "rank 5 on n1 held 13 times the median memory"
			want(t, "findings at the end of the run", strings.Count(end, finding), 2)

			flags += " -j 7"
			tasks, sizes := n.tasks(flags), map[string]int{}
			for _, rank := range n.ranks(flags) {
				sizes[rank.Launch]++
				want(t, "the holder", string(rank.Within), tasks[0].ID)
				wantText(t, end, rank.Launch)
			}
			want(t, "tasks, and launches", fmt.Sprint(len(tasks), len(sizes)), "1 3")
			for launch, size := range sizes {
				want(t, "ranks selected by their launch", len(n.ranks(flags+"."+launch)), size)
			}
			want(t, "findings of outliers", strings.Count(n.run("acctd outliers "+flags), finding), 2)
			wantText(t, n.run("acctd outliers --json "+flags), `"launch":"ompi-`, `"ranks":[5]`)
			for _, format := range []string{"", " --html -"} {
				wantText(t, n.run("acctd report "+flags+format), finding, "Launch mpich-", "1 task with ranks inside",
					"Largest rank: 104 MiB, rank 5 of launch", "The peak was set by workload")
			}
			want(t, "lines of CSV", strings.Count(n.run("acctd ranks --csv "+flags), "\n"), 1+18)
		})
	}
}

func TestFiguresOfFoundRanks(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	n.write("job.sh", `#!/bin/sh
		export PMI_SIZE=5 PMI_JOBID=1 SECRET=hunter2
		PMI_RANK=0 workload threads=2,150 workers=1,100 file=5
		PMI_RANK=1 workload hold=300 exit=3
		PMI_RANK=2 sh -c 'kill -TERM $$'
		PMI_RANK=3 workload anon=200
		PMI_RANK=4 workload huge=32
		true`)
	n.try("acctd run --job j --mem 100M -- ./job.sh")
	ranks := n.foundRanks("j", 5)
	for i, end := range []string{"COMPLETED 0", "FAILED 3", "FAILED signal 15", "OUT_OF_MEMORY signal 9", "COMPLETED 0"} {
		want(t, "the ending", ending(ranks[i].Outcome), end)
		want(t, "OOM kills", ranks[i].OOMKills.Or(-1) == 1, i == 3)
	}
	task := n.onlyTask("j")
	if cpu := ranks[0].CPUUS().Or(0); cpu < 400_000 || cpu > task.CPUUS().Or(0) || ranks[0].WriteBytes.Or(0)>>20 != 5 {
		t.Errorf("%d µs of the task's %v, and %v bytes; want 0.4 s and 5 MiB", cpu, task.CPUUS(), ranks[0].WriteBytes)
	}
	if ranks[1].ElapsedMS().Or(0) < 299 || ranks[1].Start.Time().Before(ranks[0].End.Time()) {
		t.Errorf("rank 0 has %+v, and rank 1 %+v", ranks[0].Outcome, ranks[1].Outcome)
	}
	wantPeak(t, ranks[4].Task, 32, record.Exact)
	want(t, "files with another variable's value", n.try("grep -rl hunter2 state").stdout, "")
}

func TestAThousandShortRanks(t *testing.T) {
	t.Parallel()
	n := newExactNode(t, "interval = '30s'")
	n.run(`acctd run -q --job j -- sh -c 'seq 0 999 | xargs -P 8 -I @ env PMI_RANK=@ workload anon=4 hold=10'`)
	for i, rank := range n.foundRanks("j", 1000) {
		want(t, "rank and ending", fmt.Sprint(rank.Rank, " ", ending(rank.Outcome)), fmt.Sprint(i, " COMPLETED 0"))
		wantPeak(t, rank.Task, 4, record.Exact)
	}
	want(t, "runs", n.programs("-j j")["workload"].Runs, record.Known(1000))
}

// gatedRanks has four ranks. Each holds 64 MiB for a moment, and rank N ends when the file go.N is there.
func gatedRanks(tb testing.TB) string {
	return hydra(tb, 4) + ` sh -c 'workload anon=64; : >ready.$PMI_RANK; [ $PMI_RANK != 0 ] || echo
		until [ -e go.$PMI_RANK ]; do sleep 0.05; done; : >gone.$PMI_RANK'`
}

func (n *node) awaitRunningRanks(count int) {
	n.Helper()
	testenv.Await(n, "the rows of running ranks", func() bool {
		running := func(r record.Rank) bool { return r.Within != "" && r.State == record.Running }
		ranks := n.ranks("")
		ready := n.try("ls ready.* | wc -l").stdout == fmt.Sprintln(count)
		return ready && len(ranks) == count && !slices.ContainsFunc(ranks, func(r record.Rank) bool { return !running(r) })
	})
}

// killTheDaemonUnderRanks ends one rank before the kill, one while the daemon is down and two after its restart.
func (n *node) killTheDaemonUnderRanks() []record.Rank {
	job := n.hold("exec acctd run -q --job j -- " + gatedRanks(n))
	n.awaitRunningRanks(4)
	if top := n.run("acctd top"); strings.Count(top, "\n") != 6 {
		n.Errorf("want the titles, the step and four ranks:\n%s", top)
	}
	n.run(": >go.0; until [ -e gone.0 ]; do sleep 0.05; done")
	n.stop(syscall.SIGKILL)
	n.run(": >go.1; until [ -e gone.1 ]; do sleep 0.05; done")
	n.start().run(": >go.2; : >go.3")
	job.finish()
	n.wantNothingLeft()
	ranks := n.foundRanks("j", 4)
	for i, rank := range ranks {
		want(n, "rank, launch and whether it has ended",
			fmt.Sprint(rank.Rank, rank.Launch, rank.State.Final()), fmt.Sprint(i, ranks[0].Launch, true))
	}
	return ranks
}

func TestRanksOutliveAKilledDaemon(t *testing.T) {
	t.Parallel()
	keepTracker(t)
	for _, rank := range newExactNode(t, "interval = '100ms'").killTheDaemonUnderRanks() {
		wantPeak(t, rank.Task, 64, record.Exact)
		want(t, "the ending", ending(rank.Outcome), "COMPLETED 0")
	}
}

func TestRanksFoundInProcOutliveAKilledDaemon(t *testing.T) {
	t.Parallel()
	for _, rank := range newExactNode(t, "interval = '100ms'", "peak = 'estimate'").killTheDaemonUnderRanks() {
		want(t, "the source", rank.MaxRSSSource, record.Procfs)
	}
}

func TestRanksWithoutRootOrDaemon(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.run(fmt.Sprintf("mkdir own && chown %d own", ann))
	n.run(as(t, ann) + "acctd run -q --state-dir own --interval 100ms -- " + hydra(t, 2) +
		" workload anon=16 rank=1 anon=48 hold=3000")
	ranks := n.ranks("--state-dir own")
	if len(ranks) != 2 {
		t.Fatalf("got %+v", ranks)
	}
	wantPeak(t, ranks[0].Task, 16, record.Procfs)
	wantPeak(t, ranks[1].Task, 64, record.Procfs)
	want(t, "runs", n.programs("--state-dir own")["workload"].Runs, record.Known(2))
}

func TestAWrappedRankHasOneRecord(t *testing.T) {
	t.Parallel()
	for _, peak := range []string{"exact", "estimate"} {
		t.Run(peak, func(t *testing.T) {
			t.Parallel()
			n := newExactNode(t, "interval = '100ms'", "peak = '"+peak+"'")
			n.run("acctd run -q -- " + hydra(t, 3) + " sh -c 'sleep 1.5; exec acctd exec -- workload hold=500'")
			n.wantNothingLeft()
			var got []string
			for _, rank := range n.ranks("") {
				got = append(got, fmt.Sprint(rank.Rank, " ", rank.Within == ""))
			}
			want(t, "ranks, and whether they are tasks", fmt.Sprint(got), "[0 true 1 true 2 true]")
		})
	}
}

// wantTruePeak accepts an exact peak that is right, and an estimate whose bounds hold the truth.
func wantTruePeak(tb testing.TB, rank record.Rank, truth int64) {
	tb.Helper()
	tb.Logf("rank %v held %d bytes: %+v", rank.Rank, truth, rank.Peak)
	low, high := rank.MaxRSSLowBytes.Or(0), rank.MaxRSSHighBytes.Or(truth)
	if rank.MaxRSSSource == record.Exact {
		low, high = rank.MaxRSSBytes.Or(0), rank.MaxRSSBytes.Or(0)
	}
	if !testenv.NearPeak(min(max(truth, low), high), truth) {
		tb.Errorf("rank %v held %d bytes, and its record has %+v", rank.Rank, truth, rank.Peak)
	}
}

func TestSingleCopyTransfersGiveNoWrongExactPeak(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	n.run(testenv.NeedProgram(t, "mpicc.openmpi") + " -o transfer " + testenv.Root(t) + "/testdata/workload/transfer.c")
	const singleCopy = " --mca btl self,vader --mca btl_vader_single_copy_mechanism cma --mca osc rdma"
	printed := n.run("acctd run -q --job j -- " + mpirun(t, 2) + singleCopy + " ./transfer")
	ranks := n.foundRanks("j", 2)
	want(t, "ranks that printed", strings.Count(printed, "\n"), 2)
	for line := range strings.Lines(printed) {
		var rank, held int64
		_, err := fmt.Sscan(line, &rank, &held)
		must(t, err)
		wantTruePeak(t, ranks[rank], held)
	}
}

func TestASegmentThatAnotherRankFreesGivesNoWrongExactPeak(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	segment := fmt.Sprintf("/dev/shm/acctd-test-%d", os.Getpid())
	t.Cleanup(func() { _ = os.Remove(segment) })
	n.write("job.sh", `#!/bin/sh
		PMI_RANK=0 sh -c "head -c 64M /dev/zero >$1; : >made; until [ -e freed ]; do sleep 0.05; done; workload anon=32" &
		PMI_RANK=1 sh -c "until [ -e made ]; do sleep 0.05; done; rm $1; : >freed; workload anon=48"
		wait`)
	n.run("acctd run -q --job j -- ./job.sh " + segment)
	ranks := n.foundRanks("j", 2)
	wantTruePeak(t, ranks[0], 64<<20)
	wantTruePeak(t, ranks[1], 48<<20)
}

func TestProgramsOfAScript(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	n.write("job.sh", `#!/bin/sh
		cp "$(command -v workload)" small && cp small large
		./small anon=8 burn=100; ./small anon=16 burn=100 | ./large anon=80 hold=50; ./small`)
	n.run("acctd run -q --job j -- ./job.sh")
	programs := n.programs("-j j")
	small, large := programs["small"], programs["large"]
	want(t, "runs", fmt.Sprint(small.Runs, large.Runs), "3 1")
	want(t, "peaks", testenv.NearPeak(small.MaxRSSBytes.Or(0), 16<<20) && testenv.NearPeak(large.MaxRSSBytes.Or(0), 80<<20), true)
	want(t, "0.2 s of CPU", small.CPUUserUS.Add(small.CPUSystemUS).Or(0) >= 200_000, true)
	wantText(t, n.run("acctd report -j j"), "The peak was set by large")
	want(t, "the script is its own rank", n.ranks("-j j")[0].ID, n.onlyTask("j").ID)
}

func TestTooManyProgramsFlagTheTaskAndTheJobRunsOn(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	n.run(`for i in $(seq 300); do ln -s /bin/true p$i; done
		acctd run -q --job j -- sh -c 'for i in $(seq 300); do ./p$i || exit; done'`)
	programs := n.programs("-j j")
	runs := record.Known(0)
	for _, program := range programs {
		runs = runs.Add(program.Runs)
	}
	want(t, "rows and runs", fmt.Sprint(len(programs), runs), "257 302")
	want(t, "a row for the rest", programs[record.OtherPrograms].Runs.Known(), true)
	want(t, "flagged", n.onlyTask("j").Flags.Has(record.RanksMissed), true)
	wantText(t, n.run("acctd status"), "ranks")
}

func TestRanksReachTheSinksThroughAnOutage(t *testing.T) {
	t.Parallel()
	influx := testenv.StartInfluxDB(t, false)
	servers := []*testenv.SQL{testenv.StartPostgreSQL(t), testenv.StartMariaDB(t)}
	config := []string{
		"interval = '100ms'", "[[sink]]", "type = 'influx'", fmt.Sprintf("url = %q", influx.URL),
		fmt.Sprintf("database = %q", testenv.InfluxDatabase),
	}
	var urls []string
	for i, server := range servers {
		_, url := server.NewDatabase(t)
		urls = append(urls, url)
		newNode(t).run("acctd migrate --db '" + url + "'")
		config = append(config, "[[sink]]", "type = 'sql'", fmt.Sprintf("name = 'db%d'", i), fmt.Sprintf("url = %q", url))
		server.Stop()
	}
	n := newExactNode(t, config...)
	n.run("acctd run -q --job j -- " + hydra(t, 6) + " workload anon=8 rank=5 anon=96 hold=1000")
	n.stop(syscall.SIGKILL)
	for _, server := range servers {
		server.Start(t)
	}
	n.start().run("acctd flush --timeout 2m")

	n.foundRanks("j", 6)
	for _, url := range urls {
		for _, command := range []string{"ranks --json", "programs --json", "tasks --json", "outliers --json"} {
			want(t, command, n.run("acctd "+command+" --db '"+url+"'"), n.run("acctd "+command))
		}
	}
	highest := map[string]float64{}
	for _, point := range influx.Points(t, "acctd_rank", "max_rss_bytes") {
		highest[point.Tags["rank"]] = max(highest[point.Tags["rank"]], point.Value)
	}
	want(t, "series of ranks", len(highest), 6)
	want(t, "rank 5 has its peak", testenv.NearPeak(int64(highest["5"]), 104<<20), true)
	for _, point := range influx.Points(t, "acctd_task", "max_rss_bytes") {
		want(t, "the only task", point.Tags["rank"], "0")
	}
}

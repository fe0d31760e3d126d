package daemon_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// finding is a line of acctd outliers --json.
type finding struct {
	Metric, Kind, Cause, Text string
	Ranks                     []int64
	Since                     record.Time
}

func (n *node) findings(flags string) []finding {
	n.Helper()
	return parseLines[finding](n, n.run("acctd outliers --json "+flags))
}

// ranksWith returns the ranks of the findings that have a cause.
func ranksWith(cause string, findings []finding) (ranks []int64) {
	for _, f := range findings {
		if f.Cause == cause {
			ranks = append(ranks, f.Ranks...)
		}
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// newMPINode has the program uneven, built by one of the compilers of MPI.
func newMPINode(t *testing.T, compiler string, config ...string) *node {
	t.Helper()
	name, flags, _ := strings.Cut(compiler, " ")
	n := newExactNode(t, append(config, "interval = '250ms'")...)
	n.run(testenv.NeedProgram(t, name) + " -O1 -o uneven " + testenv.Root(t) + "/testdata/workload/uneven.c " + flags)
	return n
}

// wantTrueWaits compares each rank's record with what it printed. Chance may add to the 5 points as much as the
// record itself says.
func (n *node) wantTrueWaits(job, printed string) {
	n.Helper()
	ranks := n.foundRanks(job, strings.Count(printed, "\n"))
	for line := range strings.Lines(printed) {
		var number, inMPI, inOpenMP int64
		_, err := fmt.Sscan(line, &number, &inMPI, &inOpenMP)
		must(n, err)
		rank := ranks[number]
		cpu := float64(rank.CPUUS().Or(0))
		allowed := 0.05*cpu + 2*float64(rank.SamplingErrorUS.Or(0))
		off := max(math.Abs(float64(rank.MPIUS.Or(-1e9)-inMPI)), math.Abs(float64(rank.OpenMPUS.Or(-1e9)-inOpenMP)))
		if off > allowed || allowed > 0.25*cpu {
			n.Errorf("rank %d had %d µs in MPI and %d in OpenMP; its record has %v and %v, ± %v, of %v",
				number, inMPI, inOpenMP, rank.MPIUS, rank.OpenMPUS, rank.SamplingErrorUS, rank.CPUUS())
		}
	}
}

func TestTimeInsideMPINamesTheRankWithMoreWork(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ compiler, launcher string }{
		"MPICH":             {"mpicc.mpich", hydra(t, 2)},
		"yielding over TCP": {"mpicc.openmpi", strings.TrimPrefix(mpirun(t, 2), "nice -n 19 ") + " --mca mpi_yield_when_idle 1 --mca btl self,tcp --mca btl_tcp_if_include lo"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newMPINode(t, c.compiler)
			n.wantTrueWaits("j", n.run("acctd run -q --job j -- "+c.launcher+" ./uneven 12 70 1 3"))
			ranks, task, findings, report := n.ranks("-j j"), n.onlyTask("j"), n.findings("-j j"), n.run("acctd report -j j")
			wantText(t, report, "rank 1 on n1 computed")
			// A rank that yields its CPU to other tests spends no time in MPI, and looks like one that was only held back.
			if slices.Contains(ranksWith("shared_cpu", findings), 0) && 10*ranks[0].MPIUS.Or(0) < ranks[0].CPUUS().Or(0) {
				wantText(t, report, "waited for a CPU")
			} else {
				want(t, "ranks with more work", fmt.Sprint(ranksWith("more_work", findings)), "[1]")
				wantText(t, report, "Load balance is", "sooner", "in MPI")
			}
			if both := ranks[0].MPIUS.Add(ranks[1].MPIUS).Or(0); math.Abs(float64(task.MPIUS.Or(-1e9)-both)) > 300_000 {
				t.Errorf("the task has %v µs in MPI, and its ranks %d", task.MPIUS, both)
			}
		})
	}
}

func TestSamplingBeginsBeforeTheFirstPoll(t *testing.T) {
	t.Parallel()
	n := newMPINode(t, "mpicc.mpich")
	n.run("acctd run -q --interval 30s --job j -- " + hydra(t, 2) + " ./uneven 10 100 1 5")
	if task := n.onlyTask("j"); task.MPIUS.Or(0) == 0 {
		t.Errorf("the task has no time in MPI after %v µs of CPU time", task.CPUUS())
	}
}

func TestThreadsThatSpinInOpenMP(t *testing.T) {
	t.Parallel()
	n := newMPINode(t, "mpicc.mpich -fopenmp")
	const threads = "OMP_NUM_THREADS=2 OMP_WAIT_POLICY=active GOMP_SPINCOUNT=infinite "
	n.wantTrueWaits("j", n.run(threads+"acctd run -q --job j -- "+hydra(t, 1)+" ./uneven 10 150 0 1"))
	if rank := n.foundRanks("j", 1)[0]; rank.MaxThreads.Or(0) < 2 || len(rank.CPUList.CPUs()) == 0 {
		t.Errorf("it had %v threads on the CPUs %q", rank.MaxThreads, rank.CPUList)
	}
}

func TestTimeInsideMPISurvivesAKilledDaemon(t *testing.T) {
	t.Parallel()
	keepTracker(t)
	n := newMPINode(t, "mpicc.mpich")
	job := n.hold("exec acctd run -q --job j -- sh -c 'echo; " + hydra(t, 2) + " ./uneven 50 40 1 3 >printed'")
	testenv.Await(t, "rows with half a second in MPI", func() bool {
		ranks := n.ranks("-j j")
		return len(ranks) == 2 && ranks[0].MPIUS.Or(0) > 500_000 && ranks[1].MPIUS.Known()
	})
	n.stop(syscall.SIGKILL)
	n.start()
	job.finish()
	n.wantNothingLeft()
	n.wantTrueWaits("j", n.run("cat printed"))
}

func TestTimeInsideMPIIsUnknownAndNeverZero(t *testing.T) {
	t.Parallel()
	off := newMPINode(t, "mpicc.mpich", "sampling = false")
	wantText(t, off.run("acctd status"), "turned off in the configuration")
	off.run("acctd run -q --job j -- " + hydra(t, 1) + " ./uneven 1 700 0 1")
	plain := newExactNode(t, "interval = '100ms'")
	plain.run("acctd run -q --job j -- " + hydra(t, 1) + " workload burn=500")
	for _, n := range []*node{off, plain} {
		rank := n.foundRanks("j", 1)[0]
		want(t, "what is known", fmt.Sprint(rank.MPIUS.Known(), rank.OpenMPUS.Known(), rank.MaxThreads.Known()), "false false true")
	}
}

func TestRanksThatShareACPUAreToldSo(t *testing.T) {
	t.Parallel()
	n := newExactNode(t, "interval = '250ms'")
	onOne := testenv.NeedProgram(t, "taskset") + " -c 0 "
	n.run("acctd run -q --job shared -- " + onOne + hydra(t, 4) + " workload burn=500")
	n.run("acctd run -q --job threads -- " + onOne + hydra(t, 1) + " workload threads=4,500")
	want(t, "ranks that share", fmt.Sprint(ranksWith("shared_cpu", n.findings("-j shared"))), "[0 1 2 3]")
	wantText(t, n.run("acctd report -j shared"), "all 4 ranks on n1 share CPU 0", "check the binding")
	want(t, "ranks with too many threads", fmt.Sprint(ranksWith("too_many_threads", n.findings("-j threads"))), "[0]")
}

func TestAHangIsFoundOnTheNodeAndInTheDatabase(t *testing.T) {
	t.Parallel()
	for how, says := range map[string]string{"stop": "got stopped", "sleep": "while the others spun in MPI"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			_, url := testenv.StartPostgreSQL(t).NewDatabase(t)
			n := newMPINode(t, "mpicc.mpich", fmt.Sprintf("sink = [{type = 'sql', url = %q}]", url))
			// It is niced, since its spinning would only take the CPUs from the other tests.
			job := n.hold("exec acctd run -q --job j -- sh -c 'echo; exec nice " + hydra(t, 2) + " ./uneven 2 100 1 1 " + how + "'")
			n.run("acctd flush")
			for _, flags := range []string{"-j j", "-j j --db '" + url + "'"} {
				testenv.Await(t, "the finding", func() bool {
					return slices.ContainsFunc(n.findings(flags), func(f finding) bool { return strings.Contains(f.Text, says) })
				})
				findings := n.findings(flags)
				want(t, "stopped ranks", fmt.Sprint(ranksWith("stopped", findings), findings[0].Since.Known()), "[1] true")
			}
			must(t, job.Process.Signal(syscall.SIGTERM))
			_ = job.Wait()
		})
	}
}

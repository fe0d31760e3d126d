//go:build slurm

package e2e

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/analysis/comparison"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func trialBeside(gatherer string) site {
	s := standard("2")
	s.gatherType, s.trial = gatherer, true
	return s
}

func TestTrialBesideCgroup(t *testing.T) {
	trialBeside("cgroup").run(t, func(c *cluster) {
		c.serve()
		c.subtest("PeakMemory", func(c *cluster) { trialPeaks(c, testenv.PeakCases(c)) })
		c.subtest("TwoNodes", trialOnTwoNodes)
		c.subtest("Cancelled", trialCancelled)
		c.checkNoCgroupLeft()
		check(c, "what the plugin logged", strings.Join(c.logged("acctd:"), ""), "")
	})
}

func TestTrialBesideLinux(t *testing.T) {
	trialBeside("linux").run(t, func(c *cluster) {
		c.serve()
		c.subtest("TwoNodes", trialOnTwoNodes)
		c.subtest("Cancelled", trialCancelled)
	})
}

func trialPeaks(c *cluster, cases []testenv.PeakCase) {
	job := c.finish(stepsOf(cases), "--mem=2000")
	tasks, right := c.tasks(job, len(cases)+2), 0
	for i, peak := range cases {
		c.checkNear(peak.Name+": acctd's peak", tasks[i].MaxRSSBytes.Or(-1), peak.Bytes)
		check(c, peak.Name+": the source", tasks[i].MaxRSSSource, record.Exact)
		if testenv.NearPeak(number(c.sacct(fmt.Sprintf("%s.%d", job, i), "MaxRSS")["MaxRSS"]), peak.Bytes) {
			right++
		}
	}
	// Slurm's own gatherer is wrong on some, in one way before 24.11 and in another since.
	c.checkWithin("the cases that sacct has right", int64(right), 0, int64(len(cases))-1)
	c.Logf("sacct is right on %d of %d cases", right, len(cases))

	explained := 0
	for line := range strings.Lines(c.do(testenv.Acctd(c), "compare", "-j", job, "--json")) {
		var step comparison.Step
		must(c, json.Unmarshal([]byte(line), &step))
		if _, err := strconv.Atoi(step.Step); err != nil {
			continue
		}
		check(c, "sacct's figure in "+line, step.MaxRSSBytes.Sacct.Or(0), number(c.sacct(job+"."+step.Step, "MaxRSS")["MaxRSS"]))
		if step.MaxRSSBytes.Verdict != comparison.Agree {
			check(c, "that nothing explains "+line, step.MaxRSSBytes.Verdict == comparison.Unexplained, false)
			explained++
		}
	}
	c.checkWithin("the differences that compare explains", int64(explained), 3, int64(len(cases)))
}

func trialOnTwoNodes(c *cluster) {
	job := c.finish("srun workload anon=10 rank=3 anon=90 rank=1 exit=4", "-N2", "-n4", "-m", "cyclic")
	for rank, task := range c.tasks(job+".0", 4) {
		what := fmt.Sprint("rank ", rank)
		c.checkNear(what+"'s peak", task.MaxRSSBytes.Or(-1), map[bool]int64{false: 10 * mib, true: 100 * mib}[rank == 3])
		check(c, what+"'s source", task.MaxRSSSource, record.Exact)
		check(c, "that "+what+" failed", task.ExitCode == record.Known(4), rank == 1)
		check(c, "that its CPU time is known", task.CPUUS().Known(), true)
	}
	c.tasks(job, 7)
	check(c, "the job", c.do(testenv.Acctd(c), "acct", "-nXP", "-j", job, "-o", "State,ExitCode,AllocCPUS"), "FAILED|4:0|4")
}

func trialCancelled(c *cluster) {
	job := c.submit(`srun sh -c 'workload anon=30; `+announceAndBlock+`'`, "-n2")
	c.awaitBlocked(job, 2)
	c.do("scancel", job)
	c.awaitEnd(job)
	for _, task := range c.tasks(job+".0", 2) {
		check(c, "the state", task.State, record.Cancelled)
		c.checkNear("the peak", task.MaxRSSBytes.Or(-1), 30*mib)
	}
}

//go:build slurm

package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// advised runs a job, and returns its report and the flags after "Next time".
func (c *cluster) advised(script string, options ...string) (report string, flags []string) {
	c.Helper()
	job := c.finish(script, options...)
	c.tasks(job+".batch", 1)
	c.await("the end of all steps", func() bool { return !strings.Contains(c.do(testenv.Acctd(c), "steps", "-j", job), "RUNNING") })
	report = c.do(testenv.Acctd(c), "report", "-j", job)
	c.Log("\n" + report)
	return report, strings.Fields(regexp.MustCompile(`Next time +(.*)`).FindStringSubmatch(report)[1])
}

func (c *cluster) wantInReport(report, pattern string) {
	c.Helper()
	check(c, "the report matches "+pattern, regexp.MustCompile(pattern).MatchString(report), true)
}

func (c *cluster) wantToComplete(script string, options ...string) {
	c.Helper()
	job := c.finish(script, options...)
	c.tasks(job+".batch", 1)
	for _, step := range list[record.Step](c, "steps", "-j", job) {
		if step.Step != record.ExternStep {
			check(c, "the state of step "+step.Step+" with "+strings.Join(options, " "), step.State, record.Completed)
		}
	}
}

func TestAdviceIsInTheTermsOfTheRequest(t *testing.T) {
	standard("1").run(t, func(c *cluster) {
		c.serve()
		c.subtest("PerCPU", func(c *cluster) {
			const script = "srun workload anon=200 burn=300"
			report, flags := c.advised(script, "-n2", "-c4", "--mem-per-cpu=1000", "--time=600")
			c.wantInReport(report, `Next time +--mem-per-cpu 2[3-9]\dM --cpus-per-task 1 --time 00:06:00`)
			c.wantToComplete(script, append(flags, "-n2")...)
		})
		c.subtest("AStepsOwnLimit", func(c *cluster) {
			report, flags := c.advised("srun --mem=100 workload anon=120; true", "--mem=4000")
			c.wantInReport(report, `Next time +--mem [12]\d\dM`)
			c.wantInReport(report, `Step 0 met its own limit of 100 MiB, and not the job's: give its srun --mem 152M`)
			c.wantToComplete("srun --mem=152M workload anon=120", flags...)
		})
		c.subtest("AStepThatAsksForMuch", func(c *cluster) {
			const script = "srun --mem=2000 workload anon=20"
			report, flags := c.advised(script, "--mem=4000")
			c.wantInReport(report, `Step 0 asks for 2.0 GiB itself`)
			c.wantToComplete(script, flags...)
		})
		c.subtest("StepsThatShareAFile", func(c *cluster) {
			const step = "srun --overlap workload map=100 anon=20 hold=2500"
			report, _ := c.advised("head -c 100M /dev/zero >mapped; "+step+" & "+step+"; wait", "--mem=1000")
			c.wantInReport(report, `Per node: the 1[456]\d MiB seen`)
		})
		c.subtest("AScriptWithTheCPUsOfSeveralTasks", func(c *cluster) {
			report, _ := c.advised("workload threads=4,600", "-n4", "--mem=1000")
			c.wantInReport(report, `--cpus-per-task 1 `)
		})
		c.subtest("Array", func(c *cluster) {
			array := c.finish("workload anon=$((SLURM_ARRAY_TASK_ID == 7 ? 200 : 50))", "--array=1-12")
			c.tasks(array+".batch", 12)
			c.wantInReport(c.do(testenv.Acctd(c), "report", "-j", array), `! \d+_7 needed 2\d\d MiB`)
		})
	})
}

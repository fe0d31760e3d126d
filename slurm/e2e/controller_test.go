//go:build slurm

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func TestRequestsToTheController(t *testing.T) {
	site{params: longTimeout, options: []string{"--nodes", "8", "-o", "PrologFlags=Contain"}}.run(t, func(c *cluster) {
		c.serve()
		for name, last := range map[string]string{"completed": "true", "cancelled": blockedRank} {
			two, eight := c.requestsOfAJob(2, last), c.requestsOfAJob(8, last)
			check(c, "the requests of a "+name+" job on 8 nodes", eight, two)
			c.checkWithin("those on 2 nodes", two, 1, 4)
			c.Logf("a %s job of 20 steps made %d requests on 2 nodes, and %d on 8", name, two, eight)
		}
	})
}

// requestsOfAJob counts the questions about a job of 20 steps, which runs as a user other than the plugin's.
func (c *cluster) requestsOfAJob(nodes int, last string) int64 {
	before := c.questionsAboutJobs()
	script := strings.Repeat("srun true\n", 19) + "srun " + last
	job := c.output(asNobody(c.command("sbatch", "--parsable", fmt.Sprint("-N", nodes), "--wrap", script)))
	if last == blockedRank {
		c.awaitBlocked(job, nodes)
		c.do("scancel", job)
	}
	c.tasks(job, 21*nodes+1)
	return c.questionsAboutJobs() - before
}

func (c *cluster) questionsAboutJobs() (total int64) {
	counts := regexp.MustCompile(`REQUEST_JOB_(?:STEP_|USER_)?INFO\w*\s+\(\s*\d+\) count:(\d+)`)
	for _, match := range counts.FindAllStringSubmatch(c.do("sdiag"), -1) {
		total += number(match[1])
	}
	return total
}

// The controller hangs from before the job's tasks start until they have all run.
func TestHungControllerDelaysNoTask(t *testing.T) {
	site{params: longTimeout, options: []string{"--nodes", "2"}}.run(t, func(c *cluster) {
		c.serve()
		controller, err := strconv.Atoi(strings.TrimSpace(c.read(filepath.Join(slurmDir(), "slurmctld.pid"))))
		must(c, err)
		// srun calls its own prolog once it has its step from the controller, and before it starts the tasks.
		stop := filepath.Join(c.work, "stop")
		must(c, os.WriteFile(stop, fmt.Appendf(nil, "#!/bin/sh\nkill -STOP %d\n", controller), 0o755))
		srun := c.command("srun", "-N2", "--prolog", stop, "sh", "-c", "touch blocked.$SLURM_JOB_ID.$SLURM_PROCID; exec flock gate true")
		gate, err := os.Create(filepath.Join(c.work, "gate"))
		must(c, err)
		must(c, syscall.Flock(int(gate.Fd()), syscall.LOCK_EX))
		must(c, srun.Start())
		c.awaitBlocked("1", 2)
		c.await("both RUNNING rows", func() bool { return len(list[record.Task](c, "tasks")) == 2 })
		check(c, "that the job's CPUs are known", list[record.Step](c, "steps")[0].JobCPUs.Known(), false)

		must(c, syscall.Kill(controller, syscall.SIGCONT))
		c.await("the late answer", func() bool { return list[record.Step](c, "steps")[0].JobCPUs.Known() })
		must(c, gate.Close())
		must(c, srun.Wait())
		tasks := c.tasks("1", 2)
		check(c, "the job on the second node", tasks[1].JobKey, tasks[0].JobKey)
		check(c, "the job", c.do(testenv.Acctd(c), "acct", "-nXP", "-o", "State,NNodes"), "COMPLETED|2")
	})
}

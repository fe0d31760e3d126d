//go:build slurm

package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func TestOutages(t *testing.T) {
	standard("1").run(t, func(c *cluster) {
		c.serve()
		c.subtest("DaemonDown", daemonDown)
		c.subtest("DaemonRestarted", daemonRestarted)
		c.subtest("DaemonLate", daemonLate)
		c.subtest("StepEndsWhileDown", stepEndsWhileDown)
		c.checkNoCgroupLeft()
		c.subtest("SlurmstepdKilled", slurmstepdKilled) // last, since nobody removes its cgroups
	})
}

func daemonDown(c *cluster) {
	c.stopDaemon(syscall.SIGTERM)
	job := c.finish("srun workload anon=40 file=10 rank=1 exit=3", "-n2")
	c.checkNear("MaxRSS from the cgroup's counters", number(c.sacct(job+".0", "MaxRSS")["MaxRSS"]), 40*mib)
	check(c, "the number of warnings", len(c.logged("["+job+".0]", "acctd:")), 1)
	c.await("three spooled steps", func() bool { return len(c.spooled()) == 3 })
	copies := map[string]string{}
	for _, path := range c.spooled() {
		copies[path] = c.read(path)
		info, err := os.Stat(path)
		must(c, err)
		check(c, "the mode of "+path, info.Mode(), 0o600)
	}

	c.startDaemon()
	c.awaitEmptySpool()
	tasks := c.tasks(job, 4)
	check(c, "the state", tasks[1].State, record.Failed)
	check(c, "the exit code", tasks[1].ExitCode, record.Known(3))
	check(c, "the source", tasks[1].MaxRSSSource, record.Estimate)
	c.checkNear("the peak", tasks[1].MaxRSSBytes.Or(-1), 40*mib)
	c.checkNear("the bytes written", tasks[1].WriteBytes.Or(-1), 10*mib)
	c.checkWithin("the upper bound", tasks[1].MaxRSSHighBytes.Or(-1), 40*mib, 60*mib)

	// As after a crash between the commit and the removal of the files.
	before := c.do(testenv.Acctd(c), "tasks", "--json")
	for path, text := range copies {
		must(c, os.WriteFile(path+".partial", []byte(text), 0o600))
		must(c, os.Rename(path+".partial", path))
	}
	c.awaitEmptySpool()
	check(c, "the records after the reports are read again", c.do(testenv.Acctd(c), "tasks", "--json"), before)
}

// submitPaused submits a step that has a spike of 50 MiB, and then pauses. Once it is resumed, it
// runs the workload with the arguments in then.
func (c *cluster) submitPaused(then string) (job string, resume func()) {
	job = c.submit(`srun sh -c 'workload anon=50 scratch=40; touch blocked.$SLURM_JOB_ID.0
		until [ -e gate.$SLURM_JOB_ID ]; do sleep 0.1; done; exec workload ` + then + `'`)
	c.awaitBlocked(job, 1)
	return job, func() {
		must(c, os.WriteFile(filepath.Join(c.work, "gate."+job), nil, 0o644))
		c.awaitEnd(job)
	}
}

func daemonRestarted(c *cluster) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		job, resume := c.submitPaused("exit=4")
		c.stopDaemon(signal)
		c.startDaemon()
		resume()
		task := c.tasks(job, 3)[0]
		check(c, "the exit code", task.ExitCode, record.Known(4))
		check(c, "the source", task.MaxRSSSource, record.Exact)
		c.checkNear("the peak from before the restart", task.MaxRSSBytes.Or(-1), 50*mib)
		c.checkNear("sacct's MaxRSS", number(c.sacct(job+".0", "MaxRSS")["MaxRSS"]), 50*mib)
	}
}

func daemonLate(c *cluster) {
	c.stopDaemon(syscall.SIGTERM)
	job, resume := c.submitPaused("anon=120")
	c.startDaemon()
	c.sstat(job+".0", "MaxRSS") // any poll looks for the daemon again
	c.await("a running record", func() bool { return len(list[record.Task](c, "tasks", "-j", job+".0")) == 1 })
	resume()
	task := c.tasks(job, 3)[0]
	check(c, "the state", task.State, record.Completed)
	c.checkNear("the peak", task.MaxRSSBytes.Or(-1), 120*mib)
}

func stepEndsWhileDown(c *cluster) {
	job, resume := c.submitPaused("burn=300 anon=120 exit=5")
	c.stopDaemon(syscall.SIGKILL)
	resume()
	c.checkNoCgroupLeft()
	c.startDaemon()
	c.awaitEmptySpool()
	task := c.tasks(job, 3)[0]
	check(c, "the exit code", task.ExitCode, record.Known(5))
	check(c, "the state", task.State, record.Failed)
	c.checkNear("the peak", task.MaxRSSBytes.Or(-1), 120*mib)
	c.checkWithin("the CPU time", task.CPUUS().Or(-1)/1000, 300, 60000)
	check(c, "the number of step records", len(list[record.Step](c, "steps", "-j", job)), 3)
}

func slurmstepdKilled(c *cluster) {
	job := c.submit(`srun sh -c 'workload anon=50; echo $PPID >stepd; ` + announceAndBlock + `'`)
	c.awaitBlocked(job, 1)
	stepd, err := strconv.Atoi(strings.TrimSpace(c.read("stepd")))
	must(c, err)
	must(c, syscall.Kill(stepd, syscall.SIGKILL))
	task := c.tasks(job+".0", 1)[0]
	check(c, "the state", task.State, record.Unknown)
	c.checkNear("the peak", task.MaxRSSBytes.Or(-1), 50*mib)
}

// TestHungDaemon keeps the default deadline. It asks no controller, which a loaded machine could
// make miss that deadline too.
func TestHungDaemon(t *testing.T) {
	site{params: "acctd_no_controller"}.run(t, func(c *cluster) {
		c.serve()
		must(c, c.daemon.cmd.Process.Signal(syscall.SIGSTOP))
		job := c.finish("srun workload anon=20", "-n8", "--array=3", "-J", "from-env")
		warnings := c.logged("["+job+".0]", "acctd:")
		check(c, "the number of warnings", len(warnings), 1)
		check(c, "the number that name the deadline", len(c.logged("["+job+".0]", "no answer in 500 ms")), 1)

		// The daemon now finds requests whose senders gave up long ago.
		must(c, c.daemon.cmd.Process.Signal(syscall.SIGCONT))
		c.awaitEmptySpool()
		for _, task := range c.tasks(job+"_3", 9) {
			check(c, "the state", task.State, record.Completed)
			check(c, "the run and name", task.Run+" "+task.JobName, "slurm from-env")
		}
		c.checkNoCgroupLeft()
	})
}

//go:build slurm

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/record"
)

func TestIdentity(t *testing.T) {
	standard("2").run(t, func(c *cluster) {
		c.serve()
		c.subtest("Request", request)
		c.subtest("Array", array)
		c.subtest("Heterogeneous", heterogeneous)
		c.subtest("Interactive", interactive)
		c.subtest("Requeue", requeue)
		c.subtest("Adopted", adopted)
		if suite() == "host" { // the other roots have no MPI
			c.subtest("Mpirun", mpirun)
		}
		c.checkNoCgroupLeft()
	})
}

const nobody = 65534

func asNobody(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return cmd
}

func request(c *cluster) {
	const name = "a\"b\\ é|$(c)"
	c.do("sacctmgr", "-i", "add", "account", "physics")
	c.do("sacctmgr", "-i", "add", "user", "nobody", "account=physics")
	const script = "SLURM_JOB_ACCOUNT=forged SLURM_ARRAY_JOB_ID=9 SLURM_ARRAY_TASK_ID=9 " +
		"srun -c2 --mem=300 workload rank=1 exit=100"
	job := c.output(asNobody(c.command("sbatch", "--parsable", "-N1", "-n2", "-c3", "--mem=700", "-t7",
		"-A", "physics", "-J", name, "--wrap", script)))
	c.awaitEnd(job)
	tasks := c.tasks(job, 4)
	want := record.Request{
		Name: "workload", JobName: name, JobRaw: job, User: "nobody", Account: "physics", Partition: "debug",
		MemLimitBytes: record.Known(300 * mib), TimeLimitMS: record.Known(7 * 60000), CPUs: record.Known(4),
	}
	check(c, "the step's request", tasks[1].Request, want)
	want.Name = "batch"
	want.MemLimitBytes = record.Known(700 * mib)
	want.CPUs = record.Known(6)
	check(c, "the script's request", tasks[2].Request, want)

	key := record.JobKey{
		Cluster: "test", Job: job, Run: tasks[0].Run, Attempt: 1, UID: nobody, Origin: record.OriginSlurm,
	}
	var ends []string
	for _, task := range tasks {
		check(c, "the job of step "+task.Step, task.JobKey, key)
		ends = append(ends, fmt.Sprint(task.Step, " ", task.State, " ", task.ExitCode))
	}
	check(c, "the ends", strings.Join(ends, ", "), "0 COMPLETED 0, 0 FAILED 100, batch FAILED 100, extern COMPLETED 0")
}

func array(c *cluster) {
	job := c.finish("srun true", "--array=0,7")
	for _, member := range []string{job + "_0", job + "_7"} {
		raw := c.sacct(member, "JobIDRaw")["JobIDRaw"]
		for _, task := range c.tasks(member, 3) {
			check(c, "the ids of step "+task.Step, task.Job+" "+task.JobRaw, member+" "+raw)
		}
	}
}

func heterogeneous(c *cluster) {
	job := c.do("sbatch", "--parsable", "--wrap", "srun --het-group=0,1 workload rank=2 anon=30",
		"-n1", "-w", "node1", ":", "-n2", "-w", "node2")
	c.awaitEnd(job)
	check(c, "the rank of the first component", c.tasks(job+"+0.0", 1)[0].Rank, record.Known(0))
	heavy := c.tasks(job+"+1.0", 2)[1]
	check(c, "the last rank of the second", heavy.Rank, record.Known(2))
	c.checkNear("its peak", heavy.MaxRSSBytes.Or(-1), 30*mib)
	c.checkNear("sacct's MaxRSS", number(c.sacct(job+"+1.0", "MaxRSS")["MaxRSS"]), 30*mib)
	c.tasks(job+"+1.extern", 1)
}

func interactive(c *cluster) {
	c.do("salloc", "-J", "shell")
	job := c.do("squeue", "-h", "-t", "all", "-n", "shell", "-o", "%A")
	check(c, "the state", c.tasks(job+".interactive", 1)[0].State, record.Completed)
}

func requeue(c *cluster) {
	job := c.submit(`srun sh -c '[ -z "$SLURM_RESTART_COUNT" ] || exit 0; `+announceAndBlock+`'`, "-N2", "-n2")
	c.awaitBlocked(job, 2)
	c.requeue(job)
	c.awaitEnd(job)
	tasks := c.tasks(job, 10)
	for i, task := range tasks {
		what, want := fmt.Sprintf("step %s on %s", task.Step, task.Node), record.Completed
		if i < 5 && task.Step != "extern" {
			want = killedAs(record.Requeued, task.Node)
		}
		check(c, "the run of "+what, task.Run, tasks[0].Run)
		check(c, "the attempt of "+what, task.Attempt, 1+i/5)
		check(c, "the state of "+what, task.State, want)
	}
}

// adopted has three processes join the extern step, as ssh sessions do. Two of them overlap.
func adopted(c *cluster) {
	job := c.submit(announceAndBlock, "-w", "node1")
	c.awaitBlocked(job, 1)
	adopt := func(args ...string) *exec.Cmd {
		step := []string{filepath.Join(slurmDir(), "spool-node1"), "node1", job}
		return c.command(filepath.Join(pluginDir(c), "adopt"), append(step, args...)...)
	}
	first := adopt("workload", "anon=40", "burn=1000", "hold=900000")
	must(c, first.Start())
	go func() { _ = first.Wait() }() // Slurm waits for the process to vanish
	c.await("sstat to show the first", func() bool {
		return number(c.sstat(job+".extern", "AveCPU")["AveCPU"]) >= 1000
	})
	c.output(adopt("workload", "anon=30", "burn=1000"))
	c.output(adopt("workload", "anon=10", "burn=1000"))
	c.do("scancel", job)
	c.awaitEnd(job)

	task := c.tasks(job+".extern", 1)[0]
	c.checkNear("acctd's peak", task.MaxRSSBytes.Or(-1), 70*mib)
	c.checkWithin("acctd's CPU time", task.CPUUS().Or(-1)/1000, 3000, 3600)
	step := c.sacct(job+".extern", "MaxRSS,AveRSS,TotalCPU,TRESUsageInTot")
	c.checkNear("MaxRSS", number(step["MaxRSS"]), 70*mib)
	c.checkNear("AveRSS", number(step["AveRSS"]), 70*mib)
	c.checkWithin("the cpu of TRESUsageInTot", tres(step["TRESUsageInTot"], "cpu"), 3000, 4000)
	c.checkWithin("TotalCPU", number(step["TotalCPU"]), 2000, 4000)
}

func mpirun(c *cluster) {
	const rank = `find /sys/fs/cgroup/*/slurm_node1 -type d >tree.$OMPI_COMM_WORLD_RANK 2>/dev/null
		cat /proc/self/cgroup >member.$OMPI_COMM_WORLD_RANK
		exec workload anon=30 burn=300 hold=1500`
	must(c, os.WriteFile(filepath.Join(c.work, "rank.sh"), []byte(rank), 0o644))
	// mpirun takes the node for another host unless it has the node's name.
	job := c.finish(`unshare --uts sh -c 'hostname node1; exec mpirun --allow-run-as-root `+
		`--mca oob_tcp_if_include lo --bind-to none -n 3 acctd exec -- sh rank.sh'`, "-w", "node1", "-n3")
	check(c, "the job's output", c.read("slurm-"+job+".out"), "")
	if c.Failed() {
		return
	}
	var ranks int
	var batch record.Task
	c.await("the ranks' records", func() bool {
		ranks = 0
		for _, task := range list[record.Task](c, "tasks", "-j", job) {
			if task.Origin == record.OriginSlurm && task.Step == "batch" {
				batch = task
			}
			if task.Origin == record.OriginExec && task.Rank.Known() && task.State.Final() {
				ranks++
				check(c, "a rank's source", task.MaxRSSSource, record.Procfs)
				c.checkNear("its peak", task.MaxRSSBytes.Or(-1), 31*mib)
			}
		}
		return ranks >= 3
	})
	check(c, "the number of ranks", ranks, 3)
	scriptCgroup := "memory:/slurm_node1/uid_0/job_" + job + "/step_batch/task_0\n"
	check(c, "that a rank stays in Slurm's cgroup", strings.Contains(c.read("member.1"), scriptCgroup), true)
	for dir := range strings.Lines(c.read("tree.1")) {
		kind, _, _ := strings.Cut(filepath.Base(strings.TrimSpace(dir)), "_")
		slurmKinds := []string{"slurm", "uid", "job", "step", "task", "system"}
		if strings.Contains(dir, "acctd") || !slices.Contains(slurmKinds, kind) {
			c.Errorf("Slurm's tree holds %s", dir)
		}
	}
	for _, step := range list[record.Step](c, "steps", "-j", job) {
		if step.Origin == record.OriginSlurm && step.Step == "batch" {
			check(c, "the script's tasks", step.Tasks, 1)
			check(c, "the script's CPU time", step.CPUUS(), batch.CPUUS())
		}
	}
}

// The pids in such a job are small numbers, which outside it belong to other processes.
func TestNamespaceOfItsOwn(t *testing.T) {
	site{params: longTimeout, options: []string{
		"-o", "PrologFlags=Contain", "-o", "NamespaceType=namespace/linux", "--copy", "slurm/e2e/testdata/namespace.yaml",
	}}.run(t, func(c *cluster) {
		c.serve()
		job := c.submit(`srun sh -c 'readlink /proc/self/ns/pid >namespace; workload anon=30 scratch=10; `+announceAndBlock+`'`, "-n2")
		c.awaitBlocked(job, 2)
		ours, err := os.Readlink("/proc/self/ns/pid")
		must(c, err)
		check(c, "that the job shares our namespace", strings.Contains(c.read("namespace"), ours), false)
		c.sstat(job+".0", "MaxRSS") // a poll looks for each task's main process
		c.do("scancel", job)
		for _, task := range c.tasks(job+".0", 2) {
			c.checkNear("the peak", task.MaxRSSBytes.Or(-1), 30*mib)
			c.checkNear("the bytes written", task.WriteBytes.Or(-1), 10*mib)
			check(c, "the source and flags", fmt.Sprint(task.MaxRSSSource, task.Flags), "exact[]")
		}
	})
}

func TestStepsOnAnotherNode(t *testing.T) {
	site{params: longTimeout, options: []string{"--nodes", "2"}}.run(t, func(c *cluster) {
		c.serve()
		const srun = `$(command -v srun) -N1 -n1 -w node2 /bin/sleep 0.5`
		job := c.finish(srun+"\nSLURM_RESTART_COUNT=9223372036854775807 "+srun, "-N2", "--export=NONE")
		c.tasks(job, 3)
		for _, step := range list[record.Step](c, "steps", "-j", job) {
			check(c, "that step "+step.Step+" asked the controller", step.JobNodes.Known(), step.Step == record.BatchStep)
			check(c, "its attempt", step.Attempt, 1)
		}
	})
}

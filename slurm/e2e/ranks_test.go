//go:build slurm

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func TestPlainMpirun(t *testing.T) {
	const (
		openMPI = "OMPI_MCA_oob_tcp_if_include=lo mpirun.openmpi --allow-run-as-root --bind-to none"
		mpich   = "mpiexec.hydra -localhost 127.0.0.1"
		// Slurm's names for the nodes are not the host's, so a launcher that knows of Slurm starts all ranks
		// through srun.
		unaware = "unset SLURM_JOBID SLURM_JOB_ID SLURM_NODELIST; "
	)
	standard("2").run(t, func(c *cluster) {
		c.serve()
		c.subtest("OpenMPIInTheScript", func(c *cluster) { plainMpirun(c, unaware+openMPI+" --oversubscribe", 1) })
		c.subtest("MPICHInTheScript", func(c *cluster) { plainMpirun(c, mpich+" -launcher fork", 1) })
		c.subtest("MPICHOnTwoNodes", func(c *cluster) { plainMpirun(c, mpich, 2) })
		// The daemons of Open MPI 5 do not start on a node that has only loopback.
		if strings.Contains(c.do("mpirun.openmpi", "--version"), ") 4.") {
			c.subtest("OpenMPIOnTwoNodes", func(c *cluster) { plainMpirun(c, openMPI, 2) })
		}
		c.subtest("Srun", func(c *cluster) {
			job := c.finish("srun workload anon=8", "-n2")
			c.tasks(job+".0", 2)
			for _, rank := range list[record.Rank](c, "ranks", "-j", job) {
				check(c, "the holder of a task of srun", rank.Within, "")
			}
		})
		c.checkNoCgroupLeft()
	})
}

func plainMpirun(c *cluster, launcher string, nodes int) {
	job := c.finish(launcher+" -n 8 workload anon=50 rank=5 anon=150 hold=1000",
		fmt.Sprint("-N", nodes), fmt.Sprint("--ntasks-per-node=", 8/nodes), "--mem=2000")
	c.tasks(job+".batch", 1)
	ranks := list[record.Rank](c, "ranks", "-j", job)
	c.Log("\n" + c.do(testenv.Acctd(c), "ranks", "-j", job))
	if len(ranks) != 8 {
		c.Fatalf("%d ranks, and the job said:\n%s", len(ranks), c.read("slurm-"+job+".out"))
	}
	for i, rank := range ranks {
		want := map[bool]int64{false: 50 * mib, true: 200 * mib}[i == 5]
		check(c, "rank, launch, node and source", fmt.Sprintln(rank.Rank, rank.Launch, rank.Node, rank.MaxRSSSource),
			fmt.Sprintln(i, ranks[0].Launch, fmt.Sprint("node", 1+i*nodes/8), record.Exact))
		c.checkNear("the peak", rank.MaxRSSBytes.Or(-1), want)
	}
	findings := c.do(testenv.Acctd(c), "outliers", "-j", job)
	check(c, "rank 5 is named in\n"+findings, strings.Contains(findings, "rank 5 on "+ranks[5].Node+" held 4.0 times"), true)

	// Slurm's tasks still hold all their ranks.
	for _, task := range list[record.Task](c, "tasks", "-j", job) {
		if task.ID == string(ranks[5].Within) {
			inSacct := number(c.sacct(job+"."+task.Step, "MaxRSS")["MaxRSS"])
			c.checkNear("sacct's MaxRSS", inSacct, task.MaxRSSBytes.Or(0))
			check(c, "the task holds more than its largest rank", inSacct > 250*mib, true)
		}
		check(c, "a rank among the tasks", task.Name == "workload", false)
	}
}

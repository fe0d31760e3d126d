//go:build slurm

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// standard returns a site that has task/cgroup on and Slurm's default polling, every 30 s.
func standard(nodes string) site {
	return site{params: longTimeout, options: []string{
		"--dbd", "--nodes", nodes, "-o", "PrologFlags=Contain", "-o", "TaskEpilog=/bin/true",
		"-o", "cgroup:ConstrainSwapSpace=yes",
		"-o", "LaunchParameters=use_interactive_step",
		"-o", `InteractiveStepOptions="--interactive --preserve-env /bin/true"`,
	}}
}

func TestFigures(t *testing.T) {
	standard("2").run(t, func(c *cluster) {
		c.serve()
		c.subtest("PeakMemory", func(c *cluster) { peakMemory(c, testenv.PeakCases(c)) })
		c.subtest("Placement", placement)
		c.subtest("ManyRanks", manyRanks)
		c.subtest("TwoNodes", twoNodes)
		c.subtest("Fields", fields)
		c.subtest("Sstat", sstat)
		c.subtest("Leftovers", leftovers)
		c.subtest("OutOfMemory", outOfMemory)
		c.checkNoCgroupLeft()
		check(c, "what the plugin logged", strings.Join(c.logged("acctd:"), ""), "")
	})
}

func TestGuestV2(t *testing.T) {
	standard("1").run(t, func(c *cluster) {
		_, err := os.Stat("/sys/fs/cgroup/cgroup.controllers")
		must(c, err)
		c.serve()
		c.subtest("PeakMemory", func(c *cluster) {
			cases := []testenv.PeakCase{
				{Name: "short", Bytes: 64 * mib, Args: []string{"anon=64"}},
				{Name: "file-deleted", Bytes: 8 * mib, Args: []string{"anon=8", "scratch=30"}},
				{Name: "concurrent", Bytes: 40 * mib, Args: []string{"crowd=2,20", "join"}},
			}
			peakMemory(c, cases)
		})
		c.subtest("Placement", placement)
		c.subtest("OutOfMemory", outOfMemory)
		c.subtest("DaemonDown", daemonDown)
		c.checkNoCgroupLeft()
	})
}

// stepsOf returns a script with a step for each case.
func stepsOf(cases []testenv.PeakCase) string {
	var script strings.Builder
	for _, peak := range cases {
		fmt.Fprintf(&script, "srun workload %s; rm -f workload.*.dat\n", strings.Join(peak.Args, " "))
	}
	return script.String()
}

func peakMemory(c *cluster, cases []testenv.PeakCase) {
	job := c.finish(stepsOf(cases), "--mem=2000")
	tasks, right := c.tasks(job, len(cases)+2), 0
	for i, peak := range cases {
		got := number(c.sacct(fmt.Sprintf("%s.%d", job, i), "MaxRSS")["MaxRSS"])
		c.checkNear(peak.Name+": sacct's MaxRSS", got, peak.Bytes)
		c.checkNear(peak.Name+": acctd's peak", tasks[i].MaxRSSBytes.Or(-1), peak.Bytes)
		check(c, peak.Name+": the source", tasks[i].MaxRSSSource, record.Exact)
		if testenv.NearPeak(got, peak.Bytes) {
			right++
		}
	}
	c.Logf("sacct is right on %d of %d cases", right, len(cases))
}

// manyRanks has the ranks take turns, so that the step's peak is far from the sum of theirs.
func manyRanks(c *cluster) {
	job := c.finish("srun flock turn workload anon=40", "-N1", "-n16")
	for _, task := range c.tasks(job+".0", 16) {
		c.checkNear("a rank's peak", task.MaxRSSBytes.Or(-1), 40*mib)
	}
	step := list[record.Step](c, "steps", "-j", job+".0")[0]
	check(c, "the step's source", step.MaxRSSSource, record.Exact)
	c.checkWithin("its peak", step.MaxRSSBytes.Or(-1), 40*mib, 80*mib)
}

func placement(c *cluster) {
	const ranks = 4
	job := c.finish(`for c in 1 2; do
		srun -l -n4 -c$c sh -c 'cat /proc/self/cgroup; sleep 0.3; cat /proc/self/cgroup' >placement.$c 2>&1
	done`, "-N1", "-n4", "-c2")
	ours := regexp.MustCompile(`(?m)^(\d+): \d+:(?:memory|cpuacct|cpu,cpuacct):(.*)$`)
	hierarchies := 2
	if inGuest() {
		ours, hierarchies = regexp.MustCompile(`(?m)^(\d+): 0::(.*)$`), 1
	}
	for _, name := range []string{"placement.1", "placement.2"} {
		output := c.read(name)
		lines := ours.FindAllStringSubmatch(output, -1)
		check(c, "the number of cgroups in "+name, len(lines), 2*hierarchies*ranks)
		for _, line := range lines {
			check(c, "the cgroup of rank "+line[1], filepath.Base(line[2]), "task_"+line[1])
		}
		check(c, "an error in\n"+output, strings.Contains(output, "error"), false)
	}
	for _, task := range c.tasks(job, 2*ranks+2) {
		check(c, "the state of "+task.Step, task.State, record.Completed)
	}
	check(c, "the errors of the steps and their epilogs", strings.Join(c.logged("["+job+".", "error"), ""), "")
}

func twoNodes(c *cluster) {
	layouts := []struct {
		name  string
		heavy int64
		nodes string // of ranks 0 to 5
	}{{"block", 4, "111222"}, {"cyclic", 3, "121212"}}
	for _, layout := range layouts {
		script := fmt.Sprintf("srun -m %s workload anon=10 rank=%d anon=90", layout.name, layout.heavy)
		job := c.finish(script, "-N2", "--ntasks-per-node=3")
		step := c.sacct(job+".0", "MaxRSS,MaxRSSTask,MaxRSSNode,AveRSS")
		c.checkNear(layout.name+": MaxRSS", number(step["MaxRSS"]), 100*mib)
		c.checkNear(layout.name+": AveRSS", number(step["AveRSS"]), 25*mib)
		check(c, layout.name+": MaxRSSTask", number(step["MaxRSSTask"]), layout.heavy)
		check(c, layout.name+": MaxRSSNode", step["MaxRSSNode"], "node2")
		tasks := c.tasks(job+".0", 6)
		for rank, task := range tasks {
			what, want := fmt.Sprintf("%s: rank %d", layout.name, rank), int64(10*mib)
			if int64(rank) == layout.heavy {
				want = 100 * mib
			}
			check(c, what, task.Rank, record.Known(int64(rank)))
			check(c, what+"'s node", task.Node, "node"+layout.nodes[rank:rank+1])
			check(c, what+"'s job", task.JobKey, tasks[0].JobKey)
			c.checkNear(what+"'s peak", task.MaxRSSBytes.Or(-1), want)
		}
	}
}

// fields has a different rank use the most of each of sacct's figures. No rank lives until a periodic poll.
func fields(c *cluster) {
	job := c.finish(`cp "$(command -v workload)" cold; sync cold
		dd if=cold iflag=nocache count=0
		srun sh -c 'case $SLURM_PROCID in
			0) exec workload burn=700 orphan=1,1000;;
			1) exec workload burn=500 scratch=40;;
			2) workload burn=500; exec dd if=/dev/zero of=/dev/null bs=1M count=30;;
			3) exec ./cold burn=100 anon=70;;
		esac'`, "-N1", "-n4")
	step := c.sacct(job+".0", "MaxDiskWrite,MaxDiskWriteTask,MaxDiskRead,MaxDiskReadTask,AveDiskWrite,"+
		"MaxVMSize,MaxVMSizeTask,MaxPages,MinCPUTask,TotalCPU,TRESUsageInTot")
	c.checkNear("MaxDiskWrite", number(step["MaxDiskWrite"]), 40*mib)
	c.checkNear("AveDiskWrite", number(step["AveDiskWrite"]), 70*mib/4)
	c.checkNear("MaxDiskRead", number(step["MaxDiskRead"]), 30*mib)
	c.checkWithin("MaxVMSize", number(step["MaxVMSize"]), 70*mib, 80*mib)
	ranks := map[string]string{"MaxDiskWriteTask": "1", "MaxDiskReadTask": "2", "MaxVMSizeTask": "3", "MinCPUTask": "3"}
	for field, rank := range ranks {
		check(c, field, step[field], rank)
	}

	var cpuMS, faults int64
	tasks := c.tasks(job+".0", 4)
	for _, task := range tasks {
		cpuMS += task.CPUUS().Or(0) / 1000
		faults = max(faults, task.MajorFaults.Or(-1))
	}
	c.checkWithin("the CPU time of the rank with an orphan", tasks[0].CPUUS().Or(-1)/1000, 1700, 2200)
	c.checkWithin("TotalCPU", number(step["TotalCPU"]), cpuMS-550, cpuMS+550)
	c.checkWithin("the cpu of TRESUsageInTot", tres(step["TRESUsageInTot"], "cpu"), cpuMS-1000, cpuMS+1000)
	c.checkWithin("the most major faults", faults, 1, 1000)
	check(c, "MaxPages", number(step["MaxPages"]), faults)
	c.checkNear("acctd's bytes written", tasks[1].WriteBytes.Or(-1), 40*mib)
	c.checkNear("acctd's bytes read", tasks[2].ReadBytes.Or(-1), 30*mib)
	c.checkWithin("the bytes written by another rank", tasks[3].WriteBytes.Or(-1), 0, 64<<10)
}

func sstat(c *cluster) {
	job := c.submit(`srun sh -c 'workload burn=1100 rank=1 anon=80 rank=1 scratch=20; `+announceAndBlock+`'`,
		"-N2", "-n2")
	c.awaitBlocked(job, 2)
	step := c.sstat(job+".0", "MaxRSS,MaxRSSTask,MaxRSSNode,AveRSS,AveCPU,MaxDiskWrite,MaxVMSize,NTasks")
	c.checkNear("MaxRSS of a spike that is over", number(step["MaxRSS"]), 80*mib)
	c.checkNear("AveRSS, which is current", number(step["AveRSS"]), 0)
	c.checkNear("MaxDiskWrite", number(step["MaxDiskWrite"]), 20*mib)
	c.checkWithin("MaxVMSize", number(step["MaxVMSize"]), 100*mib, 110*mib)
	c.checkWithin("AveCPU", number(step["AveCPU"]), 1000, 2000)
	check(c, "the task, node and count", step["MaxRSSTask"]+" "+step["MaxRSSNode"]+" "+step["NTasks"], "1 node2 2")
	c.do("scancel", job)
	c.awaitEnd(job)
}

// leftovers has rank 0 leave a process that grows only once Slurm has taken that rank's figures.
func leftovers(c *cluster) {
	job := c.submit(`srun sh -c 'if [ $SLURM_PROCID = 1 ]; then until [ -e grown ]; do sleep 0.1; done; exit; fi
		setsid sh -c "until [ -e grow ]; do sleep 0.1; done; workload anon=60; touch grown; sleep 900" >/dev/null 2>&1 &
		`+strings.Split(announceAndBlock, ";")[0]+`'`, "-N1", "-n2")
	c.awaitBlocked(job, 1)
	c.await("the end of rank 0", func() bool { return c.sstat(job+".0", "NTasks")["NTasks"] == "1" })
	must(c, os.WriteFile(filepath.Join(c.work, "grow"), nil, 0o644))
	c.awaitEnd(job)
	tasks := c.tasks(job+".0", 2)
	c.checkNear("acctd's peak", tasks[0].MaxRSSBytes.Or(-1), 61*mib)
	c.checkWithin("sacct's earlier MaxRSS", number(c.sacct(job+".0", "MaxRSS")["MaxRSS"]), 1, 10*mib)
	for rank, task := range tasks {
		check(c, "leftovers of rank "+strconv.Itoa(rank), task.Flags.Has(record.Leftovers), rank == 0)
		check(c, "its state", task.State, record.Completed)
	}
}

// outOfMemory has the killed rank end first, since Slurm looks for OOM kills only at the first exit.
func outOfMemory(c *cluster) {
	job := c.finish(`srun --mem=60 sh -c 'if [ $SLURM_PROCID = 1 ]; then echo $$ >victim; exec workload anon=200; fi
		until [ -s victim ] && read pid <victim && [ ! -e /proc/$pid ]; do sleep 0.2; done'`, "-N1", "-n2", "--mem=500")
	check(c, "sacct's state", c.sacct(job+".0", "MaxRSS")["State"], "OUT_OF_MEMORY")
	tasks := c.tasks(job+".0", 2)
	check(c, "the killed rank's state", tasks[1].State, record.OutOfMemory)
	check(c, "its signal", tasks[1].Signal, record.Known(9))
	check(c, "its OOM kills", tasks[1].OOMKills, record.Known(1))
	check(c, "that the time of the kill is known", tasks[1].FirstOOMAt.Known(), true)
	c.checkWithin("its peak", tasks[1].MaxRSSBytes.Or(-1), 50*mib, 61*mib)
	check(c, "its sibling's OOM kills", tasks[0].OOMKills, record.Known(0))
	check(c, "the step's state", list[record.Step](c, "steps", "-j", job+".0")[0].State, record.OutOfMemory)
}

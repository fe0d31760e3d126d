//go:build slurm

package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// There is no slurmdbd, which would take minutes to start under emulation. sstat shows what Slurm gets.
func TestSystemdV2(t *testing.T) {
	options := []string{"-o", "PrologFlags=Contain", "-o", "cgroup:ConstrainSwapSpace=yes"}
	site{params: longTimeout, options: options}.run(t, func(c *cluster) {
		job := c.submit(`srun workload anon=8 scratch=30
			srun --mem=40 workload anon=100
			srun sh -c 'workload anon=64; cat /proc/self/cgroup >cgroup; `+announceAndBlock+`'`, "--mem=300")
		c.awaitBlocked(job, 1)
		c.checkNear("sstat's MaxRSS", number(c.sstat(job+".2", "MaxRSS")["MaxRSS"]), 64*mib)
		cgroup := strings.TrimSpace(c.read("cgroup"))
		check(c, "that "+cgroup+" is in systemd's scope", strings.Contains(cgroup, "slurmstepd.scope/"), true)
		check(c, "its name", filepath.Base(cgroup), "task_0")
		c.do("scancel", job)

		tasks := c.tasks(job, 5)
		c.checkNear("the peak beside page cache", tasks[0].MaxRSSBytes.Or(-1), 8*mib)
		check(c, "the state of the step with too little memory", tasks[1].State, record.OutOfMemory)
		c.checkNear("the peak of a spike", tasks[2].MaxRSSBytes.Or(-1), 64*mib)
		whole := list[record.Job](c, "jobs", "-j", job)[0]
		check(c, "the source of the job's peak", whole.MaxRSSSource, record.Exact)
		check(c, "the job", c.do(testenv.Acctd(c), "acct", "-nXP", "-o", "State,ReqMem"), "CANCELLED|300M")
		c.checkNoCgroupLeft()
		check(c, "what the plugin logged", strings.Join(c.logged("acctd:"), ""), "")
	})
}

//go:build slurm

package e2e

import (
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/acctd/acctd/record"
)

// profileAddress is on the box's own loopback.
const profileAddress = "127.0.0.1:18086"

// TestSiteLosesNothing checks that Slurm's other accounting plugins and OverMemoryKill work beside acctd. It
// also covers the smallest set-up, in which spank_acctd.so is not loaded.
func TestSiteLosesNothing(t *testing.T) {
	site{params: longTimeout + ",OverMemoryKill", noSPANK: true, counters: true, options: []string{
		"--dbd", "-o", "cgroup:ConstrainRAMSpace=no", "-o", "GresTypes=gpu",
		"-o", "AccountingStorageTRES=gres/gpu,fs/lustre,ic/sysfs",
		"-o", "AcctGatherEnergyType=acct_gather_energy/mock",
		"-o", "AcctGatherFilesystemType=acct_gather_filesystem/mock",
		"-o", "AcctGatherInterconnectType=acct_gather_interconnect/sysfs", "-o", "acct_gather:SysfsInterfaces=lo",
		"-o", "AcctGatherProfileType=acct_gather_profile/influxdb",
		"-o", "acct_gather:ProfileInfluxDBHost=http://" + profileAddress,
		"-o", "acct_gather:ProfileInfluxDBDatabase=slurm", "-o", "acct_gather:ProfileInfluxDBRTPolicy=autogen",
	}}.run(t, func(c *cluster) {
		c.serve()
		points := c.serveProfilePoints()
		c.subtest("Counters", counters)
		c.subtest("Profile", func(c *cluster) { profile(c, points) })
		c.subtest("OverMemoryKill", overMemoryKill)
		c.checkNoCgroupLeft()
	})
}

func counters(c *cluster) {
	job := c.submit(`srun sh -c 'workload anon=30; `+announceAndBlock+`'`, "-n2")
	c.awaitBlocked(job, 2)
	c.await("sstat to count packets", func() bool {
		return tres(c.sstat(job+".0", "TRESUsageInMax")["TRESUsageInMax"], "ic/sysfs") > 0
	})
	check(c, "sstat's energy", number(c.sstat(job+".0", "ConsumedEnergy")["ConsumedEnergy"]), 420)
	c.do("scancel", job)
	step := c.sacct(job+".0", "MaxRSS,ConsumedEnergyRaw,TRESUsageInTot,TRESUsageInMax,TRESUsageOutMax")
	c.checkNear("MaxRSS", number(step["MaxRSS"]), 30*mib)
	check(c, "ConsumedEnergyRaw", step["ConsumedEnergyRaw"], "420")
	check(c, "the total energy", tres(step["TRESUsageInTot"], "energy"), 420)
	check(c, "the most power", tres(step["TRESUsageOutMax"], "energy"), 60)
	check(c, "the bytes from Lustre", tres(step["TRESUsageInMax"], "fs/lustre"), 3*mib)
	check(c, "the bytes to Lustre", tres(step["TRESUsageOutMax"], "fs/lustre"), 5*mib)
	check(c, "that the interconnect was counted", tres(step["TRESUsageInMax"], "ic/sysfs") > 0, true)
	if c.release() >= 2302 {
		check(c, "the GPU memory", tres(step["TRESUsageInMax"], "gres/gpumem"), 7*mib)
	}
	for _, task := range c.tasks(job+".0", 2) {
		c.checkNear("acctd's peak", task.MaxRSSBytes.Or(-1), 30*mib)
		check(c, "its source", task.MaxRSSSource, record.Exact)
	}
}

// serveProfilePoints answers Slurm's profile plugin, which in 24.11 crashes slurmstepd if nothing does.
// The function that it returns gives the points since its last call.
func (c *cluster) serveProfilePoints() func() string {
	var mutex sync.Mutex
	var points strings.Builder
	listener, err := net.Listen("tcp", profileAddress)
	must(c, err)
	c.Cleanup(func() { _ = listener.Close() })
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			mutex.Lock()
			defer mutex.Unlock()
			_, _ = io.Copy(&points, r.Body)
			w.WriteHeader(http.StatusNoContent)
		}))
	}()
	return func() string {
		mutex.Lock()
		defer mutex.Unlock()
		defer points.Reset()
		return points.String()
	}
}

func profile(c *cluster, points func() string) {
	points()
	c.finish("srun --profile=task --acctg-freq=task=1 workload anon=30 hold=6000")
	// At the default frequency there would be no poll while the memory is held.
	text := points()
	holding := regexp.MustCompile(`\bRSS(,\S+ value)?=3[01]\d\d\d\b`).FindAllString(text, -1)
	if len(holding) < 2 {
		c.Errorf("%d points show the task's memory, want one for each second:\n%s", len(holding), text)
	}
}

func overMemoryKill(c *cluster) {
	job := c.finish("srun --acctg-freq=task=1 --mem=30 workload anon=100 hold=900000", "--mem=300")
	check(c, "that Slurm logged the kill", len(c.logged("["+job+".0]", "exceeded memory limit")) > 0, true)
	c.checkNear("MaxRSS", number(c.sacct(job+".0", "MaxRSS")["MaxRSS"]), 100*mib)
}

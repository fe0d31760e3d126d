//go:build slurm

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/acctd/acctd/record"
)

// BenchmarkAddedCPU runs `srun -n64 true` in turn on three clusters that are up side by side, and
// compares the CPU time of everything in their boxes: Slurm's daemons, the tasks and acctd.
func BenchmarkAddedCPU(b *testing.B) {
	work := os.Getenv(workEnv)
	if work != "" {
		runSteps(&cluster{TB: b, work: work, daemon: new(daemon)})
		return
	}
	clusters := []*stepRunner{
		startStepRunner(b, site{gatherType: "none"}),
		startStepRunner(b, site{gatherType: "cgroup"}),
		startStepRunner(b, site{params: longTimeout}),
	}
	var first, last [3]float64
	for range 3 {
		for i, runner := range clusters {
			first[i] = runner.step(b)
		}
	}
	for b.Loop() {
		for i, runner := range clusters {
			last[i] = runner.step(b)
		}
	}
	perStep := func(i int) float64 { return (last[i] - first[i]) / float64(b.N) }
	stock, acctd := perStep(1)-perStep(0), perStep(2)-perStep(0)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(perStep(0), "bare-ms")
	b.ReportMetric(stock, "stock-added-ms")
	b.ReportMetric(acctd, "acctd-added-ms")
	b.ReportMetric(acctd/stock, "acctd/stock")
}

// stepRunner drives [runSteps] in one cluster.
type stepRunner struct {
	requests io.WriteCloser
	replies  *bufio.Scanner
}

func startStepRunner(b *testing.B, s site) *stepRunner {
	cmd := s.command(b, "-test.run", "^$", "-test.bench", "AddedCPU", "-test.benchtime", "1x")
	cmd.Stderr = os.Stderr
	requests, err := cmd.StdinPipe()
	must(b, err)
	replies, err := cmd.StdoutPipe()
	must(b, err)
	must(b, cmd.Start())
	b.Cleanup(func() {
		_ = requests.Close()
		rest, _ := io.ReadAll(replies)
		if err := cmd.Wait(); err != nil {
			b.Errorf("%v\n%s", err, rest)
		}
	})
	return &stepRunner{requests, bufio.NewScanner(replies)}
}

// step runs one step, and returns the milliseconds of CPU that the box has used so far.
func (runner *stepRunner) step(b *testing.B) float64 {
	_, err := fmt.Fprintln(runner.requests)
	must(b, err)
	runner.replies.Scan()
	ns, err := strconv.ParseFloat(runner.replies.Text(), 64)
	must(b, err)
	return ns / 1e6
}

// runSteps runs a step for each line of its input, and answers with the box's CPU time.
func runSteps(c *cluster) {
	ours := strings.Contains(c.read(os.Getenv("SLURM_CONF")), "jobacct_gather/acctd")
	if ours {
		c.serve()
	}
	steps := 0
	for requests := bufio.NewScanner(os.Stdin); requests.Scan(); steps++ {
		c.do("srun", "-n64", "true")
		fmt.Print(c.read("/sys/fs/cgroup/cpuacct/cpuacct.usage"))
	}
	if !ours {
		return
	}
	check(c, "what the plugin logged", strings.Join(c.logged("acctd:"), ""), "")
	exact := 0
	for _, task := range list[record.Task](c, "tasks") {
		if task.State == record.Completed && task.MaxRSSSource == record.Exact {
			exact++
		}
	}
	check(c, "the number of exact records", exact, 64*steps)
}

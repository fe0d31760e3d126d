//go:build slurm

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// stalePlugins builds the plugins against the host's Slurm, as if that had another micro version. To the
// other suites, which have later releases, they are stale by years.
func stalePlugins(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(testenv.Root(t), "plugins", "stale-"+suite())
	if os.Getenv(workEnv) != "" {
		return dir
	}
	must(t, os.MkdirAll(filepath.Join(dir, "slurm"), 0o755))
	header := "#include_next <slurm/slurm_version.h>\n#undef SLURM_VERSION_NUMBER\n#define SLURM_VERSION_NUMBER 0x160500\n"
	must(t, os.WriteFile(filepath.Join(dir, "slurm", "slurm_version.h"), []byte(header), 0o644))
	build := exec.Command("make", "-C", filepath.Join(testenv.Root(t), "slurm"), "OUT="+dir, "CPPFLAGS=-I"+dir, "CFLAGS=-O0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return dir
}

func TestSlurmUpgradedWithoutThePlugin(t *testing.T) {
	s := standard("1")
	s.plugins = stalePlugins(t)
	s.run(t, func(c *cluster) {
		c.serve()
		job := c.finish("srun --acctg-freq=task=1 workload anon=50 hold=4000")
		step := c.sacct(job+".0", "MaxRSS")
		check(c, "the step's state", step["State"], "COMPLETED")
		c.checkWithin("the MaxRSS from Slurm's own gatherer", number(step["MaxRSS"]), 50*mib, 60*mib)
		check(c, "the warnings of the step", len(c.logged("["+job+".0]", "stands in until it is rebuilt")), 1)
		if suite() != "host" { // Slurm takes a SPANK plugin only from its own major release
			check(c, "the number of records", len(list[record.Task](c, "tasks")), 0)
			return
		}
		task := c.tasks(job+".0", 1)[0]
		c.checkNear("acctd's peak", task.MaxRSSBytes.Or(-1), 50*mib)
		check(c, "its source", task.MaxRSSSource, record.Exact)
	})
}

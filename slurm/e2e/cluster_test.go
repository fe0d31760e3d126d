//go:build slurm

// Package e2e tests the plugin and the daemon against real Slurm. Run it with scripts/test-slurm.
package e2e

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// workEnv names the work directory, and tells a test that it is already inside its cluster.
const workEnv = "ACCTD_TEST_SLURM_WORK"

// longTimeout keeps a loaded machine from making the plugin fall back where a test expects the daemon.
const longTimeout = "acctd_timeout_ms=30000"

// site describes how a test's cluster differs from slurm-up's defaults.
type site struct {
	gatherType string // the name of the jobacct_gather plugin; empty for acctd
	trial      bool   // load spank_acctd.so beside another gatherer
	params     string // more JobAcctGatherParams
	noSPANK    bool
	plugins    string   // the directory of acctd's plugins, if not the suite's own
	counters   bool     // load the mock energy, filesystem and GPU plugins
	options    []string // more options for scripts/slurm-up
}

func suite() string { return os.Getenv("ACCTD_TEST_SLURM") }

func inGuest() bool { return suite() == "guest" || suite() == "systemd" }

func pluginDir(tb testing.TB) string { return filepath.Join(testenv.Root(tb), "plugins", suite()) }

// command returns a command that runs this test binary with the given flags inside a new cluster.
func (s site) command(tb testing.TB, flags ...string) *exec.Cmd {
	tb.Helper()
	testenv.NeedRoot(tb)
	testenv.Need(tb, suite() != "", "scripts/test-slurm to build the plugins")
	work, err := os.MkdirTemp(testenv.Root(tb), "work")
	must(tb, err)
	must(tb, os.Chmod(work, 0o777|os.ModeSticky))

	args := []string{"scripts/cgroup-box", "scripts/slurm-root", suite()}
	switch suite() {
	case "host":
		args = args[:1]
	case "guest":
		args = []string{"scripts/cgroup-vm"}
	case "systemd":
		args = []string{"scripts/cgroup-vm", "--systemd", "scripts/slurm-node", testenv.Acctd(tb), "scripts/slurm-root", "forky"}
		must(tb, os.Symlink("/run/acctd/acctd.sock", filepath.Join(work, "socket")))
		must(tb, os.Symlink("/var/lib/acctd", filepath.Join(work, "state")))
	}
	args = append(args, "scripts/slurm-up", "--plugins", cmp.Or(s.plugins, pluginDir(tb)))
	if s.counters {
		args = append(args, "--plugins", filepath.Join(pluginDir(tb), "counters"))
	}
	params := fmt.Sprintf("acctd_socket=%s/socket,acctd_spool=%[1]s/state/slurm-spool,%s", work, s.params)
	args = append(args, "-o", "JobAcctGatherType=jobacct_gather/"+cmp.Or(s.gatherType, "acctd"),
		"-o", "JobAcctGatherParams="+params)
	if s.trial || s.gatherType == "" && !s.noSPANK {
		stack := filepath.Join(work, "plugstack.conf")
		must(tb, os.WriteFile(stack, []byte("optional spank_acctd.so\n"), 0o644))
		args = append(args, "--plugstack", stack)
	}
	args = slices.Concat(args, s.options, []string{"--", os.Args[0]}, flags)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = testenv.Root(tb), append(os.Environ(), workEnv+"="+work)
	return cmd
}

// run calls test inside a cluster of its own, by running the calling test again in there.
func (s site) run(t *testing.T, test func(*cluster)) {
	t.Helper()
	work := os.Getenv(workEnv)
	if work != "" {
		test(&cluster{TB: t, work: work, daemon: new(daemon)})
		return
	}
	t.Parallel()
	pattern := "^" + t.Name() + "$"
	if _, subtests, ok := strings.Cut(flagValue("test.run"), "/"); ok {
		pattern += "/" + subtests
	}
	output, err := s.command(t, "-test.run", pattern, "-test.v").CombinedOutput()
	if err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name()+" ")) {
		t.Fatalf("%v\n%s", err, output)
	}
	t.Logf("\n%s", output)
}

// cluster is a running Slurm, seen from inside its box.
type cluster struct {
	testing.TB
	work   string
	daemon *daemon
}

func (c *cluster) subtest(name string, test func(*cluster)) {
	c.TB.(*testing.T).Run(name, func(t *testing.T) { test(&cluster{t, c.work, c.daemon}) })
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func (c *cluster) await(what string, done func() bool) {
	c.Helper()
	testenv.Await(c, what, func() bool {
		if done() {
			return true
		}
		if inGuest() { // Each check runs a program, and a loop of them would take half of the guest's CPU.
			time.Sleep(time.Second)
		}
		return false
	})
}

func (c *cluster) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir = c.work
	cmd.Env = append(os.Environ(), "PATH="+os.Getenv("ACCTD_TEST_BIN")+":"+os.Getenv("PATH"),
		"ACCTD_SOCKET="+filepath.Join(c.work, "socket"), "ACCTD_STATE_DIR="+filepath.Join(c.work, "state"),
		"ACCTD_CONFIG=/dev/null")
	return cmd
}

// output runs a command that must succeed, and returns its standard output.
func (c *cluster) output(cmd *exec.Cmd) string {
	c.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		c.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

func (c *cluster) do(name string, args ...string) string {
	c.Helper()
	return c.output(c.command(name, args...))
}

// submit returns the id of a new batch job.
func (c *cluster) submit(script string, options ...string) string {
	c.Helper()
	return c.do("sbatch", slices.Concat([]string{"--parsable", "--wrap", script}, options)...)
}

// announceAndBlock is a shell command that leaves a marker file for its task and then blocks until it is killed.
const announceAndBlock = `touch blocked.$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}.$SLURM_PROCID; exec sleep 900`

// awaitBlocked waits until that many tasks of a job, over all its attempts, have run [announceAndBlock].
func (c *cluster) awaitBlocked(job string, tasks int) {
	c.Helper()
	c.await(fmt.Sprintf("%d tasks of job %s", tasks, job), func() bool {
		markers, _ := filepath.Glob(filepath.Join(c.work, "blocked."+job+".*"))
		return len(markers) >= tasks
	})
}

// awaitEnd waits until jobs have left the queue, and so their slurmstepd have reported all records.
func (c *cluster) awaitEnd(jobs ...string) {
	c.Helper()
	c.await("the end of jobs "+strings.Join(jobs, ","), func() bool {
		queued := strings.FieldsFunc(c.do("squeue", "-h", "-o", "%A %F"), func(r rune) bool { return r <= ' ' })
		return !slices.ContainsFunc(jobs, func(job string) bool { return slices.Contains(queued, job) })
	})
}

// finish runs a batch job to its end, and returns its id.
func (c *cluster) finish(script string, options ...string) string {
	c.Helper()
	job := c.submit(script, options...)
	c.awaitEnd(job)
	return job
}

// requeue requeues running jobs, and lets them start again without Slurm's delay of two minutes.
func (c *cluster) requeue(jobs ...string) {
	c.Helper()
	c.do("scontrol", "requeue", strings.Join(jobs, ","))
	for _, job := range jobs {
		c.await("the requeue of "+job, func() bool { return c.do("squeue", "-h", "-j", job, "-o", "%t") == "PD" })
		c.do("scontrol", "update", "JobId="+job, "StartTime=now+2")
	}
}

func (c *cluster) read(name string) string {
	c.Helper()
	if !filepath.IsAbs(name) {
		name = filepath.Join(c.work, name)
	}
	text, err := os.ReadFile(name)
	must(c, err)
	return string(text)
}

func slurmDir() string { return filepath.Dir(os.Getenv("SLURM_CONF")) }

// logged returns the lines of slurmstepd's log that hold all the given texts.
func (c *cluster) logged(texts ...string) (lines []string) {
	for line := range strings.Lines(c.read(filepath.Join(slurmDir(), "slurmstepd.log"))) {
		if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) }) {
			lines = append(lines, line)
		}
	}
	return lines
}

// release returns Slurm's version as 2205 for 22.05.
func (c *cluster) release() int {
	version := strings.Fields(c.do("sinfo", "--version"))[1]
	release, err := strconv.Atoi(strings.Replace(version[:5], ".", "", 1))
	must(c, err)
	return release
}

func (c *cluster) checkNoCgroupLeft() {
	c.Helper()
	var left []string
	defer func() {
		for _, dir := range left {
			threads, _ := os.ReadFile(filepath.Join(dir, "tasks"))
			c.Logf("%s is left, with the threads %q", dir, threads)
		}
	}()
	c.await("Slurm to remove all cgroups of jobs", func() bool {
		left = nil
		_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry os.DirEntry, _ error) error {
			if kind, _, _ := strings.Cut(entry.Name(), "_"); entry.IsDir() && (kind == "job" || kind == "step" || kind == "task") {
				left = append(left, path)
			}
			return nil
		})
		return len(left) == 0
	})
}

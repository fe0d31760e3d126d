//go:build slurm

package e2e

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// daemon is the one acctd that serves all nodes of a cluster.
type daemon struct{ cmd *exec.Cmd }

func (c *cluster) startDaemon() {
	c.Helper()
	log, err := os.OpenFile(filepath.Join(c.work, "acctd.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	must(c, err)
	defer log.Close()
	c.daemon.cmd = c.command(testenv.Acctd(c), "serve")
	c.daemon.cmd.Stderr = log
	must(c, c.daemon.cmd.Start())
	c.await("the daemon", func() bool {
		conn, err := net.Dial("unix", filepath.Join(c.work, "socket"))
		if err != nil {
			return false
		}
		defer conn.Close()
		_, _ = conn.Write([]byte(`{"v":1,"op":"hello"}` + "\n"))
		_, err = conn.Read(make([]byte, 64))
		return err == nil
	})
}

// serve runs the daemon until the test ends, and then checks that it has logged no error.
func (c *cluster) serve() {
	c.startDaemon()
	c.Cleanup(func() {
		if c.daemon.cmd != nil {
			c.stopDaemon(syscall.SIGTERM)
		}
		log := c.read("acctd.log")
		if c.Failed() || strings.Contains(log, "level=ERROR") {
			c.Errorf("the daemon's log:\n%s\n%s", log, c.slurmState())
		}
	})
}

// slurmState returns what may explain a job that did not start or end.
func (c *cluster) slurmState() string {
	state, _ := c.command("sh", "-c", `sinfo -N -o '%N %t %E'; squeue -o '%i %t %r %N'
		tail -n 3 $(ls -t slurm-*.out | head -n 12) /dev/null
		cd "$0" && tail -n 40 slurmctld.log slurmstepd.log`, slurmDir()).CombinedOutput()
	return string(state)
}

func (c *cluster) stopDaemon(signal syscall.Signal) {
	must(c, c.daemon.cmd.Process.Signal(signal))
	_ = c.daemon.cmd.Process.Signal(syscall.SIGCONT)
	_ = c.daemon.cmd.Wait()
	c.daemon.cmd = nil
}

func (c *cluster) spooled() []string {
	files, _ := filepath.Glob(filepath.Join(c.work, "state", "slurm-spool", "*"))
	return files
}

func (c *cluster) awaitEmptySpool() {
	c.Helper()
	c.await("the daemon to empty the spool", func() bool { return len(c.spooled()) == 0 })
}

func list[T any](c *cluster, args ...string) (records []T) {
	c.Helper()
	for line := range strings.Lines(c.do(testenv.Acctd(c), append(args, "--json", "--duplicates")...)) {
		var one T
		must(c, json.Unmarshal([]byte(line), &one))
		records = append(records, one)
	}
	return records
}

// tasks returns the records of JOB or JOB.STEP, which must be that many.
func (c *cluster) tasks(id string, want int) (tasks []record.Task) {
	c.Helper()
	// A job can leave the queue before its extern step has ended.
	c.await("the final records of "+id, func() bool {
		tasks = list[record.Task](c, "tasks", "-j", id)
		running := func(task record.Task) bool { return !task.State.Final() }
		return len(tasks) >= want && !slices.ContainsFunc(tasks, running)
	})
	if len(tasks) != want {
		c.Fatalf("%s has %d task records, want %d: %+v", id, len(tasks), want, tasks)
	}
	return tasks
}

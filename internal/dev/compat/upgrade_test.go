//go:build upgrade

package compat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// builds returns the paths of the last release's acctd, which scripts/test-upgrade builds, and of this one.
func builds(t *testing.T) (released, current string) {
	released = os.Getenv("ACCTD_TEST_RELEASE")
	testenv.Need(t, released != "", "to be run by scripts/test-upgrade")
	return released, testenv.Acctd(t)
}

// node is a state directory, a socket and a configuration that any build can use.
type node struct {
	*testing.T
	dir string
}

func newNode(t *testing.T, settings string) node {
	dir, err := os.MkdirTemp("", "upgrade") // the path of a socket must be short
	must(t, err)
	t.Cleanup(func() {
		if notes, err := os.Readlink(dir + "/state/n1/notes"); err == nil {
			_ = os.RemoveAll(notes)
		}
		_ = os.RemoveAll(dir)
	})
	text := "node='n1'\nstate_dir='state'\nsocket='s'\npeak='estimate'\n" + settings
	must(t, os.WriteFile(dir+"/acctd.toml", []byte(text), 0o600))
	return node{t, dir}
}

func (n node) command(build string, args ...string) *exec.Cmd {
	cmd := exec.Command(build, args...)
	cmd.Dir = n.dir
	cmd.Env = append(os.Environ(), "HOME="+n.dir, "ACCTD_CONFIG="+n.dir+"/acctd.toml")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (n node) run(build string, args ...string) []byte {
	n.Helper()
	cmd := n.command(build, args...)
	cmd.Stderr = n.Output()
	out, err := cmd.Output()
	must(n.T, err)
	return out
}

// serve starts a daemon, and returns the function that stops it.
func (n node) serve(build string) (stop func()) {
	daemon := n.command(build, "serve")
	daemon.Stderr = n.Output()
	must(n.T, daemon.Start())
	stop = func() {
		_ = daemon.Process.Signal(syscall.SIGTERM)
		_ = daemon.Wait()
	}
	n.Cleanup(stop)
	testenv.Await(n, "the daemon", func() bool { return n.command(build, "status").Run() == nil })
	return stop
}

// wantFailedTask waits for a job's one task to end, and requires it to have figures and the exit code 3.
func (n node) wantFailedTask(build, job string, flags ...string) {
	n.Helper()
	var task record.Task
	var out []byte
	testenv.Await(n, "the final record of "+job, func() bool {
		out, _ = n.command(build, append([]string{"tasks", "--json", "-j", job}, flags...)...).Output()
		first, _, _ := bytes.Cut(out, []byte("\n"))
		return json.Unmarshal(first, &task) == nil && task.State.Final()
	})
	whole := task.ExitCode == record.Known(3) && task.MaxRSSBytes.Or(0) > 0 && task.CPUUS().Or(0) > 0
	if !whole || bytes.Count(out, []byte("\n")) != 1 {
		n.Errorf("%s lists job %s as %s", build, job, out)
	}
}

// fail runs a task through exec, or through run, that exits with 3.
func (n node) fail(build, command, job string) {
	n.Helper()
	cmd := n.command(build, command, "--job", job, "--", "sh", "-c", "exit 3")
	if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 3 || bytes.Contains(out, []byte("acctd:")) {
		n.Errorf("%s %s: %v: %s", build, command, cmd.ProcessState, out)
	}
}

func TestUpgradeMixesClientsAndDaemons(t *testing.T) {
	released, current := builds(t)
	for _, pair := range [][2]string{{released, current}, {current, released}} {
		client, daemon := pair[0], pair[1]
		n := newNode(t, "")
		n.serve(daemon)
		for _, command := range []string{"exec", "run"} {
			n.fail(client, command, command)
			n.wantFailedTask(daemon, command)
		}
	}
}

func TestUpgradeUnderARunningTask(t *testing.T) {
	released, current := builds(t)
	for _, endsInBetween := range []bool{false, true} {
		n := newNode(t, "")
		stop := n.serve(released)
		rank := n.command(released, "exec", "--job", "j", "--", "sh", "-c", "touch started; read -r line; exit 3")
		input, err := rank.StdinPipe()
		must(t, err)
		must(t, rank.Start())
		testenv.Await(t, "the task", func() bool {
			_, err := os.Stat(filepath.Join(n.dir, "started"))
			return err == nil
		})
		stop()
		if !endsInBetween {
			n.serve(current)
		}
		must(t, input.Close())
		_ = rank.Wait() // its exit code is checked in the record
		if endsInBetween {
			n.serve(current)
		}
		n.wantFailedTask(current, "j")
	}
}

func TestUpgradeOfTheDatabaseUnderTheReleasedDaemon(t *testing.T) {
	released, current := builds(t)
	for _, start := range []func(testing.TB, ...string) *testenv.SQL{testenv.StartPostgreSQL, testenv.StartMariaDB} {
		url := start(t).URL
		n := newNode(t, fmt.Sprintf("[[sink]]\ntype='sql'\nurl=%q\n", url))
		n.serve(released)
		n.fail(released, "exec", "before")
		n.wantFailedTask(current, "before", "--db", url)
		n.run(current, "migrate", "--db", url)
		n.fail(released, "exec", "after")
		for _, reader := range []string{released, current} {
			n.wantFailedTask(reader, "before", "--db", url)
			n.wantFailedTask(reader, "after", "--db", url)
		}
	}
}

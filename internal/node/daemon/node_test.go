package daemon_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/record"
)

// node is a place for the real acctd to run: a socket, a state directory and a configuration.
type node struct {
	testing.TB
	client.Client
	dir    string
	env    []string
	cgroup *testenv.Cgroup // where clients start, if not in the test's own
	daemon *exec.Cmd
}

// newNode returns a node whose daemon is not running. Other users can enter its directory.
func newNode(tb testing.TB, config ...string) *node {
	tb.Helper()
	dir, err := os.MkdirTemp("", "node")
	must(tb, err)
	must(tb, os.Chmod(dir, 0o755))
	n := &node{TB: tb, Client: client.Client{Socket: dir + "/s"}, dir: dir}
	n.env = []string{
		"PATH=" + filepath.Dir(testenv.Acctd(tb)) + ":" + filepath.Dir(testenv.Workload(tb)) + ":" + os.Getenv("PATH"),
		"HOME=" + dir + "/home", "TMPDIR=" + dir, "ACCTD_CONFIG=" + dir + "/acctd.toml",
	}
	n.configure(config...)
	tb.Cleanup(func() {
		n.stop(syscall.SIGTERM)
		if tb.Failed() {
			tb.Logf("the daemon's log:\n%.4000s", n.read("log"))
		}
		if notes, err := os.Readlink(dir + "/state/n1/notes"); err == nil {
			_ = os.RemoveAll(notes)
		}
		_ = os.RemoveAll(dir)
	})
	return n
}

// newExactNode returns a running node that gives exact peaks, and whose clients have a cgroup to themselves.
func newExactNode(tb testing.TB, config ...string) *node {
	tb.Helper()
	testenv.NeedTracker(tb)
	cgroup := testenv.NewCgroup(tb)
	testenv.Need(tb, cgroup.Memory != cgroup.Unified,
		"memory on cgroup v1, where a cgroup with processes can have children")
	n := newNode(tb, config...)
	n.cgroup = &cgroup
	return n.start()
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func (n *node) configure(lines ...string) {
	text := "node = 'n1'\nstate_dir = 'state'\nsocket = 's'\n" + strings.Join(lines, "\n")
	must(n, os.WriteFile(n.dir+"/acctd.toml", []byte(text), 0o644))
}

func (n *node) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(n.dir, name))
	return string(text)
}

// spawn starts the daemon, and does not wait for it.
func (n *node) spawn(env ...string) {
	log, err := os.OpenFile(n.dir+"/log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(n, err)
	defer log.Close()
	n.daemon = exec.Command(testenv.Acctd(n), "serve")
	n.daemon.Env, n.daemon.Stderr = slices.Concat(n.env, env), log
	n.daemon.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(n, n.daemon.Start())
}

func (n *node) start() *node {
	n.spawn()
	testenv.Await(n, "the daemon", func() bool {
		_, err := n.Hello(n.Context())
		return err == nil
	})
	return n
}

func (n *node) signal(signal syscall.Signal) { must(n, n.daemon.Process.Signal(signal)) }

func (n *node) stop(signal syscall.Signal) {
	if n.daemon == nil {
		return
	}
	n.signal(syscall.SIGCONT)
	n.signal(signal)
	if err := n.daemon.Wait(); err != nil && signal == syscall.SIGTERM {
		n.Errorf("the daemon ended badly: %v", err)
	}
	n.daemon = nil
}

// hang stops the daemon with SIGSTOP, and returns once that has taken effect.
func (n *node) hang() {
	n.signal(syscall.SIGSTOP)
	var status syscall.WaitStatus
	_, err := syscall.Wait4(n.daemon.Process.Pid, &status, syscall.WUNTRACED, nil)
	must(n, err)
}

// command returns a shell script that runs as a client. One that begins with "exec" keeps its pid.
func (n *node) command(script string) *exec.Cmd {
	cmd := exec.Command("/bin/sh", "-c", script)
	if n.cgroup != nil {
		cmd = n.cgroup.Command("/bin/sh", "-c", script)
	}
	cmd.Env, cmd.Dir = n.env, n.dir
	return cmd
}

// outcome is how a script ended.
type outcome struct {
	stdout, stderr string
	status         syscall.WaitStatus
}

func (n *node) try(script string) outcome {
	n.Helper()
	var stdout, stderr bytes.Buffer
	cmd := n.command(script)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		n.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.Sys().(syscall.WaitStatus)}
}

// run runs a script that must succeed, and returns its output.
func (n *node) run(script string) string {
	n.Helper()
	got := n.try(script)
	if got.status != 0 {
		n.Fatalf("%s\nended with wait status %#x:\n%s%s", script, got.status, got.stdout, got.stderr)
	}
	return got.stdout
}

// held is a script that the test talks to, line by line.
type held struct {
	*exec.Cmd
	tb     testing.TB
	stdin  io.WriteCloser
	stdout *bufio.Reader
	first  string // the first line of its output
}

// hold starts a script in a process group of its own, and waits for its first line.
func (n *node) hold(script string) *held {
	n.Helper()
	h := &held{tb: n.TB, Cmd: n.command(script)}
	h.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var err error
	h.stdin, err = h.StdinPipe()
	must(n, err)
	stdout, err := h.StdoutPipe()
	must(n, err)
	h.stdout = bufio.NewReader(stdout)
	must(n, h.Start())
	n.Cleanup(func() {
		if h.ProcessState == nil {
			_ = syscall.Kill(-h.Process.Pid, syscall.SIGKILL)
			h.finish()
		}
	})
	h.first = h.line()
	return h
}

func (h *held) line() string {
	h.tb.Helper()
	line, err := h.stdout.ReadString('\n')
	must(h.tb, err)
	return strings.TrimSpace(line)
}

// pid returns the first line, for a script that printed a pid there.
func (h *held) pid() int {
	pid, err := strconv.Atoi(h.first)
	must(h.tb, err)
	return pid
}

// finish closes the script's input and waits for it.
func (h *held) finish() syscall.WaitStatus {
	_ = h.stdin.Close()
	_ = h.Wait()
	return h.ProcessState.Sys().(syscall.WaitStatus)
}

func parseLines[Row any](tb testing.TB, text string) (rows []Row) {
	tb.Helper()
	for line := range strings.Lines(text) {
		var row Row
		must(tb, json.Unmarshal([]byte(line), &row))
		rows = append(rows, row)
	}
	return rows
}

// idle waits until the daemon has committed and released everything.
func (n *node) idle() {
	n.Helper()
	testenv.Await(n, "the daemon to have no steps", func() bool {
		status, err := n.Status(n.Context())
		return err == nil && status.Steps == 0
	})
}

func (n *node) tasks(flags string) []record.Task {
	n.Helper()
	return parseLines[record.Task](n, n.run("acctd tasks --json "+flags))
}

func (n *node) steps(flags string) []record.Step {
	n.Helper()
	return parseLines[record.Step](n, n.run("acctd steps --json "+flags))
}

// onlyTask returns the one task of a job, once the daemon is idle.
func (n *node) onlyTask(job string) record.Task {
	n.Helper()
	n.idle()
	tasks := n.tasks("--duplicates -j " + job)
	if len(tasks) != 1 {
		n.Fatalf("job %s has %d records, want 1: %+v", job, len(tasks), tasks)
	}
	return tasks[0]
}

// awaitPeak waits until a poll has seen a running task hold 60 MiB.
func (n *node) awaitPeak() {
	n.Helper()
	testenv.Await(n, "a poll", func() bool {
		for live, err := range n.Live(n.Context()) {
			if err == nil && len(live.Tasks) > 0 && live.Tasks[0].Task.MaxRSSBytes.Or(0) >= 60<<20 {
				return true
			}
		}
		return false
	})
}

// wantNothingLeft checks that no cgroup, journal or note outlives the tasks.
func (n *node) wantNothingLeft() {
	n.Helper()
	n.idle()
	dirs := []string{n.dir + "/state/n1/open", n.dir + "/state/n1/notes"}
	if n.cgroup != nil {
		dirs = append(dirs, n.cgroup.Dirs()...)
	}
	var left []string
	defer func() {
		if len(left) > 0 {
			n.Log("left behind:", left)
		}
	}()
	testenv.Await(n, "everything to be removed", func() bool {
		left = nil
		for i, dir := range dirs {
			entries, err := os.ReadDir(dir)
			if !errors.Is(err, fs.ErrNotExist) {
				must(n, err)
			}
			for _, entry := range entries {
				if entry.IsDir() || i < 2 {
					left = append(left, filepath.Join(dir, entry.Name()))
				}
			}
		}
		return len(left) == 0
	})
}

func wantPeak(tb testing.TB, task record.Task, mib int64, source record.Source) {
	tb.Helper()
	if !testenv.NearPeak(task.MaxRSSBytes.Or(0), mib<<20) || task.MaxRSSSource != source {
		tb.Errorf("rank %v has a peak of %v bytes (%s), want %d MiB (%s)",
			task.Rank, task.MaxRSSBytes, task.MaxRSSSource, mib, source)
	}
}

// ending describes an outcome, such as "FAILED 3" or "FAILED signal 15".
func ending(o record.Outcome) string {
	if o.Signal.Known() {
		return fmt.Sprint(o.State, " signal ", o.Signal)
	}
	return strings.TrimSpace(fmt.Sprint(o.State, " ", o.ExitCode))
}

func want[T comparable](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantText(tb testing.TB, got string, parts ...string) {
	tb.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			tb.Errorf("no %q in:\n%s", part, got)
		}
	}
}

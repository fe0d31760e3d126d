package gather

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

const nobodyID = 65534

// ordinaryUser runs the real program without privileges.
type ordinaryUser struct {
	t      *testing.T
	home   string
	cgroup *testenv.Cgroup // to start in
}

func newOrdinaryUser(t *testing.T) *ordinaryUser {
	testenv.NeedRoot(t)
	home, err := os.MkdirTemp("", "acctd-user-")
	if err == nil {
		t.Cleanup(func() { _ = os.RemoveAll(home) })
		err = os.Chown(home, nobodyID, nobodyID)
	}
	if err != nil {
		t.Fatal(err)
	}
	return &ordinaryUser{t: t, home: home}
}

func (u *ordinaryUser) acctd(args ...string) (output string, status int) {
	u.t.Helper()
	args = append([]string{"--reuid=65534", "--regid=65534", "--clear-groups", testenv.Acctd(u.t)}, args...)
	cmd := exec.Command(testenv.NeedProgram(u.t, "setpriv"), args...)
	if u.cgroup != nil {
		cmd = u.cgroup.Command(cmd.Path, args...)
	}
	cmd.Dir = u.home
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + u.home, "ACCTD_CONFIG=" + os.DevNull, "ACCTD_SOCKET=" + u.home + "/none"}
	text, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		u.t.Fatal(err)
	}
	return string(text), cmd.ProcessState.ExitCode()
}

func (u *ordinaryUser) tasks(job string) (tasks []record.Task) {
	u.t.Helper()
	output, _ := u.acctd("tasks", "--json", "-j", job)
	for line := range strings.Lines(output) {
		var task record.Task
		if err := json.Unmarshal([]byte(line), &task); err != nil {
			u.t.Fatalf("%v in %s", err, output)
		}
		tasks = append(tasks, task)
	}
	return tasks
}

func TestUserWithoutACgroup(t *testing.T) {
	u := newOrdinaryUser(t)
	output, status := u.acctd("run", "-q", "-n", "2", "--job", "a", "--", testenv.Workload(t), "anon=100", "rank=1", "orphan=0,300")
	if status != 0 || strings.Count(output, "\n") != 1 || !strings.Contains(output, "procfs") {
		t.Errorf("status %d, and not a one-line notice: %q", status, output)
	}
	tasks := u.tasks("a")
	if len(tasks) != 2 {
		t.Fatalf("got %+v", tasks)
	}
	if peak := tasks[0].MaxRSSBytes.Or(0); tasks[0].MaxRSSSource != record.Procfs || peak < 95*oneMiB || peak > 105*oneMiB {
		t.Errorf("got %+v", tasks[0].Peak)
	}
	if !tasks[0].ReadBytes.Known() {
		t.Error("the task's I/O is unknown")
	}
	if _, err := os.Stat(filepath.Join(u.home, ".local/state/acctd")); err != nil {
		t.Error(err)
	}

	// A detached process is still counted and killed.
	output, _ = u.acctd("run", "-q", "--job", "b", "--mem", "1G", "--", "sh", "-c",
		testenv.Workload(t)+" orphan=0,300; setsid sh -c 'echo $$ >pid; exec sleep 600' & until [ -s pid ]; do sleep 0.05; done")
	orphan, _ := strconv.Atoi(awaitFile(t, filepath.Join(u.home, "pid")))
	if ProcessNow(orphan).Alive() {
		_ = syscall.Kill(orphan, syscall.SIGKILL)
		t.Error("the orphan outlived the run")
	}
	if task := u.tasks("b")[0]; !task.Flags.Has(record.Leftovers) || task.CPUUS().Or(0) < 290_000 || !strings.Contains(output, "cannot be enforced") {
		t.Errorf("got %+v after %q", task, output)
	}

	if output, status := u.acctd("run", "--peak", "exact", "--", "touch", "ran"); status != 125 || !strings.Contains(output, "not writable") {
		t.Errorf("status %d: %s", status, output)
	}
	if output, status := u.acctd("run", "--state-dir", "/", "--", "touch", "ran"); status != 125 || strings.Count(output, "\n") != 1 {
		t.Errorf("a read-only state directory gave status %d: %s", status, output)
	}
	if _, err := os.Stat(filepath.Join(u.home, "ran")); err == nil {
		t.Error("a refused job ran")
	}
	if output, status := u.acctd("doctor"); status != 0 || !strings.Contains(output, "procfs") || !strings.Contains(output, "fix: ") {
		t.Errorf("status %d: %s", status, output)
	}
}

func TestUserInADelegatedCgroup(t *testing.T) {
	u := newOrdinaryUser(t)
	u.cgroup = new(testenv.NewCgroup(t))
	for _, dir := range u.cgroup.Dirs() {
		for _, name := range []string{"", "cgroup.procs", "cgroup.subtree_control", "tasks"} {
			_ = os.Chown(filepath.Join(dir, name), nobodyID, nobodyID)
		}
	}
	output, status := u.acctd("run", "-q", "-n", "2", "--job", "a", "--mem", "100", "--", testenv.Workload(t), "anon=16", "rank=1", "anon=200")
	tasks := u.tasks("a")
	if status != 137 || output != "" || tasks[0].MaxRSSSource != record.Estimate || tasks[0].UID != nobodyID || tasks[1].State != record.OutOfMemory {
		t.Fatalf("status %d, %q: %+v", status, output, tasks)
	}
	assertPeak(t, tasks[0].Peak, 16*oneMiB)
	for _, dir := range u.cgroup.Dirs() {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
			if entry.IsDir() && path != dir {
				t.Errorf("a cgroup is left: %s", path)
			}
			return nil
		})
	}
}

// No poll sees these tasks and they have no cgroup, so only their zombies can tell how long they waited.
func TestShortTaskWithoutACgroupHasItsRunDelay(t *testing.T) {
	u := newOrdinaryUser(t)
	onOneCPU := `exec taskset -c "$(taskset -cp $$ | grep -oE '[0-9]+$')" ` + testenv.Workload(t) + " burn=200"
	output, status := u.acctd("run", "-q", "-n", "4", "--interval", "30", "--job", "a", "--", "sh", "-c", onOneCPU)
	tasks := u.tasks("a")
	if status != 0 || len(tasks) != 4 {
		t.Fatalf("status %d, %d tasks: %s", status, len(tasks), output)
	}
	for _, task := range tasks {
		if task.RunDelayUS.Or(0) < 200_000 {
			t.Errorf("rank %s waited for %q µs", task.Rank, task.RunDelayUS)
		}
	}
}

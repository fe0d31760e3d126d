package hierarchy

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

func mounted(kind, root, point string, controllers ...string) *procfs.MountInfo {
	m := &procfs.MountInfo{FSType: kind, Root: root, MountPoint: point, SuperOptions: map[string]string{"rw": ""}}
	for _, name := range controllers {
		m.SuperOptions[name] = ""
	}
	return m
}

func TestLayouts(t *testing.T) {
	v1 := []procfs.Cgroup{
		{HierarchyID: 5, Controllers: []string{"pids"}, Path: "/a"},
		{HierarchyID: 4, Controllers: []string{"cpu", "cpuacct"}, Path: "/a"},
		{HierarchyID: 3, Controllers: []string{"memory"}, Path: "/b"},
		{Path: "/c"},
	}
	for _, c := range []struct {
		name  string
		table []*procfs.MountInfo
		lines []procfs.Cgroup
		want  Address
	}{
		{"v2", []*procfs.MountInfo{mounted("cgroup2", "/", "/cg")}, v1[3:], Address{{unified | memory, "/cg/c", 0}}},
		{"v1", []*procfs.MountInfo{mounted("cgroup", "/", "/cg/cpu", "cpu", "cpuacct"), mounted("cgroup", "/", "/cg/m", "memory"), mounted("cgroup", "/", "/cg/p", "pids")},
			v1, Address{{memory, "/cg/m/b", 0}, {cpuacct, "/cg/cpu/a", 0}}},
		{"hybrid", []*procfs.MountInfo{mounted("cgroup", "/", "/cg/m", "memory"), mounted("cgroup2", "/", "/cg/u")},
			v1, Address{{unified, "/cg/u/c", 0}, {memory, "/cg/m/b", 0}}},
		{"v1", []*procfs.MountInfo{mounted("cgroup", "/b", "/container", "memory")}, v1, Address{{memory, "/container", 0}}},
		{"v1", []*procfs.MountInfo{mounted("cgroup", "/bb", "/other", "memory")}, v1, nil},
		{"v2", []*procfs.MountInfo{mounted("cgroup2", "/", "/cg")}, []procfs.Cgroup{{Path: "/../outside"}}, nil},
		{"none", []*procfs.MountInfo{mounted("ext4", "/", "/")}, v1, nil},
	} {
		layout := layoutOf(c.table)
		if got := layout.resolve(c.lines); layout.String() != c.name || !reflect.DeepEqual(got, c.want) {
			t.Errorf("got %s and %v, want %s and %v", layout, got, c.name, c.want)
		}
	}
}

func TestEachHierarchyIsSearchedOnce(t *testing.T) {
	layout := layoutOf([]*procfs.MountInfo{
		mounted("cgroup", "/", "/cg/m", "memory"), mounted("cgroup2", "/", "/cg/u"),
		mounted("cgroup", "/", "/copy/m", "memory"), mounted("cgroup2", "/part", "/copy/u"),
	})
	if got, want := layout.distinctMounts(), layout.mounts[:2]; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	// Slurm may name its cgroups by any mount.
	if m, ok := layout.mountOf("/copy/m/slurm"); !ok || m.roles != memory {
		t.Errorf("got %v, %v", m, ok)
	}
}

func TestSlurmsTreeIsRecognised(t *testing.T) {
	for path, want := range map[string]bool{
		"/cg/memory/slurm/uid_0/job_1/step_0/task_0":                     true,
		"/cg/memory/slurm_node1/uid_0/job_1":                             true,
		"/cg/system.slice/node1_slurmstepd.scope/sEKNKTV3WPV500/step_0":  true,
		"/cg/system.slice/slurmd.service":                                false,
		"/cg/user.slice/user-1.slice/acctd/uid_1/job_slurm/step_0/task0": false,
	} {
		if slurmTree().MatchString(path) != want {
			t.Errorf("%s: want %v", path, want)
		}
	}
}

func TestAScopeMayNotEscapeALimit(t *testing.T) {
	top := t.TempDir()
	write := func(path, text string) {
		if err := os.MkdirAll(filepath.Dir(filepath.Join(top, path)), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(top, path), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	from, to := top+"/user.slice/session.scope", top+"/user.slice/manager/app.slice"
	write("user.slice/memory.max", "1000\n")
	write("user.slice/session.scope/cpu.max", "max 100000\n")
	write("user.slice/session.scope/pids.max", "77\n")
	if tasks, err := limitsLeft(from, to); tasks != 77 || err != nil {
		t.Errorf("got %d, %v", tasks, err)
	}
	write("user.slice/session.scope/memory.max", "500\n")
	if _, err := limitsLeft(from, to); err == nil || !strings.Contains(err.Error(), "session.scope/memory.max") {
		t.Errorf("got %v", err)
	}
}

func TestNoReleaseWithoutAReceipt(t *testing.T) {
	layout, err := Detect()
	if err != nil {
		t.Fatal(err)
	}
	parent := layout.Locate(os.Getpid())
	testenv.Need(t, parent.Usable(), "a writable cgroup")
	key := record.StepKey{JobKey: record.JobKey{Job: "receipt" + strconv.Itoa(os.Getpid())}, Step: "0"}
	step, err := parent.Create(Plan{Key: key, RecordID: "step", BeforeMkdir: func(string) {}})
	if err != nil {
		t.Fatal(err)
	}
	defer step.Close()
	sleeper := exec.Command("sleep", "600")
	if err := sleeper.Start(); err != nil {
		t.Fatal(err)
	}
	var task *Task
	err = step.PlaceTask(Placement{Name: "task_0", RecordID: "task", Process: Process{PID: sleeper.Process.Pid}, BeforeMkdir: func(Address) {}, Register: func(made *Task) {
		if task = made; !task.Empty() {
			t.Error("the process came before the registration")
		}
	}})
	if err != nil || task.Empty() {
		t.Errorf("the process is not in its cgroup: %v", err)
	}
	_ = sleeper.Process.Kill()
	_ = sleeper.Wait()

	if task.Release(store.Receipt{}) == nil || step.Release(store.Receipt{}) == nil || step.Discard() == nil {
		t.Error("a cgroup was released without its record")
	}
	records, err := store.Open(t.Context(), t.TempDir(), "n1")
	if err != nil {
		t.Fatal(err)
	}
	defer records.Close()
	done := record.Outcome{State: record.Completed, Start: record.AtUnixMilli(record.Known(1))}
	receipt, err := records.Commit(t.Context(), store.Batch{
		Tasks: []record.Task{{ID: "task", StepKey: key, Outcome: done}}, Steps: []record.Step{{ID: "step", StepKey: key, Outcome: done}},
	})
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if errTask, errStep := task.Release(receipt), step.Release(receipt); errTask != nil || errStep != nil {
			t.Error(errTask, errStep)
		}
	}
	if _, err := os.Stat(step.SavedPaths().Job[0].Path); !os.IsNotExist(err) {
		t.Errorf("the job's cgroup is left: %v", err)
	}
}

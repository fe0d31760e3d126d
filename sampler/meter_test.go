package sampler

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// reference is what containerd's reader says of a cgroup.
type reference struct{ anon, file, charged, majorFaults, cpuUS int64 }

func readReference(t *testing.T, paths testenv.Cgroup) (want reference) {
	t.Helper()
	if paths.Unified != "" {
		manager, err := cgroup2.Load("/"+filepath.Base(paths.Unified),
			cgroup2.WithMountpoint(filepath.Dir(paths.Unified)))
		if err != nil {
			t.Fatal(err)
		}
		stat, err := manager.Stat()
		if err != nil {
			t.Fatal(err)
		}
		memory := stat.GetMemory()
		want = reference{int64(memory.GetAnon()), int64(memory.GetFile()), int64(memory.GetMaxUsage()),
			int64(memory.GetPgmajfault()), int64(stat.GetCPU().GetUsageUsec())}
	}
	if paths.Memory == paths.Unified {
		return want
	}
	const root = "/sys/fs/cgroup"
	subsystems := []cgroup1.Subsystem{cgroup1.NewMemory(root, cgroup1.OptionalSwap())}
	if paths.CPUAcct != "" {
		subsystems = append(subsystems, cgroup1.NewCpuacct(root))
	}
	group, err := cgroup1.Load(func(name cgroup1.Name) (string, error) {
		path := paths.Memory
		if name == cgroup1.Cpuacct {
			path = paths.CPUAcct
		}
		_, below, _ := strings.Cut(strings.TrimPrefix(path, root+"/"), "/")
		return below, nil
	}, cgroup1.WithHierarchy(func() ([]cgroup1.Subsystem, error) { return subsystems, nil }))
	if err != nil {
		t.Fatal(err)
	}
	stat, err := group.Stat()
	if err != nil {
		t.Fatal(err)
	}
	memory := stat.GetMemory()
	return reference{int64(memory.TotalRSS), int64(memory.TotalCache), int64(memory.Usage.Max),
		int64(memory.TotalPgMajFault), want.cpuUS + int64(stat.GetCPU().GetUsage().GetTotal()/1000)}
}

func TestAgreesWithContainerd(t *testing.T) {
	task := cgroupTask(t).work("burn=30", "file=6", "shm=10", "anon=20", "crowd=2,0", "hold=600000")
	task.await("the children", func(s record.Sample) bool { return s.Processes == record.Known(3) })
	sample := task.awaitSleep(30 * mebibyte)
	usage, flags := task.Usage()
	want, lag := readReference(t, task.paths), task.sampler.host.lagBytes()
	within(t, "anonymous memory", record.Known(sample.RSSBytes.Or(0)-sample.SharedBytes.Or(0)), want.anon, lag)
	within(t, "cache and shared memory", sample.CacheBytes.Add(sample.SharedBytes), want.file, lag)
	within(t, "shared memory", usage.MaxSharedBytes, 10*mebibyte, lag)
	within(t, "the kernel's mark", record.Known(usage.MaxChargedBytes.Or(0)), want.charged, 0)
	within(t, "major faults", usage.MajorFaults, want.majorFaults, 64)
	within(t, "CPU time", usage.CPUUS(), want.cpuUS, 0)
	within(t, "bytes written", usage.WriteBytes, 16*mebibyte, 100)
	wantFlags(t, flags)
	if _, err := os.ReadFile(task.paths.Unified + "/cpu.pressure"); (err == nil) != usage.CPUStallUS.Known() {
		t.Errorf("CPU stall time is %q, and reading the file gives %v", usage.CPUStallUS, err)
	}
}

func TestCPUTimeIsTheKernels(t *testing.T) {
	for _, burn := range []string{"burn=1", "burn=200"} {
		task := cgroupTask(t).work(burn)
		usage, _ := task.finish(5 * time.Millisecond)
		// The parent's figure also holds the shell that joined the cgroup, which a bare exit measures.
		bare := cgroupTask(t).work()
		bareUsage, _ := bare.finish(0)
		outside := bare.exit.CPUUserUS.Add(bare.exit.CPUSystemUS).Or(0) - bareUsage.CPUUS().Or(0)
		want := task.exit.CPUUserUS.Add(task.exit.CPUSystemUS).Or(0) - outside
		within(t, burn, usage.CPUUS(), want, max(5000, want/50, 2*outside))
	}
}

func TestUnreapedOrphanCountsAndIsFlagged(t *testing.T) {
	usage, flags := cgroupTask(t).work("orphan=0,300").finish(0)
	if cpu := usage.CPUUS().Or(0); cpu < 300_000 {
		t.Errorf("CPU time is %d µs, want the orphan's 300 ms in it", cpu)
	}
	wantFlags(t, flags, record.IOPartial)
}

func TestIOOfChildrenCountsOnce(t *testing.T) {
	for name, task := range map[string]*task{"cgroup": cgroupTask(t), "procfs": bareTask(t)} {
		script := `for i in 1 2 3 4; do "$0" scratch=2 hold=20; done; "$0" scratch=1 hold=10 & wait`
		usage, flags := task.start("/bin/sh", "-c", script, testenv.Workload(t)).finish(time.Millisecond)
		within(t, name+": bytes written", usage.WriteBytes, 9*mebibyte, 100)
		wantFlags(t, flags)
	}
}

func TestOOMKillIsTheVictimsAlone(t *testing.T) {
	s, step := New(Options{MaxHeld: 100}), testenv.NewCgroup(t)
	limits := []string{"memory.limit_in_bytes", "memory.memsw.limit_in_bytes"}
	if step.Memory == step.Unified {
		limits = []string{"memory.max"}
		_ = os.WriteFile(step.Memory+"/memory.swap.max", []byte("0"), 0)
	}
	for _, name := range limits {
		if err := os.WriteFile(filepath.Join(step.Memory, name), []byte("48M"), 0); err != nil && name == limits[0] {
			t.Fatal(err)
		}
	}
	sibling := newTask(t, s, step.Child(t, "task_0"), Target{}).work("anon=2", "hold=600000")
	sibling.awaitSleep(2 * mebibyte)
	// The worker dies in a cgroup that the task made for itself, and its parent exits with 0.
	victim := newTask(t, s, step.Child(t, "task_1"), Target{})
	script := `mkdir "$1/nested" && echo $$ >"$1/nested/cgroup.procs" && "$0" relay=1,100`
	victim.start("/bin/sh", "-c", script, testenv.Workload(t), victim.paths.Memory)
	testenv.Await(t, "the exit", victim.ended)
	signalled := time.Now().Add(-time.Hour)
	victim.CheckOOM(signalled)
	usage, _ := victim.finish(0)
	if usage.OOMKills != record.Known(1) || usage.FirstOOMAt != record.At(signalled) {
		t.Errorf("the victim has %q kills, the first at %q", usage.OOMKills, usage.FirstOOMAt)
	}
	sibling.kill()
	usage, _ = sibling.finish(0)
	if usage.OOMKills != record.Known(0) || usage.FirstOOMAt.Known() {
		t.Errorf("the sibling, ended by a plain SIGKILL, has %q kills, the first at %q",
			usage.OOMKills, usage.FirstOOMAt)
	}

	usage, _ = newTask(t, s, step.Child(t, "task_2"), Target{}).work("anon=8", "file=100").finish(0)
	within(t, "kills after page cache reached the limit", usage.OOMKills, 0, 0)
	within(t, "the peak under that cache", usage.MaxRSSBytes, 8*mebibyte, 2*mebibyte)
}

func TestNestedProcessesAreListed(t *testing.T) {
	task := cgroupTask(t)
	script := `for d; do mkdir -p "$d/a/b" && echo $$ >"$d/a/b/cgroup.procs"; done
		exec "$0" anon=4 crowd=1,0 hold=600000`
	task.start("/bin/sh", append([]string{"-c", script, testenv.Workload(t)}, task.paths.Dirs()...)...)
	// In turn, since one poll can count the shell's mkdir and then find the workload's memory.
	task.await("the workload", func(s record.Sample) bool { return s.RSSBytes.Or(0) > 3*mebibyte })
	task.await("both processes", func(s record.Sample) bool { return s.Processes == record.Known(2) })
	if pids := task.Processes(); len(pids) != 2 || !slices.Contains(pids, task.cmd.Process.Pid) {
		t.Errorf("the processes are %v", pids)
	}
	_, flags := task.Usage()
	wantFlags(t, flags)
}

func TestLostCgroupKeepsTheLastGoodFigures(t *testing.T) {
	for name, lose := range map[string]func(*task){
		"removed": func(task *task) { task.paths.Remove(t) },
		"made again": func(task *task) {
			task.paths.Remove(t)
			for _, dir := range task.paths.Dirs() {
				if err := os.Mkdir(dir, 0o755); err != nil {
					t.Fatal(err)
				}
			}
		},
		"process moved": func(task *task) { moveOut(t, task) },
	} {
		for _, maxHeld := range []int{0, 100} {
			task := newTask(t, New(Options{MaxHeld: maxHeld}), testenv.NewCgroup(t), Target{})
			task.work("anon=12", "hold=600000")
			task.awaitSleep(12 * mebibyte)
			before, _ := task.Usage()
			lose(task)
			task.Final(time.Now())
			after, flags := task.Usage()
			// A cgroup that is still there is read once more, and its counters may have caught up by then.
			grown := after.MaxRSSBytes.Or(0) - before.MaxRSSBytes.Or(0)
			if !flags.Has(record.CgroupLost) || after.MaxRSSHighBytes.Known() || grown < 0 || grown > mebibyte ||
				after.CPUUS().Or(0) < before.CPUUS().Or(1) {
				t.Errorf("%s, holding %d: flags %v\nbefore %+v\nafter  %+v", name, maxHeld, flags, before, after)
			}
		}
	}
}

func TestBusyProcessThatIsMovedOutIsNoticed(t *testing.T) {
	task := cgroupTask(t).work("burn=600000")
	task.Poll(time.Now())
	moveOut(t, task)
	task.await("the cgroup to fall idle", func(record.Sample) bool { return task.Idle() })
	_, flags := task.Usage()
	wantFlags(t, flags, record.CgroupLost)
}

func moveOut(t *testing.T, task *task) {
	t.Helper()
	for _, dir := range testenv.NewCgroup(t).Dirs() {
		if err := os.WriteFile(dir+"/cgroup.procs", []byte(known(task.cmd.Process.Pid).String()), 0); err != nil {
			t.Fatal(err)
		}
	}
}

func openDescriptors(t *testing.T) int {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(entries)
}

func TestDescriptorsStayWithinTheLimit(t *testing.T) {
	const limit = 5
	s := New(Options{MaxHeld: limit})
	var tasks []*task
	for range limit + 1 {
		before := len(tasks)
		task := newTask(t, s, testenv.NewCgroup(t), Target{}).work("burn=600000")
		tasks = append(tasks, task)
		for range 3 {
			for _, task := range tasks {
				task.nextDetailed = time.Time{}
				if sample := task.Poll(time.Now()); !sample.RSSBytes.Known() || !sample.ReadBytes.Known() {
					t.Fatalf("a sample lacks figures: %+v", sample)
				}
			}
		}
		if held := s.budget.held.Load(); held != limit || task.cpu.totalFile.held != (before < limit) {
			t.Errorf("with %d tasks, %d descriptors are held; the newest CPU counter: %v",
				len(tasks), held, task.cpu.totalFile.held)
		}
		_ = task.cmd.Process.Signal(syscall.SIGSTOP)
	}
	open := openDescriptors(t)
	for _, task := range tasks {
		task.Close()
		task.Poll(time.Now())
	}
	closed := open - openDescriptors(t)
	if closed != limit || s.budget.held.Load() != 0 || s.budget.claimed.Load() != 0 {
		t.Errorf("closing the meters closed %d descriptors, and left %d held and %d claimed",
			closed, s.budget.held.Load(), s.budget.claimed.Load())
	}
}

package sampler

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func TestProcfsPeakOfOneProcess(t *testing.T) {
	for _, c := range []struct {
		mebibytes int64
		interval  time.Duration
		args      []string
	}{
		{16, 0, []string{"anon=16"}},
		{64, 0, []string{"anon=64"}},
		{16, 0, []string{"anon=16", "file=20"}},
		{16, time.Millisecond, []string{"anon=16", "hold=50"}},
		{96, 10 * time.Millisecond, []string{"hold=30", "anon=96", "free", "hold=30"}},
	} {
		usage, flags := bareTask(t).work(c.args...).finish(c.interval)
		truth := c.mebibytes * mebibyte
		within(t, "the peak", usage.MaxRSSBytes, truth, truth/20)
		if usage.MaxRSSSource != record.Procfs || usage.MaxRSSLowBytes.Or(0) > truth || usage.MaxRSSHighBytes.Known() ||
			usage.OOMKills.Known() || usage.MaxChargedBytes.Known() || !usage.CPUUS().Known() {
			t.Errorf("%v: %+v", c.args, usage)
		}
		wantFlags(t, flags)
	}
}

func TestProcfsIgnoresTheLaunchersPeak(t *testing.T) {
	m := New(Options{}).Meter(Target{})
	defer m.Close()
	launcher := record.Known(509 * mebibyte)
	m.Exited(Exit{
		MaxRSSBytes: launcher, InheritedRSSBytes: launcher,
		MinorFaults: record.Known(mebibyte / m.sampler.host.pageBytes), MajorFaults: record.Known(0),
	})
	within(t, "the peak", m.Final(time.Now()).MaxRSSBytes, mebibyte, 0)
}

func TestProcfsCountsForkedPagesOnce(t *testing.T) {
	task := bareTask(t).work("anon=40", "crowd=3,5", "hold=600000")
	testenv.Await(t, "the children", func() bool { return len(task.Processes()) == 4 })
	within(t, "the peak", task.awaitSleep(55*mebibyte).MaxRSSBytes, 55*mebibyte, 55*mebibyte/20)

	// Here forks come faster than their sharing may be measured.
	usage, _ := bareTask(t).work("anon=40", "crowd=1,0", "hold=30", "crowd=3,0", "hold=30").finish(time.Millisecond)
	within(t, "the peak with later forks", usage.MaxRSSBytes, 40*mebibyte, 40*mebibyte/10)
}

func TestProcfsCPUTimeIsTheParents(t *testing.T) {
	task := bareTask(t).start("/bin/sh", "-c", `"$0" burn=50; "$0" burn=50; exit`, testenv.Workload(t))
	usage, _ := task.finish(2 * time.Millisecond)
	within(t, "CPU time", usage.CPUUS(), task.exit.CPUUserUS.Add(task.exit.CPUSystemUS).Or(0), 0)
}

func TestProcfsFollowsOrphansAndOddNames(t *testing.T) {
	odd := filepath.Join(t.TempDir(), "a) R 1 (b\n:")
	if err := os.Symlink(testenv.Workload(t), odd); err != nil {
		t.Fatal(err)
	}
	unrelated := bareTask(t).work("hold=600000")
	task := bareTask(t).start("/bin/sh", "-c", `"$0" scratch=1 anon=8 hold=600000 & wait`, odd)
	task.awaitSleep(8 * mebibyte)
	pids := task.Processes()
	if len(pids) != 2 || pids[0] != task.cmd.Process.Pid {
		t.Fatalf("the processes are %v", pids)
	}
	orphan := pids[1]
	_ = task.cmd.Process.Kill()
	task.finish(0)
	pids = task.Processes()
	if !slices.Equal(pids, []int{orphan}) {
		t.Errorf("after the main process, the processes are %v, want %d", pids, orphan)
	}
	_ = syscall.Kill(orphan, syscall.SIGKILL)
	testenv.Await(t, "the orphan's end", func() bool { return len(task.Processes()) == 0 })
	task.Final(time.Now())
	usage, _ := task.Usage()
	within(t, "the orphan's bytes written", usage.WriteBytes, mebibyte, 100)

	task.Claim(unrelated.cmd.Process.Pid)
	pids = task.Processes()
	if !slices.Equal(pids, []int{unrelated.cmd.Process.Pid}) {
		t.Errorf("after a claim, the processes are %v", pids)
	}
}

func TestCgroupWithoutMemoryController(t *testing.T) {
	paths := testenv.NewCgroup(t)
	task := newTask(t, New(Options{MaxHeld: 10}), paths, Target{})
	cgroup := cgroupAt(t, paths)
	cgroup.Memory = Dir{}
	task.Meter = task.sampler.Meter(Target{Cgroup: cgroup})
	defer task.Close()
	task.work("orphan=0,100", "anon=24", "hold=600000").awaitSleep(24 * mebibyte)
	task.kill()
	usage, _ := task.finish(0)
	within(t, "the peak", usage.MaxRSSBytes, 24*mebibyte, 24*mebibyte/20)
	if usage.MaxRSSSource != record.Procfs || usage.CPUUS().Or(0) < 100_000 {
		t.Errorf("want a procfs peak and the orphan's CPU time: %+v", usage)
	}
}

package sampler

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func TestCPUTimeFromBeforeTheTaskIsNoSignOfALostCgroup(t *testing.T) {
	paths := testenv.NewCgroup(t)
	task := newTask(t, New(Options{}), paths, Target{})
	const script = `"$0" burn=700; for d; do echo $$ >"$d/cgroup.procs"; done; exec "$0" hold=600000`
	outside := bareTask(t).start("/bin/sh", append([]string{"-c", script, testenv.Workload(t)}, paths.Dirs()...)...)
	testenv.Await(t, "the move", func() bool {
		text, _ := os.ReadFile(task.sampler.host.procPath(outside.cmd.Process.Pid, "comm"))
		return string(text) != "sh\n" && len(task.Processes()) == 1
	})
	task.cmd = outside.cmd
	task.Follow(task.cmd.Process.Pid)
	task.kill()
	_, flags := task.finish(0)
	wantFlags(t, flags)
}

func TestChildThatComputesOutsideTheCgroupIsFlaggedUnlessItIsATask(t *testing.T) {
	for _, isLauncher := range []bool{false, true} {
		task := newTask(t, New(Options{}), testenv.NewCgroup(t), Target{Newborn: true})
		const script = `sh -c 'for d; do echo $$ >"$d/cgroup.procs"; done; exec "$0" burn=1500' "$0" "$@"; exit`
		task.start("/bin/sh", append([]string{"-c", script, testenv.Workload(t)}, testenv.NewCgroup(t).Dirs()...)...)
		if isLauncher {
			task.MarkLauncher()
		}
		if _, flags := task.finish(0); flags.Has(record.CgroupLost) == isLauncher {
			t.Errorf("as a launcher: %v; the flags are %v", isLauncher, flags)
		}
	}
}

func TestMainProcessWhoseThreadsExitIsNotTakenForMovedOut(t *testing.T) {
	for range 20 {
		task := cgroupTask(t).work("sleepers=200")
		for !task.ended() {
			task.Poll(time.Now())
		}
		if _, flags := task.finish(0); flags.Has(record.CgroupLost) {
			t.Fatalf("the flags are %v", flags)
		}
	}
}

func TestChildrenThatNobodyWaitsFor(t *testing.T) {
	t.Run("between polls", func(t *testing.T) {
		_, flags := bareTask(t).work("discard=1", "workers=2,20").finish(0)
		wantFlags(t, flags, record.CPUPartial, record.IOPartial)
	})
	t.Run("of a parent that only a poll saw", func(t *testing.T) {
		const script = `"$0" discard=1 workers=1,20 anon=8 hold=600000; exit`
		task := bareTask(t).start("/bin/sh", "-c", script, testenv.Workload(t))
		task.awaitSleep(8 * mebibyte)
		task.killChildren()
		_, flags := task.finish(0)
		wantFlags(t, flags, record.CPUPartial, record.IOPartial)
	})
	// Nothing in /proc shows SA_NOCLDWAIT, so only the time that goes missing tells.
	t.Run("count as last seen", func(t *testing.T) {
		task := bareTask(t).work("discard=2", "workers=2,600000")
		for child := range int64(2) {
			task.await("a child's work", func(s record.Sample) bool {
				return s.CPUUserUS.Add(s.CPUSystemUS).Or(0) > (child+1)*200_000 && s.Processes == record.Known(2)
			})
			task.killChildren()
		}
		usage, flags := task.finish(0)
		if reported := task.exit.CPUUserUS.Add(task.exit.CPUSystemUS).Or(0); usage.CPUUS().Or(0) < reported+300_000 {
			t.Errorf("CPU time is %v µs, and the parent's own is %d", usage.CPUUS(), reported)
		}
		wantFlags(t, flags, record.CPUPartial, record.IOPartial)
	})
	t.Run("are counted by a cgroup", func(t *testing.T) {
		usage, flags := cgroupTask(t).work("discard=1", "workers=2,100").finish(0)
		if usage.CPUUS().Or(0) < 200_000 || flags.Has(record.CPUPartial) {
			t.Errorf("CPU time is %v µs, with the flags %v", usage.CPUUS(), flags)
		}
	})
}

func TestAsynchronousIOIsFlagged(t *testing.T) {
	for _, newTask := range []func(testing.TB) *task{cgroupTask, bareTask} {
		_, flags := newTask(t).work("aio=64").finish(0)
		wantFlags(t, flags, record.IOPartial)
		_, flags = newTask(t).work("scratch=64").finish(0)
		wantFlags(t, flags)
	}
}

func TestLoadingLibrariesIsNotTakenForUncountedIO(t *testing.T) {
	coldStart := processCounters{
		read: record.Known(5 * mebibyte), storage: record.Known(300 * mebibyte), majorFaults: record.Known(900),
	}
	if bypassedSystemCalls(coldStart) {
		t.Errorf("%+v is flagged", coldStart)
	}
}

func TestMemoryOfAProcessWhoseMainThreadHasExited(t *testing.T) {
	task := bareTask(t).work("anon=32", "sleepers=1", "headless")
	testenv.Await(t, "the main thread's exit", func() bool {
		main := process{pid: task.cmd.Process.Pid}
		return main.read(task.sampler.host) && main.exiting
	})
	within(t, "memory", task.Poll(time.Now()).RSSBytes, 32*mebibyte, 2*mebibyte)
}

func TestIdleTaskFollowsAFileThatAnotherProcessDeletes(t *testing.T) {
	file := filepath.Join("/dev/shm", "acctd-test-"+known(os.Getpid()).String())
	defer os.Remove(file)
	task := cgroupTask(t).start("/bin/sh", "-c", `head -c 32M /dev/zero >"$1"; exec "$0" anon=4 hold=600000`,
		testenv.Workload(t), file)
	task.awaitSleep(36 * mebibyte)
	now := time.Now().Add(memoryStatLag)
	task.Poll(now)
	if err := os.Remove(file); err != nil {
		t.Fatal(err)
	}
	testenv.Await(t, "the kernel's count", func() bool { return readReference(t, task.paths).file < 16*mebibyte })
	within(t, "memory", task.Poll(now.Add(30*time.Second)).RSSBytes, 4*mebibyte, 2*mebibyte)
}

package sampler

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler/internal/peak"
)

// holdIn starts a process that sleeps on that much memory.
func holdIn(t *testing.T, paths testenv.Cgroup, bytes int) *exec.Cmd {
	t.Helper()
	cmd := paths.Command(testenv.Workload(t), fmt.Sprint("anon=", bytes/mebibyte), "hold=600000")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { endHolder(cmd) })
	testenv.Await(t, "the holder's exec", func() bool {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", cmd.Process.Pid))
		return string(name) == "workload\n"
	})
	awaitAsleep(t, cmd, bytes)
	return cmd
}

func awaitAsleep(t *testing.T, cmd *exec.Cmd, bytes int) {
	t.Helper()
	testenv.Await(t, "a process to fall asleep", func() bool {
		proc, _ := procfs.NewProc(cmd.Process.Pid)
		stat, _ := proc.Stat()
		return stat.State == "S" && stat.ResidentMemory() >= bytes/2
	})
}

func endHolder(cmd *exec.Cmd) { _, _ = cmd.Process.Kill(), cmd.Wait() }

// lendFor lends a cgroup whose holder may be put elsewhere, which looks like a hook that sees nothing.
func lendFor(t *testing.T, elsewhere bool, returns *int) func() (Loan, error) {
	return func() (Loan, error) {
		paths := testenv.NewCgroup(t).Child(t, "self-test")
		loan := Loan{Cgroup: cgroupAt(t, paths), Return: func() error { *returns++; return nil }}
		if elsewhere {
			paths = testenv.NewCgroup(t)
		}
		loan.Hold = func(bytes int) (func() error, error) {
			cmd := holdIn(t, paths, bytes)
			return func() error { endHolder(cmd); return nil }, nil
		}
		return loan, nil
	}
}

func ownNamespace(t *testing.T) peak.Options {
	testenv.NeedTracker(t)
	return peak.Options{Namespace: fmt.Sprint(rand.Uint64()), PinRoot: os.DevNull}
}

func trackedSampler(t *testing.T, options peak.Options) *Sampler {
	t.Helper()
	tracker, err := openTracker(t.Context(), lendFor(t, false, new(int)), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tracker.Close() })
	return New(Options{Tracker: tracker, MaxHeld: 100})
}

// wantTracked allows for up to 1 MiB that the workload program needs for itself.
func wantTracked(t *testing.T, m *Meter, source record.Source, mib int64) {
	t.Helper()
	m.Final(time.Now())
	usage, _ := m.Usage()
	truth, got := mib*mebibyte, usage.MaxRSSBytes.Or(-1)
	low, high := usage.MaxRSSLowBytes.Or(maxNumber), usage.MaxRSSHighBytes.Or(maxNumber)
	if usage.MaxRSSSource != source || !testenv.NearPeak(got, truth) || low > min(got, truth+mebibyte) ||
		high < max(got, truth) {
		t.Errorf("want %d MiB, %s; got %+v", mib, source, usage.Peak)
	}
}

func wantEstimate(t *testing.T, m *Meter) {
	t.Helper()
	m.Final(time.Now())
	if usage, _ := m.Usage(); usage.MaxRSSSource != record.Estimate {
		t.Errorf("want an estimate, got %+v", usage.Peak)
	}
}

// wantBoundedEstimate wants an upper bound that covers a peak, and is less than 4 MiB above it.
func wantBoundedEstimate(t *testing.T, m *Meter, mib int64) {
	t.Helper()
	wantEstimate(t, m)
	if high := m.usage.MaxRSSHighBytes.Or(0); high < mib*mebibyte || high > (mib+4)*mebibyte {
		t.Errorf("want an upper bound just over %d MiB, got %+v", mib, m.usage.Peak)
	}
}

func TestOneChargeBeforeTheStartLeavesAPeakExact(t *testing.T) {
	for _, c := range []struct {
		pageBytes, unseen int64
		tooLate           bool
	}{{4 << 10, 2 << 20, false}, {4 << 10, 4 << 20, true}, {64 << 10, 4 << 20, false}, {64 << 10, 12 << 20, true}} {
		tracked := peak.Snapshot{Peak: 50 * mebibyte, Unseen: c.unseen}
		if got := startedTooLate(tracked, &host{pageBytes: c.pageBytes}); got != c.tooLate {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestTrackerIsTestedOnceAndMustPass(t *testing.T) {
	options, returns := ownNamespace(t), 0
	_, err := openTracker(t.Context(), lendFor(t, true, &returns), options)
	if err == nil || !strings.Contains(err.Error(), "self-test: it saw 0 of") || returns != 1 {
		t.Errorf("a blind tracker gave %v, and returned its loan %d times", err, returns)
	}
	first := trackedSampler(t, options).tracker
	refuse := func() (Loan, error) { return Loan{}, errors.New("asked for a loan") }
	second, err := openTracker(t.Context(), refuse, options)
	if err != nil {
		t.Fatal(err)
	}
	defer second.Close()
	if second.Hook() == "" || second.Hook() != first.Hook() {
		t.Errorf("hooks %q and %q", first.Hook(), second.Hook())
	}
}

func TestTrackedMeters(t *testing.T) {
	options := ownNamespace(t)
	s := trackedSampler(t, options)

	t.Run("a spike between polls, under page cache", func(t *testing.T) {
		paths := testenv.NewCgroup(t)
		step := newTask(t, s, paths, Target{Group: true})
		task := newTask(t, s, paths.Child(t, "task"), Target{Parent: step.Meter})
		usage, _ := task.work("anon=12", "shm=4", "free", "scratch=24").finish(0)
		within(t, "the shared peak", usage.MaxSharedBytes, 4*mebibyte, mebibyte)
		wantTracked(t, task.Meter, record.Exact, 16)
		wantTracked(t, step.Meter, record.Exact, 16)
	})

	t.Run("a process that was waiting", func(t *testing.T) {
		paths := testenv.NewCgroup(t)
		cmd := exec.Command("/bin/sh", "-c", `echo; read go; exec "$0" anon=16 free scratch=24`, testenv.Workload(t))
		gate, _ := cmd.StdinPipe()
		ready, _ := cmd.StdoutPipe()
		cmd.Dir = diskDir(t)
		if cmd.Start() != nil {
			t.Fatal("cannot start a shell")
		}
		_, _ = ready.Read(make([]byte, 1))
		awaitAsleep(t, cmd, 0)
		for _, dir := range paths.Dirs() {
			if err := os.WriteFile(dir+"/cgroup.procs", fmt.Append(nil, cmd.Process.Pid), 0); err != nil {
				t.Error(err)
			}
		}
		task := newTask(t, s, paths, Target{Foreign: true, Late: true})
		if err := errors.Join(gate.Close(), cmd.Wait()); err != nil {
			t.Fatal(err)
		}
		wantTracked(t, task.Meter, record.Exact, 16)
	})

	t.Run("a process that was at work", func(t *testing.T) {
		for _, target := range []Target{{Foreign: true, Late: true}, {Group: true}} {
			paths := testenv.NewCgroup(t)
			endHolder(holdIn(t, paths, 16*mebibyte))
			task := newTask(t, s, paths, target)
			endHolder(holdIn(t, paths, 4*mebibyte))
			wantBoundedEstimate(t, task.Meter, 16)
			if task.usage.MaxChargedBytes.Known() {
				wantTracked(t, task.Meter, record.Estimate, 16)
			}
			// Once the peak is above the kernel's mark at the start, the past no longer matters.
			endHolder(holdIn(t, paths, 24*mebibyte))
			wantTracked(t, task.Meter, record.Exact, 24)
		}
	})

	t.Run("memory that was there at the start", func(t *testing.T) {
		paths := testenv.NewCgroup(t)
		holder := holdIn(t, paths, 8*mebibyte)
		task := newTask(t, s, paths, Target{Late: true})
		endHolder(holdIn(t, paths, 8*mebibyte))
		endHolder(holder)
		task.Final(time.Now())
		usage, _ := task.Usage()
		within(t, "the peak", usage.MaxRSSBytes, 16*mebibyte, mebibyte+s.host.lagBytes())
		if high := usage.MaxRSSHighBytes; high.Or(0) < 16*mebibyte {
			t.Errorf("the upper bound is %q", high)
		}
	})

	t.Run("a restart", func(t *testing.T) {
		kept, gap := testenv.NewCgroup(t), testenv.NewCgroup(t)
		newTask(t, s, kept, Target{}).Close()
		endHolder(holdIn(t, kept, 8*mebibyte))
		endHolder(holdIn(t, gap, 0))
		next := trackedSampler(t, options)
		wantTracked(t, newTask(t, next, kept, Target{Late: true}).Meter, record.Exact, 8)
		task := newTask(t, next, gap, Target{Late: true})
		endHolder(holdIn(t, gap, 8*mebibyte))
		wantTracked(t, task.Meter, record.Estimate, 8)
	})

	t.Run("counters that differ from the kernel's", func(t *testing.T) {
		paths := testenv.NewCgroup(t)
		step := newTask(t, s, paths, Target{Group: true})
		sound := newTask(t, s, paths.Child(t, "sound"), Target{Parent: step.Meter})
		sound.work("anon=4").finish(0)
		// The meter is told that the cgroup is empty, so the tracker misses the allocation but not its end.
		mib := 8 + 2*s.host.lagBytes()/mebibyte
		wrongPaths := paths.Child(t, "wrong")
		holder := holdIn(t, wrongPaths, int(mib*mebibyte))
		wrong := newTask(t, s, wrongPaths, Target{Parent: step.Meter})
		wrong.Poll(time.Now())
		endHolder(holder)
		wantTracked(t, wrong.Meter, record.Estimate, mib)
		wantTracked(t, sound.Meter, record.Exact, 4)
		wantEstimate(t, step.Meter)
	})

	t.Run("a hook that saw nothing", func(t *testing.T) {
		paths := testenv.NewCgroup(t)
		endHolder(holdIn(t, paths, 8*mebibyte))
		wantEstimate(t, newTask(t, s, paths, Target{}).Meter)
	})

	t.Run("a cgroup that vanished", func(t *testing.T) {
		task := newTask(t, s, testenv.NewCgroup(t), Target{})
		endHolder(holdIn(t, task.paths, 8*mebibyte))
		task.paths.Remove(t)
		wantTracked(t, task.Meter, record.Estimate, 8)
	})

	t.Run("polls allocate nothing", func(t *testing.T) {
		step := newTask(t, s, testenv.NewCgroup(t), Target{Group: true})
		p := &poll{usage: &step.usage}
		if n := testing.AllocsPerRun(50, func() { step.memory.bestPeak(record.Peak{}, p) }); n != 0 {
			t.Errorf("%v allocations", n)
		}
	})
}

func TestStaleMemoryStatLeavesThePeakExact(t *testing.T) {
	s := trackedSampler(t, ownNamespace(t))
	mib := 8 + 4*s.host.lagBytes()/mebibyte
	// freeze makes the meter read memory.stat as it is now for good, which the kernel does only by chance.
	freeze := func(t *testing.T, task *task) {
		text, err := os.ReadFile(task.paths.Memory + "/memory.stat")
		path := t.TempDir() + "/memory.stat"
		if err := errors.Join(err, os.WriteFile(path, text, 0o600)); err != nil {
			t.Fatal(err)
		}
		fd, err := openAt(unix.AT_FDCWD, path, unix.O_RDONLY)
		if err != nil {
			t.Fatal(err)
		}
		task.memory.files.statFile.eager = true
		task.memory.files.statFile.keep(fd, &s.budget)
	}

	t.Run("memory that has gone", func(t *testing.T) {
		task := newTask(t, s, testenv.NewCgroup(t), Target{})
		holder := holdIn(t, task.paths, int(mib*mebibyte))
		freeze(t, task)
		endHolder(holder)
		wantTracked(t, task.Meter, record.Exact, mib)
	})

	t.Run("memory that has come", func(t *testing.T) {
		task := newTask(t, s, testenv.NewCgroup(t), Target{})
		freeze(t, task)
		holdIn(t, task.paths, int(mib*mebibyte))
		wantTracked(t, task.Meter, record.Exact, mib)
	})
}

func TestFullTrackerDegradesOneTask(t *testing.T) {
	options := ownNamespace(t)
	options.Capacity = 2 // a step and one task
	s, paths := trackedSampler(t, options), testenv.NewCgroup(t)
	step := newTask(t, s, paths, Target{Group: true})
	var tasks []*task
	for rank := range 2 {
		tasks = append(tasks, newTask(t, s, paths.Child(t, strconv.Itoa(rank)), Target{Parent: step.Meter}))
		tasks[rank].work(fmt.Sprint("anon=", 8*(rank+1))).finish(0)
	}
	wantTracked(t, tasks[0].Meter, record.Exact, 8)
	wantEstimate(t, tasks[1].Meter)
	wantTracked(t, step.Meter, record.Exact, 16)

	s.Forget(cgroupAt(t, tasks[0].paths))
	next := newTask(t, s, paths.Child(t, "2"), Target{Parent: step.Meter})
	next.work("anon=4").finish(0)
	wantTracked(t, next.Meter, record.Exact, 4)
}

package sampler

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// stopped starts a script on the last CPU that we may use, and leaves it stopped before its first command.
// In the script, $0 is the workload.
func (t *task) stopped(script string) *task {
	t.tb.Helper()
	_, err := os.Stat("/proc/self/schedstat")
	testenv.Need(t.tb, err == nil, "a kernel with CONFIG_SCHED_INFO")
	t.start("/bin/sh", "-c", "kill -STOP $$; "+script, testenv.Workload(t.tb))
	t.awaitStop()
	var allowed, one unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed)
	for cpu := range 1024 {
		if allowed.IsSet(cpu) {
			one.Zero()
			one.Set(cpu)
		}
	}
	if err := unix.SchedSetaffinity(t.cmd.Process.Pid, &one); err != nil {
		t.tb.Fatal(err)
	}
	return t
}

func (t *task) awaitStop() {
	t.tb.Helper()
	testenv.Await(t.tb, "the stop", func() bool {
		proc, _ := t.sampler.host.proc(t.cmd.Process.Pid)
		stat, _ := proc.Stat()
		return stat.State == "T"
	})
}

func (t *task) resume() *task {
	_ = t.cmd.Process.Signal(syscall.SIGCONT)
	return t
}

// kernelDelayUS reads the main thread's delay without the product's parser.
func (t *task) kernelDelayUS() int64 {
	t.tb.Helper()
	proc, _ := t.sampler.host.proc(t.cmd.Process.Pid)
	stat, err := proc.Schedstat()
	if err != nil {
		t.tb.Fatal(err)
	}
	return int64(stat.WaitingNanoseconds / 1000)
}

// taskWithoutPressure is measured as on a host that has cgroup v1 alone, where this one allows that.
func taskWithoutPressure(tb testing.TB) *task {
	tb.Helper()
	paths := testenv.NewCgroup(tb)
	if paths.Memory == paths.Unified {
		return bareTask(tb)
	}
	paths.Unified = ""
	return newTask(tb, New(Options{MaxHeld: 100}), paths, Target{})
}

func wantBetween(tb testing.TB, what string, got record.Int, least, most int64) {
	tb.Helper()
	if n, ok := got.Get(); !ok || n < least || n > most {
		tb.Errorf("%s is %q, want %d to %d", what, got, least, most)
	}
}

// Each of four tasks that share one CPU waits for three times as long as it runs.
func TestRunDelayOfShortTasksOnOneCPU(t *testing.T) {
	const (
		mainThread   = `exec "$0" burn=300`
		child        = `"$0" burn=300; exit`
		exitedThread = `exec "$0" threads=1,300`
	)
	for _, c := range []struct {
		name, script  string
		newTask       func(testing.TB) *task
		interval      time.Duration // 0 for no poll but the final one
		needsPressure bool
	}{
		{"cgroup, main thread", mainThread, cgroupTask, 0, false},
		{"cgroup, child", child, cgroupTask, 0, true},
		{"cgroup, exited thread", exitedThread, cgroupTask, 0, true},
		{"v1, main thread", mainThread, taskWithoutPressure, 0, false},
		{"v1, polled child", child, taskWithoutPressure, 20 * time.Millisecond, false},
		{"procfs, main thread", mainThread, bareTask, 0, false},
		{"procfs, polled thread", exitedThread, bareTask, 20 * time.Millisecond, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			began := time.Now()
			var tasks []*task
			for range 4 {
				tasks = append(tasks, c.newTask(t).stopped(c.script))
			}
			if _, err := os.ReadFile(tasks[0].paths.Unified + "/cpu.pressure"); err != nil && c.needsPressure {
				c.interval = 20 * time.Millisecond // on this kernel, only a poll can see such a delay
			}
			for _, task := range tasks {
				task.resume()
			}
			for c.interval > 0 && slices.ContainsFunc(tasks, func(t *task) bool { return !t.ended() }) {
				for _, task := range tasks {
					task.Poll(time.Now())
				}
				time.Sleep(c.interval)
			}
			// An emulated guest counts its host's pauses as CPU time, so there one task can get all of its
			// share in a turn. Even if they run one after another, they wait for 1.8 s in all.
			leastUS, leastTotalUS, totalUS := int64(300_001), int64(1_500_000), int64(0)
			if testing.Short() {
				leastUS = 0
			}
			if testing.Short() && c.interval > 0 { // polls are far apart there, and miss what follows the last one
				leastTotalUS = 300_001
			}
			defer func() { wantBetween(t, "the sum of the delays", record.Known(totalUS), leastTotalUS, math.MaxInt64) }()
			for _, task := range tasks {
				usage, _ := task.finish(0)
				totalUS += usage.RunDelayUS.Or(0)
				t.Logf("delay %v, stall %v", usage.RunDelayUS, usage.CPUStallUS)
				wantBetween(t, "the delay", usage.RunDelayUS, leastUS, time.Since(began).Microseconds()-300_000)
				if task.sample.RunDelayUS != usage.RunDelayUS {
					t.Errorf("the last sample has %q, and the record %q", task.sample.RunDelayUS, usage.RunDelayUS)
				}
			}
		})
	}
}

func TestRunDelayIsTheKernelsSinceTheTaskBegan(t *testing.T) {
	rival := bareTask(t).stopped(`exec "$0" burn=600000`).resume()
	defer rival.kill()
	const work = `i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done`
	for name, prior := range map[string]record.Int{"adopted": {}, "taken over": record.Known(7_000_000)} {
		task := bareTask(t).stopped(work + `; kill -STOP $$; exec "$0" burn=50`)
		task.resume().awaitStop()
		before := task.kernelDelayUS()
		task.Meter = task.sampler.Meter(Target{Late: prior.Known(), Prior: record.Usage{RunDelayUS: prior}})
		t.Cleanup(task.Close)
		task.Follow(task.cmd.Process.Pid)
		task.resume().Poll(time.Now())
		testenv.Await(t, "the exit", task.ended)
		since := task.kernelDelayUS() - before
		if before < 1000 || since < 1000 {
			t.Fatalf("%s: the task waited only %d and %d µs", name, before, since)
		}
		usage, _ := task.finish(0)
		// The last moments of a zombie may lie between the two reads.
		wantBetween(t, name+": the delay", usage.RunDelayUS, prior.Or(0)+since-2, prior.Or(0)+task.exit.RunDelayUS.Or(0)-before)
	}
}

// The stall time counts once what the threads' delays count several times, so it is the lesser.
func TestRunDelaySumsThreadsAndExceedsTheStallTime(t *testing.T) {
	began := time.Now()
	task := cgroupTask(t).stopped(`exec "$0" threads=4,200`).resume()
	for !task.ended() {
		task.Final(time.Now()) // which reads every source, whatever its interval
		time.Sleep(20 * time.Millisecond)
	}
	usage, _ := task.finish(0)
	t.Logf("delay %v, stall %v", usage.RunDelayUS, usage.CPUStallUS)
	// The truth is at least 4 × 600 ms, of which the last window is lost.
	least := max(1_600_000, 2*usage.CPUStallUS.Or(0))
	wantBetween(t, "the delay", usage.RunDelayUS, least, 4*time.Since(began).Microseconds())
}

func TestRunDelayIsNullIfNothingWasRead(t *testing.T) {
	// As with Slurm on cgroup v1: the process is reaped by another program before any poll.
	task := taskWithoutPressure(t).stopped("exit").resume()
	_ = task.cmd.Wait()
	if delay := task.Final(time.Now()).RunDelayUS; delay.Known() {
		t.Errorf("the delay is %v", delay)
	}
	// A zombie's count alone may be from before the task began.
	m := New(Options{}).Meter(Target{Late: true})
	defer m.Close()
	m.Exited(Exit{RunDelayUS: record.Known(5)})
	if delay := m.Final(time.Now()).RunDelayUS; delay.Known() {
		t.Errorf("after an exit alone, the delay is %v", delay)
	}
	m.Reaped(Exit{RunDelayUS: record.Known(30)})
	m.Reaped(Exit{RunDelayUS: record.Known(12)})
	within(t, "the delay of two orphans", m.Final(time.Now()).RunDelayUS, 42, 0)
}

func TestRunDelayCostIsBounded(t *testing.T) {
	task := bareTask(t).work(fmt.Sprint("sleepers=", maxThreads+50), "burn=600000")
	testenv.Await(t, "the threads", func() bool {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", task.cmd.Process.Pid))
		return len(threads) > maxThreads+50
	})
	var source *runDelay
	for _, s := range task.sources {
		if found, ok := s.source.(*runDelay); ok {
			source = found
		}
	}
	now := time.Now()
	for second := range 60 {
		task.Poll(now.Add(time.Duration(second) * time.Second))
	}
	if source.round != 1 || len(source.threads) != maxThreads || !task.usage.RunDelayUS.Known() {
		t.Errorf("%d reads of %d threads gave %q", source.round, len(source.threads), task.usage.RunDelayUS)
	}
}

func FuzzSchedstat(f *testing.F) {
	for _, seed := range []string{"134502 88473 2\n", "0 0 0\n", "", "1 2", "1 -2 3\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, fields := parseSchedstat([]byte(text)), strings.Fields(text)
		if got.Or(0) < 0 || got.Known() && (len(fields) < 2 || fields[len(fields)-1] == "0") {
			t.Errorf("%q gave %v", text, got)
		}
	})
}

package daemon_test

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

func (n *node) descriptors() int {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", n.daemon.Process.Pid))
	must(n, err)
	return len(entries)
}

func (n *node) awaitTasks(count int) wire.Status {
	var status wire.Status
	testenv.Await(n, fmt.Sprint(count, " tasks"), func() bool {
		status, _ = n.Status(n.Context())
		return status.Tasks == count
	})
	return status
}

// adoptTrue does what acctd exec does, without the cost of starting that.
func (n *node) adoptTrue(rank, launcher int) error {
	child, err := gather.StartChild([]string{"true"}, nil, nil)
	if err != nil {
		return err
	}
	request := wire.Adopt{Launch: wire.Launch{Job: "short", Run: "r"}, Rank: record.Known(int64(rank))}
	task, err := n.Adopt(n.Context(), request, child.Process().PID, launcher)
	if err != nil {
		return errors.Join(err, child.Abort())
	}
	if err := child.Release(); err != nil {
		return err
	}
	exit, err := child.Wait(n.Context())
	if err != nil {
		return err
	}
	return task.Exited(n.Context(), exit)
}

// It runs alone, since its forks would hold other tests' pipes open.
func TestDescriptorsStayFlat(t *testing.T) {
	const live, perLiveTask, slack = 256, 10, 24
	short := 5000
	if testing.Short() {
		short = 300
	}
	n := newNode(t, "interval = '250ms'").start()
	n.run("acctd run -- true; acctd tasks") // the store opens its connections
	goroutines, descriptors := n.awaitTasks(0).Goroutines, n.descriptors()
	job := n.hold(fmt.Sprintf(`exec acctd run -q -n %d -- sh -c '[ $ACCTD_RANK = 0 ] && echo; exec sleep 1000'`, live))
	n.awaitTasks(live)

	launcher := n.hold("echo; exec sleep 1000")
	var ranks errgroup.Group
	ranks.SetLimit(16)
	for rank := range short {
		ranks.Go(func() error { return n.adoptTrue(rank, launcher.Process.Pid) })
	}
	must(t, ranks.Wait())
	n.awaitTasks(live)
	if now := n.descriptors(); now > descriptors+live*perLiveTask {
		t.Errorf("%d descriptors for %d tasks", now, live)
	}
	inotify := n.try(fmt.Sprintf("ls -l /proc/%d/fd | grep -c inotify", n.daemon.Process.Pid)).stdout
	want(t, "inotify instances", inotify, "0\n")

	must(t, job.Process.Signal(os.Interrupt))
	job.finish()
	laterGoroutines, laterDescriptors := n.awaitTasks(0).Goroutines, n.descriptors()
	t.Logf("descriptors: %d, then %d; goroutines: %d, then %d",
		descriptors, laterDescriptors, goroutines, laterGoroutines)
	// The short tasks' step is still open, and holds some descriptors.
	if laterDescriptors > descriptors+2*slack || laterGoroutines > goroutines+slack {
		t.Error("they grew")
	}
	want(t, "records", len(n.tasks("-j short")), short)
	must(t, launcher.Process.Kill())
	launcher.finish()
	n.idle()
}

// cpu returns the daemon's CPU time, to the nanosecond.
func (n *node) cpu() time.Duration {
	var used unix.Timespec
	const schedulerClock = 2 // CPUCLOCK_SCHED
	must(n, unix.ClockGettime(int32(^n.daemon.Process.Pid<<3|schedulerClock), &used))
	return time.Duration(used.Nano())
}

// BenchmarkExec runs b.N tasks through acctd exec, eight at a time, after 1,000 to warm up.
// Run it with -benchtime 20000x.
func BenchmarkExec(b *testing.B) {
	for _, c := range []struct{ name, flags string }{{"OneStep", "--job j --rank {}"}, {"StepEach", ""}} {
		b.Run(c.name, func(b *testing.B) {
			n := newExactNode(b, metricsOn)
			run := func(tasks int) {
				script := fmt.Sprintf("seq %d | xargs -P 8 -I{} acctd exec %s -- true", tasks, c.flags)
				want(b, "warnings", n.try(script).stderr, "")
				n.idle()
			}
			gauges := func() [3]float64 {
				text := n.scrape()
				residentMiB := metric(text, "process_resident_memory_bytes") / (1 << 20)
				return [...]float64{float64(n.descriptors()), metric(text, "go_goroutines"), residentMiB}
			}
			const warmUp = 1000
			run(min(warmUp, b.N))
			before, cpu := gauges(), n.cpu()
			b.ResetTimer()
			run(b.N)
			b.StopTimer()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "tasks/s")
			b.ReportMetric((n.cpu()-cpu).Seconds()*1e3/float64(b.N), "daemon-ms/task")
			for i, now := range gauges() {
				unit := [...]string{"fds", "goroutines", "MiB"}[i]
				b.ReportMetric(before[i], unit+"-before")
				b.ReportMetric(now, unit+"-after")
			}
			want(b, "records", len(n.tasks("--duplicates")), min(warmUp, b.N)+b.N)
			n.wantNothingLeft()
		})
	}
}

// BenchmarkIdle watches a daemon that has had tasks for b.N seconds. Run it with -benchtime 130x,
// which takes in the Go runtime's collection every two minutes.
func BenchmarkIdle(b *testing.B) {
	n := newNode(b, metricsOn).start()
	n.run("acctd run -n 16 -- true")
	n.idle()
	cpu := n.cpu()
	b.ResetTimer()
	time.Sleep(time.Duration(b.N) * time.Second)
	b.ReportMetric(100*(n.cpu()-cpu).Seconds()/b.Elapsed().Seconds(), "%core")
}

// BenchmarkRestart times the daemon's restart after one live step has finished a hundredth of b.N tasks,
// and again after all. Run it with -benchtime 100000x.
func BenchmarkRestart(b *testing.B) {
	n := newExactNode(b)
	launcher := n.hold("echo $$; read x")
	var finished atomic.Int64
	restartAfter := func(tasks int) float64 {
		var all errgroup.Group
		for range 4 {
			all.Go(func() error {
				runtime.LockOSThread() // a child dies with the thread that forked it
				defer runtime.UnlockOSThread()
				for rank := finished.Add(1); rank <= int64(tasks); rank = finished.Add(1) {
					if err := n.adoptTrue(int(rank), launcher.pid()); err != nil {
						return err
					}
				}
				finished.Add(-1)
				return nil
			})
		}
		must(b, all.Wait())
		n.awaitTasks(0)
		var times []float64
		for range 9 {
			n.stop(syscall.SIGKILL)
			begun := time.Now()
			n.spawn()
			for _, err := n.Hello(b.Context()); err != nil; _, err = n.Hello(b.Context()) {
				time.Sleep(time.Millisecond)
			}
			times = append(times, time.Since(begun).Seconds()*1e3)
		}
		slices.Sort(times)
		return times[len(times)/2]
	}
	few, many := restartAfter(b.N/100+1), restartAfter(b.N+1)
	b.ReportMetric(few, "ms-few")
	b.ReportMetric(many, "ms-many")
	b.ReportMetric(many/few, "many/few")
	launcher.finish()
	n.wantNothingLeft()
	steps := n.steps("")
	want(b, "steps", len(steps), 1)
	want(b, "their tasks", steps[0].Tasks, b.N+1)
}

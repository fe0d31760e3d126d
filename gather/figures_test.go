package gather

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func TestEstimatesBoundTheTruth(t *testing.T) {
	n := cgroupNode(t, Options{Peak: PeakEstimate})
	for _, c := range testenv.PeakCases(t) {
		if testing.Short() && strings.Contains(strings.Join(c.Args, " "), "=300") && c.Name != "file-deleted" {
			continue // an emulated disk is slow
		}
		result := n.run(Job{Command: workload(t, strings.Join(c.Args, " "))})
		for _, peak := range []record.Peak{result.Tasks[0].Peak, result.Steps[0].Peak} {
			// The program's own stack and data come on top of what it was asked to touch.
			if peak.MaxRSSSource != record.Estimate || peak.MaxRSSLowBytes.Or(0) > c.Bytes+oneMiB || peak.MaxRSSHighBytes.Or(0) < c.Bytes {
				t.Errorf("%s: %+v does not bound %d", c.Name, peak, c.Bytes)
			}
		}
	}
}

// The same figure must come out on v1, which counts ticks, and on v2.
func TestCPUTimeIncludesOrphans(t *testing.T) {
	n := cgroupNode(t, Options{})
	for args, want := range map[string]int64{"burn=50": 50_000, "burn=1000": 1_000_000, "orphan=0,1000": 1_000_000, "burn=300 orphan=0,700": 1_000_000} {
		slack := max(want/50, 5000)
		if testing.Short() {
			slack = 250_000 // starting and ending processes is CPU time too, and a lot of it under emulation
		}
		got := n.run(Job{Command: workload(t, args)}).Tasks[0].CPUUS().Or(0)
		t.Logf("%s: %d µs", args, got)
		if got < want || got > want+slack {
			t.Errorf("%s: %d µs, want %d and at most %d more", args, got, want, slack)
		}
	}
}

func TestIOOfATaskAndItsChildren(t *testing.T) {
	n := newNode(t, Options{})
	task := n.run(Job{Command: shell(testenv.Workload(t) + " file=5; cat *.dat >/dev/null; :")}).Tasks[0]
	if written, read := task.WriteBytes.Or(0), task.ReadBytes.Or(0); written != 10*oneMiB || read < 5*oneMiB || read > 6*oneMiB {
		t.Errorf("read %d and wrote %d", read, written)
	}
}

func TestReachingTheLimitIsNotOOM(t *testing.T) {
	n := cgroupNode(t, Options{})
	result := n.run(Job{MemLimitBytes: 100 * oneMiB, Command: workload(t, "scratch=300")})
	if step := result.Steps[0]; step.State != record.Completed || step.OOMKills != record.Known(0) {
		t.Errorf("got %s with %v kills", step.State, step.OOMKills)
	}
}

func TestOnlyTheVictimIsMarked(t *testing.T) {
	n := cgroupNode(t, Options{})
	// The others end when the victim has. If they asked for memory while it dies, the kernel might kill again.
	run := fmt.Sprintf(`if [ $ACCTD_RANK = 2 ]; then
			mkfifo gate; exec 3>gate; until [ -e 0 -a -e 1 -a -e 3 ]; do sleep 0.05; done; exec %s anon=300
		fi
		until [ -p gate ]; do sleep 0.05; done; exec 3<gate 4>$ACCTD_RANK; read -r _ <&3; true`, testenv.Workload(t))
	result := n.run(Job{Tasks: 4, MemLimitBytes: 100 * oneMiB, Command: shell(run)})
	for rank, task := range result.Tasks {
		state, kills := record.Completed, int64(0)
		if rank == 2 {
			state, kills = record.OutOfMemory, 1
			if at := task.FirstOOMAt.Time(); at.Before(task.Start.Time()) || at.After(task.End.Time()) {
				t.Errorf("killed at %v, outside %v to %v", at, task.Start, task.End)
			}
		}
		if task.State != state || task.OOMKills != record.Known(kills) || task.FirstOOMAt.Known() != (kills > 0) {
			t.Errorf("rank %d is %s with %v kills at %v", rank, task.State, task.OOMKills, task.FirstOOMAt)
		}
	}
	if result.Steps[0].State != record.OutOfMemory || result.Status != 137 {
		t.Errorf("the step is %s with status %d", result.Steps[0].State, result.Status)
	}
}

func TestKilledWorkerAndHappyParent(t *testing.T) {
	n := cgroupNode(t, Options{})
	result, _ := n.output(Job{MemLimitBytes: 50 * oneMiB, Command: shell(testenv.Workload(t) + " anon=200; sleep 2")})
	task := result.Tasks[0]
	if task.State != record.Completed || task.OOMKills != record.Known(1) || result.Steps[0].State != record.OutOfMemory {
		t.Errorf("the task is %s with %v kills, and the step %s", task.State, task.OOMKills, result.Steps[0].State)
	}
	if before := task.End.Time().Sub(task.FirstOOMAt.Time()); before < time.Second {
		t.Errorf("the kill is dated %v before the end, as if only the final poll had seen it", before)
	}
	plain := n.run(Job{MemLimitBytes: 50 * oneMiB, Command: shell("kill -KILL $$")})
	if plain.Tasks[0].State != record.Failed || plain.Steps[0].State != record.Failed {
		t.Errorf("a plain SIGKILL gave %s and %s", plain.Tasks[0].State, plain.Steps[0].State)
	}
}

func TestStaleCgroupIsNotInherited(t *testing.T) {
	n := cgroupNode(t, Options{})
	id := NewJobID()
	// A gatherer on another store leaves its cgroups, with 100 MiB in their counters.
	other := cgroupNode(t, Options{})
	key := keyOf(id)
	key.Origin = record.OriginRun // so that its run has the very name of our first
	stale, child := adoptWaiting(t, other, StepSpec{StepKey: key}, workload(t, "anon=100"))
	exit := runToEnd(t, child)

	for range 3 {
		result, err := n.Run(t.Context(), Job{ID: id, Command: workload(t, "anon=8")})
		if err != nil {
			t.Fatal(err)
		}
		assertPeak(t, result.Tasks[0].Peak, 8*oneMiB)
		assertPeak(t, result.Steps[0].Peak, 8*oneMiB)
		assertPeak(t, record.SumSteps(result.Steps).Peak, 8*oneMiB)
	}
	runs := map[string]bool{}
	for _, task := range n.storedTasks() {
		runs[task.Run] = true
	}
	if len(runs) != 3 {
		t.Errorf("the runs are %v, want three", runs)
	}
	stale.Exited(exit)
	endStep(t, stale.step)
	assertPeak(t, other.storedTasks()[0].Peak, 100*oneMiB)
	n.assertClean(id)
}

// blockedMeter is a meter whose reads hang, as they do on a process in a dead mount.
type blockedMeter struct {
	meter
	entered *atomic.Int64
	unblock chan struct{}
}

func (m blockedMeter) Poll(now time.Time) record.Sample {
	m.entered.Add(1)
	<-m.unblock
	return m.meter.Poll(now)
}

func TestBlockedReadStallsNoOtherTask(t *testing.T) {
	n := newNode(t, Options{Interval: MinInterval})
	blocked, first := adoptWaiting(t, n, StepSpec{StepKey: keyOf(NewJobID())}, []string{"true"})
	healthy, second := adoptInto(t, blocked.step, 1, []string{"true"})
	hang := blockedMeter{entered: new(atomic.Int64), unblock: make(chan struct{})}
	defer close(hang.unblock)
	blocked.meter.use(time.Minute, func(m meter) {
		hang.meter = m
		blocked.meter.meter = hang
	})
	testenv.Await(t, "the read to block", func() bool { return hang.entered.Load() > 0 })
	for range 20 {
		last := healthy.meter.latestSample().At
		testenv.Await(t, "another poll of the healthy task", func() bool { return healthy.meter.latestSample().At != last })
	}
	blocked.Exited(runToEnd(t, first))
	healthy.Exited(runToEnd(t, second))
	endStep(t, blocked.step)
	tasks := n.storedTasks()
	if len(tasks) != 2 || !tasks[0].Flags.Has(record.PollMissed) || tasks[1].Flags.Has(record.PollMissed) || n.Health().MissedFinalPolls != 1 {
		t.Errorf("got %+v", tasks)
	}
	if readers := hang.entered.Load(); readers != 1 {
		t.Errorf("%d readers piled up", readers)
	}
}

func TestPrologOutput(t *testing.T) {
	changes, printed := readProlog("export A=1=2\r\nexport  B =\nunset C\nprint hello there\nexport\nother\n")
	if got := strings.Join(changes, "|"); got != "A=1=2|B=|C" || printed != "hello there\nexport\nother\n" {
		t.Errorf("got %q and %q", got, printed)
	}
}

func TestProgramIsFoundFromTheJobsDirectory(t *testing.T) {
	n := newNode(t, Options{})
	dir := t.TempDir()
	if err := os.Symlink(script(t, "exit 5"), filepath.Join(dir, "solve")); err != nil {
		t.Fatal(err)
	}
	if status := n.run(Job{Dir: dir, Command: []string{"./solve"}}).Status; status != 5 {
		t.Errorf("status %d", status)
	}
}

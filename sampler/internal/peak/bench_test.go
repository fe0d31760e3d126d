package peak

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/testenv"
)

// BenchmarkOverhead reports how much more CPU time a program takes with the tracker attached: in a task
// below a tracked step and job, and in a cgroup that is not tracked. Each round runs the three cases in
// a random order, and the figures are medians over the rounds. Use -benchtime 200x or more.
func BenchmarkOverhead(b *testing.B) {
	faults := append([]string{testenv.Workload(b)}, strings.Fields(strings.Repeat("anon=16 free ", 4))...)
	compute := []string{testenv.NeedProgram(b, "awk"), "BEGIN { for (i = 0; i < 500000; i++) sum += i * i }"}
	b.Run("faults", func(b *testing.B) { measureOverhead(b, faults) })
	b.Run("compute", func(b *testing.B) { measureOverhead(b, compute) })
}

func measureOverhead(b *testing.B, command []string) {
	tracker, job := open(b, private(b)), testenv.NewCgroup(b)
	step := job.Child(b, "step")
	task, untracked := step.Child(b, "task"), testenv.NewCgroup(b).Child(b, "step").Child(b, "task")
	for _, c := range []testenv.Cgroup{job, step, task} {
		register(b, tracker, c)
	}
	setAttached := attachSwitch(b, tracker)

	var trackedRatios, untrackedRatios []float64
	for b.Loop() {
		var cpu [3]time.Duration
		alone := true
		for _, i := range rand.Perm(3) {
			setAttached(i != 0)
			cmd := [...]testenv.Cgroup{task, task, untracked}[i].Command(command[0], command[1:]...)
			alone = alone && !otherTrackers(tracker)
			if err := cmd.Run(); err != nil {
				b.Fatal(err)
			}
			alone = alone && !otherTrackers(tracker)
			cpu[i] = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		}
		if alone {
			trackedRatios = append(trackedRatios, float64(cpu[1])/float64(cpu[0]))
			untrackedRatios = append(untrackedRatios, float64(cpu[2])/float64(cpu[0]))
		}
	}
	if len(trackedRatios) == 0 {
		b.Fatal("another tracker was attached in every round, which hides the cost of the hook; stop acctd first")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(trackedRatios)), "rounds")
	b.ReportMetric(100*(median(trackedRatios)-1), "%tracked")
	b.ReportMetric(100*(median(untrackedRatios)-1), "%untracked")
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// attachSwitch returns a function that attaches or detaches the tracker's program.
func attachSwitch(b *testing.B, tracker *Tracker) func(on bool) {
	info, err := tracker.link.Info()
	if err != nil {
		b.Fatal(err)
	}
	program, err := ebpf.NewProgramFromID(info.Program)
	if err != nil {
		b.Fatal(err)
	}
	isOn := true
	set := func(on bool) {
		if on && !isOn {
			tracker.link, err = tracker.hook.attach(program)
		} else if !on && isOn {
			err = tracker.link.Close()
		}
		if isOn = on; err != nil {
			b.Fatal(err)
		}
	}
	b.Cleanup(func() { set(true); _ = program.Close() })
	return set
}

func otherTrackers(own *Tracker) bool {
	for id := range objectIDs(unix.BPF_LINK_GET_NEXT_ID) {
		var link linkInfo
		var program programInfo
		if describeID(unix.BPF_LINK_GET_FD_BY_ID, id, &link) == nil &&
			describeID(unix.BPF_PROG_GET_FD_BY_ID, link.program, &program) == nil {
			if name := unix.ByteSliceToString(program.name[:]); name != own.name && strings.HasPrefix(name, namePrefix) {
				return true
			}
		}
	}
	return false
}

func BenchmarkOpen(b *testing.B) {
	o := private(b)
	cycle := func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			tracker, err := Open(b.Context(), o)
			if err != nil || tracker.Close() != nil {
				b.Fatal(err)
			}
		}
	}
	b.Run("load", cycle)
	open(b, o)
	b.Run("join", cycle)
}

// BenchmarkEntry is all that the tracker costs a collector for a short task.
func BenchmarkEntry(b *testing.B) {
	tracker := open(b, private(b))
	id := uint64(1 << 40)
	for b.Loop() {
		id++
		_, _ = tracker.Register(id, false)
		if _, ok := tracker.ReadAll(id); !ok {
			b.Fatal("no entry")
		}
		tracker.Forget(id)
	}
}

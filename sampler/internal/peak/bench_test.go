package peak

import (
	"errors"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
)

var (
	faultLoop    = strings.Fields(strings.Repeat("anon=16 free ", 4)) // arguments of the workload
	returnAtOnce = asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}
)

// BenchmarkOverhead reports how much more CPU time a program takes with the tracker attached: as a task
// below a tracked step and job, and when none of the three is tracked. The floor is the cost of an eBPF
// program that returns at once, and the noise is the difference between two runs without any. Each round
// runs all cases in a random order, and the figures are medians over the rounds. Use -benchtime 100x or more.
func BenchmarkOverhead(b *testing.B) {
	faults := append([]string{testenv.Workload(b)}, faultLoop...)
	compute := []string{testenv.NeedProgram(b, "awk"), "BEGIN { for (i = 0; i < 2500000; i++) sum += i * i }"}
	compile := []string{testenv.NeedProgram(b, "cc"), "-O2", "-c", "-o", "/dev/null", testenv.Root(b) + "/testdata/workload/workload.c"}
	b.Run("faults", func(b *testing.B) { measureOverhead(b, faults) })
	b.Run("compile", func(b *testing.B) { measureOverhead(b, compile) })
	b.Run("compute", func(b *testing.B) { measureOverhead(b, compute) })
}

func measureOverhead(b *testing.B, command []string) {
	tracker, job := open(b, private(b)), testenv.NewCgroup(b)
	step := job.Child(b, "step")
	task := step.Child(b, "task")
	whole, empty := takePrograms(b, tracker)
	cases := [...]struct {
		name    string
		program *ebpf.Program
		ratios  []float64
	}{
		{name: "off"}, {name: "noise"}, {name: "floor", program: empty},
		{name: "untracked", program: whole}, {name: "tracked", program: whole},
	}

	for b.Loop() {
		var cpu [len(cases)]time.Duration
		alone := true
		for _, i := range rand.Perm(len(cases)) {
			for _, c := range []testenv.Cgroup{job, step, task} {
				tracker.Forget(idOf(b, c))
				if cases[i].name == "tracked" {
					register(b, tracker, c)
				}
			}
			if cases[i].name == "tracked" {
				watch(b, tracker, idOf(b, task), roomy)
			}
			alone = alone && !otherTrackers(tracker)
			cpu[i] = timeWith(b, tracker.hook, cases[i].program, task.Command(command[0], command[1:]...))
			alone = alone && !otherTrackers(tracker)
		}
		for i := 0; alone && i < len(cases); i++ {
			cases[i].ratios = append(cases[i].ratios, float64(cpu[i])/float64(cpu[0]))
		}
	}
	rounds := len(cases[0].ratios)
	if rounds == 0 {
		b.Fatal("another tracker was attached in every round, which hides the cost of the hook; stop acctd first")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(rounds), "rounds")
	for _, c := range cases[1:] {
		slices.Sort(c.ratios)
		b.ReportMetric(100*(c.ratios[rounds/2]-1), "%"+c.name)
	}
}

// takePrograms detaches the tracker's program, and returns it and an empty one for the same hook.
func takePrograms(b *testing.B, tracker *Tracker) (whole, empty *ebpf.Program) {
	info, err := tracker.link.Info()
	if err != nil {
		b.Fatal(err)
	}
	if whole, err = ebpf.NewProgramFromID(info.Program); err != nil {
		b.Fatal(err)
	}
	all, err := loadBpf()
	if err != nil {
		b.Fatal(err)
	}
	spec := all.Programs[tracker.hook.program()]
	spec.Instructions = returnAtOnce
	if empty, err = ebpf.NewProgram(spec); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _, _ = whole.Close(), empty.Close() })
	_ = tracker.link.Close()
	return whole, empty
}

func timeWith(b *testing.B, hook Hook, program *ebpf.Program, cmd *exec.Cmd) time.Duration {
	if program != nil {
		attached, err := hook.attach(program)
		if err != nil {
			b.Fatal(err)
		}
		defer attached.Close()
	}
	// Attaching and detaching leave the CPUs idle for a while, and what runs next would pay for that.
	warmUp := exec.Command(testenv.Workload(b), "anon=16")
	if err := errors.Join(warmUp.Run(), cmd.Run()); err != nil {
		b.Fatal(err)
	}
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

func otherTrackers(own *Tracker) bool {
	for id := range objectIDs(unix.BPF_LINK_GET_NEXT_ID) {
		var link linkInfo
		var program programInfo
		if describeID(unix.BPF_LINK_GET_FD_BY_ID, id, &link) == nil &&
			describeID(unix.BPF_PROG_GET_FD_BY_ID, link.program, &program) == nil {
			name := unix.ByteSliceToString(program.name[:])
			if name != own.name && len(name) == len(own.name) && strings.HasPrefix(name, namePrefix) {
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

package peak

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// availableHooks asks the kernel what it has, so that a hook that fails to load fails the test.
func availableHooks(t *testing.T) (available []Hook) {
	spec, err := btf.LoadKernelSpec()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := spec.AnyTypeByName("btf_trace_" + hookedTracepoint); err == nil {
		return []Hook{Tracepoint} // such kernels may inline the function
	}
	available = append(available, Fentry)
	if _, err := os.Stat("/sys/bus/event_source/devices/kprobe"); err == nil {
		available = append(available, Kprobe)
	}
	return available
}

func TestEachHookCountsEveryLevel(t *testing.T) {
	o := private(t)
	for _, o.Hook = range availableHooks(t) {
		t.Run(string(o.Hook), func(t *testing.T) {
			tracker, job := open(t, o), testenv.NewCgroup(t)
			if attached(t, o) > 0 { // a kprobe has no link to share before Linux 5.15
				loader, joining := tracker, o
				joining.SelfTest = func(*Tracker) error { return errors.New("loaded a second tracker") }
				tracker = open(t, joining)
				_ = loader.Close()
			}
			step := job.Child(t, "step")
			first, second := step.Child(t, "first"), step.Child(t, "second")
			jobID, stepID := register(t, tracker, job), register(t, tracker, step)
			firstID, secondID := register(t, tracker, first), register(t, tracker, second)

			holder := start(t, first, "anon=12 hold=600000")
			testenv.Await(t, "the first task's memory", func() bool {
				return read(t, tracker, firstID).Total >= 12*mib
			})
			run(t, second.Child(t, "nested").Child(t, "deeper"), "shm=8 anon=12 free file=8")
			stop(holder)
			run(t, job.Child(t, "unregistered"), "anon=40")
			run(t, testenv.NewCgroup(t), "anon=48")

			for id, want := range map[uint64]struct{ peak, shared int64 }{
				firstID: {12, 0}, secondID: {20, 8}, stepID: {32, 8}, jobID: {40, 8},
			} {
				r := wantPeak(t, tracker, id, want.peak*mib)
				if r.Total != 0 || r.Shared != 0 || !testenv.NearPeak(r.SharedPeak, want.shared*mib) {
					t.Errorf("want nothing left, and a shared peak of %d MiB; got %+v", want.shared, r)
				}
			}
		})
	}
}

func TestChurnLeavesNoDrift(t *testing.T) {
	o := private(t)
	o.NoCompareSwap = true
	tracker, step := open(t, o), testenv.NewCgroup(t)
	stepID := register(t, tracker, step)
	var running []*exec.Cmd
	ids := []uint64{stepID}
	for rank := range 6 { // each registration also makes the CPUs at work claim their slots again
		task := step.Child(t, fmt.Sprint(rank))
		ids = append(ids, register(t, tracker, task))
		running = append(running, start(t, task, strings.Repeat("anon=3 shm=1 free relay=1,2 ", 8)))
	}
	for _, cmd := range running {
		if err := cmd.Wait(); err != nil {
			t.Fatal(err)
		}
	}
	for _, id := range ids[1:] {
		wantPeak(t, tracker, id, 4*mib)
	}
	for _, id := range ids {
		if r := read(t, tracker, id); r.Total != 0 || r.Shared != 0 || r.High < 4*mib || r.Low > 6*5*mib {
			t.Errorf("after the churn: %+v", r)
		}
	}
}

func TestTaskSmallerThanABatch(t *testing.T) {
	tracker, task := open(t, private(t)), testenv.NewCgroup(t)
	id := register(t, tracker, task)
	run(t, task, "")
	if r := read(t, tracker, id); !r.Updated || r.Peak < 4*int64(os.Getpagesize()) || r.Peak > mib {
		t.Errorf("got %+v", r)
	}
}

func TestTaskMayNestWithoutLimit(t *testing.T) {
	tracker, task := open(t, private(t)), testenv.NewCgroup(t)
	id, bottom := register(t, tracker, task), task
	for range maxDepth + 1 {
		bottom = bottom.Child(t, "d")
	}
	bottomID := register(t, tracker, bottom)
	run(t, bottom, "anon=4")
	wantPeak(t, tracker, id, 4*mib)
	if r := read(t, tracker, bottomID); r.Updated {
		t.Errorf("a cgroup beyond the limit reads %+v", r)
	}
}

func TestOnlyLevelsPastTheLimitAreNotUpdated(t *testing.T) {
	tracker, bottom := open(t, private(t)), testenv.NewCgroup(t)
	var ids []uint64
	for range maxLevels + 1 {
		bottom = bottom.Child(t, "d")
		ids = append(ids, register(t, tracker, bottom))
	}
	run(t, bottom, "anon=4")
	for _, id := range ids[:maxLevels] {
		wantPeak(t, tracker, id, 4*mib)
	}
	if r := read(t, tracker, ids[maxLevels]); r.Updated {
		t.Errorf("a cgroup beyond the limit reads %+v", r)
	}
}

// TestRaiseLosesNoMaximum runs the program's own instructions for a maximum from several threads.
func TestRaiseLosesNoMaximum(t *testing.T) {
	testenv.NeedTracker(t)
	defer liftMemoryLock()()
	for _, compareSwap := range []bool{false, true} {
		shared, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE, KeySize: 4,
			ValueSize: 64, MaxEntries: 1})
		if err != nil {
			t.Fatal(err)
		}
		defer shared.Close()
		memory, err := unix.Mmap(shared.FD(), 0, 64, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = unix.Munmap(memory) }()
		g := (*counter)(unsafe.Pointer(&memory[0]))

		// Each run adds one, offers the sum, and fails if the maximum is then below its offer.
		p := program{compareSwap: compareSwap}
		lost := p.label()
		p.emit(asm.LoadMapValue(asm.R5, shared.FD(), 0), asm.Mov.Imm(asm.R1, 1), atomicAdd(counterNow, asm.R1),
			load(asm.R1, asm.R5, counterNow))
		p.raise(0)
		p.emit(load(asm.R2, asm.R5, counterPeak), asm.JSLT.Reg(asm.R2, asm.R1, lost), asm.Mov.Imm(asm.R0, 0),
			asm.Return())
		p.mark(lost)
		p.emit(asm.Mov.Imm(asm.R1, 1), atomicAdd(32, asm.R1), asm.Mov.Imm(asm.R0, 0), asm.Return())
		offer, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SocketFilter, Instructions: p.instructions})
		if err != nil && compareSwap && strings.Contains(err.Error(), "reserved fields") {
			continue // Linux 5.10
		} else if err != nil {
			t.Fatal(err)
		}
		defer offer.Close()

		var threads errgroup.Group
		for range 4 {
			threads.Go(func() error {
				_, err := offer.Run(&ebpf.RunOptions{Data: make([]byte, 16), Repeat: 300000})
				return err
			})
		}
		if err := threads.Wait(); err != nil {
			t.Fatal(err)
		}
		losses := atomic.LoadInt64((*int64)(unsafe.Pointer(&memory[32])))
		if losses != 0 || g.Now < 4*300000 || g.Peak < g.Now || g.Seen > g.Now {
			t.Errorf("compare and swap %v: %d maxima lost, and %+v", compareSwap, losses, *g)
		}
	}
}

func TestSlotsKeepToTheirCacheLines(t *testing.T) {
	if headerSize%128 != 0 || slotSize%128 != 0 || slotIDs != 64 {
		t.Errorf("header %d, slot %d, ids at %d", headerSize, slotSize, slotIDs)
	}
}

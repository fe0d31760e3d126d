package peak

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// availableHooks asks the kernel what it has, so that a hook that fails to load fails the test.
func availableHooks(t *testing.T) (available []Hook) {
	spec, err := btf.LoadKernelSpec()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := spec.AnyTypeByName(Tracepoint.target()); err == nil {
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
	for range bpfSizeMAX_DEPTH + 1 {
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
	defer liftMemoryLock()() // the library loads a program of its own before it runs ours
	for _, compareSwap := range []bool{false, true} {
		tracker, loaded, err := loadForTest(t, compareSwap)
		if err != nil && compareSwap && strings.Contains(err.Error(), "reserved fields") {
			continue // Linux 5.10
		} else if err != nil {
			t.Fatal(err)
		}
		_, _ = tracker.Register(1, false)
		offer := loaded.Programs["offer_maximum"]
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
		var e entry
		lookUp(tracker, entriesMap, uint64(1), &e)
		g, losses := e.Total, e.Swapped
		if losses != 0 || g.Now < 4*300000 || g.Peak < g.Now || g.Seen > g.Now {
			t.Errorf("compare and swap %v: %d maxima lost, and %+v", compareSwap, losses, g)
		}
	}
}

func TestSlotsKeepToTheirCacheLines(t *testing.T) {
	size, ids, busy := unsafe.Sizeof(slot{}), unsafe.Offsetof(slot{}.Ids), unsafe.Offsetof(header{}.RanksBegun)
	if size%128 != 0 || ids != 64 || busy != 128 {
		t.Errorf("a slot has %d bytes and its ids at %d; the header's busy part begins at %d", size, ids, busy)
	}
}

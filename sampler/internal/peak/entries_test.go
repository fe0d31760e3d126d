package peak

import (
	"errors"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
)

func TestRegisterAgainKeepsCounters(t *testing.T) {
	tracker, task := open(t, private(t)), testenv.NewCgroup(t)
	id := register(t, tracker, task)
	run(t, task, "anon=16")
	if created, err := tracker.Register(id, true); created || err != nil {
		t.Errorf("Register = %v, %v", created, err)
	}
	wantPeak(t, tracker, id, 16*mib)

	// What the CPUs still hold back belongs to the forgotten entry.
	tracker.Forget(id)
	register(t, tracker, task)
	run(t, task, "anon=4")
	if r := wantPeak(t, tracker, id, 4*mib); r.Total != 0 {
		t.Errorf("%d bytes are left over", r.Total)
	}
}

func TestLateEntryNeedsItsStart(t *testing.T) {
	tracker, task := open(t, private(t)), testenv.NewCgroup(t)
	id := idOf(t, task)
	if _, err := tracker.Register(id, true); err != nil {
		t.Fatal(err)
	}
	if r, ok := tracker.Read(id); ok {
		t.Errorf("without a start, got %+v", r)
	}
	if err := tracker.SetStart(id, Start{Total: 10 * mib, Error: 3 * mib, Most: 30 * mib}); err != nil {
		t.Fatal(err)
	}
	for _, want := range []struct {
		args                    string
		peak, low, high, unseen int64
	}{{"anon=8", 18, 15, 30, 12}, {"anon=24", 34, 31, 37, 3}} {
		run(t, task, want.args)
		r := read(t, tracker, id)
		if !testenv.NearPeak(r.Peak, want.peak*mib) || !testenv.NearPeak(r.Low, want.low*mib) ||
			r.High < want.high*mib || !testenv.NearPeak(r.Unseen, want.unseen*mib) {
			t.Errorf("want %+v, got %+v", want, r)
		}
	}
	tracker.Forget(id)
	if len(tracker.keys()) != 0 {
		t.Errorf("keys left: %v", tracker.keys())
	}
}

// The changes come from a cgroup below the late one, as in Slurm's job, whose own mark is the one that counts.
func TestHookReadsTheMarkOfALateCgroup(t *testing.T) {
	tracker, job := open(t, private(t)), testenv.NewCgroup(t)
	run(t, job.Child(t, "earlier"), "anon=16")
	id := idOf(t, job)
	if _, err := tracker.Register(id, true); err != nil {
		t.Fatal(err)
	}
	if err := tracker.SetStart(id, Start{NoMark: true}); err != nil {
		t.Fatal(err)
	}
	if r := read(t, tracker, id); !r.Gap || r.MarkFromHook {
		t.Errorf("before any change, got %+v", r)
	}
	step := job.Child(t, "later")
	for _, want := range []struct {
		args         string
		peak, unseen int64
	}{{"anon=4", 4, 12}, {"anon=24", 24, 0}} {
		run(t, step, want.args)
		r := read(t, tracker, id)
		if r.Gap || !r.MarkFromHook || r.Before < 16*mib || r.Before > 20*mib ||
			!testenv.NearPeak(r.Peak, want.peak*mib) || !testenv.NearPeak(r.Unseen, want.unseen*mib) {
			t.Errorf("want %+v, got %+v", want, r)
		}
	}
}

func TestFullMapSweepsThenRefusesOne(t *testing.T) {
	o := private(t)
	o.Capacity = 2
	tracker, dead, live := open(t, o), testenv.NewCgroup(t), testenv.NewCgroup(t)
	register(t, tracker, dead)
	liveID := register(t, tracker, live)
	dead.Remove(t)
	register(t, tracker, testenv.NewCgroup(t))

	extra := testenv.NewCgroup(t)
	if _, err := tracker.Register(idOf(t, extra), false); !errors.Is(err, ErrFull) {
		t.Errorf("got %v", err)
	}
	run(t, extra, "anon=16")
	run(t, live, "anon=8")
	wantPeak(t, tracker, liveID, 8*mib)
}

func TestSweepDropsOnlyTheDead(t *testing.T) {
	tracker, dead, live := open(t, private(t)), testenv.NewCgroup(t), testenv.NewCgroup(t)
	deadID, liveID := register(t, tracker, dead), register(t, tracker, live)
	run(t, dead, "file=1") // its page cache keeps the kernel's side of the cgroup alive
	dead.Remove(t)
	if n, err := tracker.Sweep(); n != 1 || err != nil {
		t.Errorf("Sweep = %d, %v", n, err)
	}
	if _, ok := tracker.Read(deadID); ok {
		t.Error("the dead cgroup still has an entry")
	}
	read(t, tracker, liveID)
}

func TestClosedTrackerFindsNothing(t *testing.T) {
	tracker := open(t, private(t))
	id := register(t, tracker, testenv.NewCgroup(t))
	if err := tracker.Close(); err != nil {
		t.Fatal(err)
	}
	tracker.Forget(id)
	_, ok := tracker.ReadAll(id)
	if _, err := tracker.Register(id, false); ok || err == nil {
		t.Errorf("read %v, and Register said %v", ok, err)
	}
}

func TestReadAllocatesNothing(t *testing.T) {
	tracker := open(t, private(t))
	id := register(t, tracker, testenv.NewCgroup(t))
	if n := testing.AllocsPerRun(20, func() { tracker.Read(id) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

package peak

import (
	"math/rand/v2"
	"os"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
)

const (
	machineCPUs = 128
	machineStep = 1000 // the id of the step; a task's id is its rank plus one
)

// machine runs the real program in the kernel as if on a large node. It is not attached: the test calls
// it for each change, names the CPU, and keeps the truth.
type machine struct {
	*Tracker
	t               *testing.T
	program         *ebpf.Program
	now, peak       int64 // of the step, in pages
	changes, writes int   // of memory, and to the step's entry
}

// loadForTest loads bpf/testing.c, which attaches to nothing.
func loadForTest(t *testing.T, compareSwap bool) (*Tracker, *ebpf.Collection, error) {
	testenv.NeedTracker(t)
	defer liftMemoryLock()()
	spec, err := loadTesting()
	if err == nil && !compareSwap {
		err = removeCompareSwap(spec)
	}
	if err != nil {
		t.Fatal(err)
	}
	spec.Maps[bpfMapSlots].MaxEntries = machineCPUs
	for _, m := range spec.Maps {
		if m.Type == ebpf.Hash {
			m.Flags, m.MaxEntries = 0, 2*machineCPUs
		}
	}
	loaded, err := ebpf.NewCollection(spec)
	if err != nil {
		return nil, nil, err
	}
	tracker := new(Tracker)
	t.Cleanup(func() { loaded.Close(); _ = tracker.release() })
	return tracker, loaded, tracker.useCollection(loaded)
}

// newMachine gives each CPU's slot to a task.
func newMachine(t *testing.T, taskOn func(cpu int) uint64) *machine {
	tracker, loaded, err := loadForTest(t, false)
	if err != nil {
		t.Fatalf("%+v", err)
	}
	m := &machine{Tracker: tracker, t: t, program: loaded.Programs["change_on_cpu"]}
	_, _ = m.Register(machineStep, false)
	for cpu := range m.slots {
		_, _ = m.Register(taskOn(cpu), false)
	}
	for cpu := range m.slots {
		m.slots[cpu] = slot{Epoch: m.header.Epoch, Levels: 2, Ids: [maxLevels]uint64{machineStep, taskOn(cpu)}}
	}
	return m
}

// change makes one change to anonymous memory.
func (m *machine) change(cpu int, pages int64) {
	args := [4]int64{int64(cpu), pages}
	if _, err := bpf(unix.BPF_PROG_TEST_RUN, &struct {
		program    uint32
		_          [9]uint32
		size, _    uint32
		args       *[4]int64
		_, _, _, _ uint32
	}{program: uint32(m.program.FD()), size: 32, args: &args}); err != nil {
		m.t.Fatal(err)
	}
	m.now += pages
	m.peak, m.changes = max(m.peak, m.now), m.changes+1
	if m.slots[cpu].Total == (batch{}) {
		m.writes++
	}
}

// walk changes memory a page at a time.
func (m *machine) walk(cpu int, pages int64) {
	for range max(pages, -pages) {
		m.change(cpu, min(max(pages, -1), 1))
	}
}

// check returns the error of the step's peak, in bytes.
func (m *machine) check() int64 {
	m.t.Helper()
	page := int64(os.Getpagesize())
	quick, _ := m.Read(machineStep)
	all := read(m.t, m.Tracker, machineStep)
	for _, r := range []Snapshot{quick, all} {
		if r.Low > m.peak*page || r.High < m.peak*page || max(r.Total-m.now*page, m.now*page-r.Total) > r.Error {
			m.t.Fatalf("the truth is %d now and %d at the peak, got %+v", m.now*page, m.peak*page, r)
		}
	}
	if all.Total != m.now*page {
		m.t.Fatalf("the entry and the slots add up to %d, not %d", all.Total, m.now*page)
	}
	return all.Peak - m.peak*page
}

func (m *machine) wantClose(pages int64, changesPerWrite int) {
	m.t.Helper()
	off, r := m.check(), read(m.t, m.Tracker, machineStep)
	m.t.Logf("off by %d KiB within %d KiB; one write to the step for %d changes",
		off>>10, r.Error>>10, m.changes/m.writes)
	if max(off, -off) > pages*int64(os.Getpagesize()) || m.changes/m.writes < changesPerWrite {
		m.t.Errorf("want at most %d pages off, and at least %d changes for each write", pages, changesPerWrite)
	}
}

func TestRankOnEachOfManyCPUs(t *testing.T) {
	m, random := newMachine(t, func(cpu int) uint64 { return uint64(cpu + 1) }), rand.New(rand.NewPCG(1, 1))
	var held [machineCPUs]int64
	for cpu := range held {
		held[cpu] = 200 + random.Int64N(200)
		m.walk(cpu, held[cpu])
	}
	for cpu := range held {
		m.walk(cpu, -held[cpu])
		if r := read(t, m.Tracker, uint64(cpu+1)); r.Low != r.High || r.Peak != held[cpu]*int64(os.Getpagesize()) {
			t.Errorf("a task on one CPU that held %d pages reads %+v", held[cpu], r)
		}
	}
	m.wantClose(512, 48)
}

// A script's short processes leave something behind on every CPU, before its real work starts.
func TestTaskThatWandersOverManyCPUs(t *testing.T) {
	m, random := newMachine(t, func(int) uint64 { return 1 }), rand.New(rand.NewPCG(2, 2))
	for range 2 * machineCPUs {
		cpu, pages := random.IntN(machineCPUs), 30+random.Int64N(70)
		m.walk(cpu, pages)
		m.walk(cpu, -pages)
	}
	m.walk(0, 2048)
	m.walk(0, -2048)
	m.wantClose(256, 12)
}

func TestBoundsHoldForAnyChanges(t *testing.T) {
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 3))
		cpus, tasks := 1<<seed, 1+random.IntN(8)
		m := newMachine(t, func(cpu int) uint64 { return uint64(1 + cpu%tasks) })
		for range 200 {
			cpu, pages := random.IntN(cpus), max(random.Int64N(160)-80, -m.now)
			switch random.IntN(3) {
			case 0:
				m.walk(cpu, pages)
			case 1:
				m.change(cpu, pages)
			case 2:
				m.change(cpu, max(512*min(max(pages, -1), 1), -m.now))
			}
			m.check()
		}
	}
}

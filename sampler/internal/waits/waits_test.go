package waits

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/acctd/acctd/internal/dev/testenv"
)

func TestWhoseTimeASampleIs(t *testing.T) {
	const app, libc, libmpi, libgomp, bignum, data = 0x1000, 0x2000, 0x3000, 0x4000, 0x5000, 0x6000
	var mappings []*procfs.ProcMap
	for i, file := range []string{"/my/solver", "/lib/libc.so.6", "/lib/libmpi.so.40", "/x/libgomp-a34b.so.1", "/lib/libmpir.so.23", "/lib/libmpi.so.40"} {
		start := uintptr(i+1) * 0x1000
		mappings = append(mappings, &procfs.ProcMap{
			StartAddr: start, EndAddr: start + 0x800, Pathname: file, Perms: &procfs.ProcMapPermissions{Execute: start != data},
		})
	}
	code := codeOf(mappings)
	for _, c := range []struct {
		pointer uint64
		stack   []uint64
		want    owner
	}{
		{app, []uint64{libmpi}, program},
		{libmpi, []uint64{app}, mpi},
		{bignum, nil, program},
		{libc, []uint64{7, libc, data, libgomp, app}, openMP},
		{libc, []uint64{app, libmpi}, program},
		{libc, []uint64{libmpi + 0x800}, program},
	} {
		stack, _ := binary.Append(nil, binary.NativeEndian, c.stack)
		if got := code.workingFor(c.pointer, stack); got != c.want {
			t.Errorf("at %#x with the stack %#x: got %d, want %d", c.pointer, c.stack, got, c.want)
		}
	}
	launcher := codeOf([]*procfs.ProcMap{{EndAddr: 8, Pathname: "libopen-pal.so.40", Perms: mappings[0].Perms}})
	if launcher.hasMPI || launcher.at(4) != program {
		t.Error("mpirun counts as an MPI program")
	}
}

func TestFewSamplesDoNotSpeakForALongPast(t *testing.T) {
	p := Process{past: time.Hour, samples: shares{all: 2000, mpi: 2000}, seconds: shares{all: 20, mpi: 20}}
	if totals := p.Totals(); totals.Known || totals.Unseen != time.Hour+20*time.Second {
		t.Errorf("got %+v", totals)
	}
}

func TestTheRateFallsWithAge(t *testing.T) {
	for _, c := range []struct {
		age, interval time.Duration
		times         time.Duration
	}{{0, time.Second, 1}, {59 * time.Second, time.Second, 1}, {time.Minute, time.Second, 2},
		{10 * time.Minute, time.Second, 16}, {1000 * time.Hour, time.Second, 16}, {0, 30 * time.Second, 32}} {
		if got := Period(c.age, c.interval); got != c.times*firstPeriod {
			t.Errorf("at the age %v and an interval of %v, the period is %v", c.age, c.interval, got)
		}
	}
}

// interruptedShare spins, and returns the share of that time for which the thread was kept from it. Long gaps are left
// out, since they are other programs or the hypervisor.
func interruptedShare(length time.Duration) float64 {
	const shortest, longest = time.Microsecond, 200 * time.Microsecond
	var lost, last time.Duration
	for start := time.Now(); last < length; {
		now := time.Since(start)
		if gap := now - last; gap > shortest && gap < longest {
			lost += gap
		}
		last = now
	}
	return lost.Seconds() / length.Seconds()
}

// BenchmarkCostToARank reports the percentage of a thread's time that its timer takes, as the median over pairs of a
// second with the timer and one without. Run it with -benchtime 30x.
func BenchmarkCostToARank(b *testing.B) {
	for name, age := range map[string]time.Duration{"in the first minute": 0, "after ten": 10 * time.Minute} {
		b.Run(name, func(b *testing.B) {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			var added []float64
			for b.Loop() {
				without := interruptedShare(time.Second)
				running, err := startTimer(0, Period(age, time.Second), mostPerRead)
				testenv.Need(b, err == nil, fmt.Sprint("a sampling timer: ", err))
				added = append(added, interruptedShare(time.Second)-without)
				running.stop()
			}
			slices.Sort(added)
			b.ReportMetric(100*added[len(added)/2], "%")
		})
	}
}

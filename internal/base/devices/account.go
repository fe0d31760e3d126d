package devices

import (
	"slices"
	"time"

	"github.com/acctd/acctd/record"
)

// maxNeighbours is how many processes on its device an account remembers. Past that, it counts as sharing.
const maxNeighbours = 1024

// account is what one process has used on one device. The monitor's lock guards it.
type account struct {
	device *device
	pid    int
	step   *Step  // nil until a task has claimed it
	rank   uint64 // the tracker's number of the rank in which it exited, or 0

	counters
	memory, peak record.Int
	truePeak     bool
	hidden       bool // some of its memory or its busy time does not show
	unowned      int  // reads in a row at which its device had memory that no process owned
	neighbours   []*account
	shared       bool // its device has also served another step
	endedAt      time.Time
}

type counters struct{ busyUS, throttledUS, energyUJ record.Int }

func (c counters) plus(other counters) counters {
	return counters{c.busyUS.AddKnown(other.busyUS), c.throttledUS.AddKnown(other.throttledUS), c.energyUJ.AddKnown(other.energyUJ)}
}

func (a *account) ended() bool { return !a.endedAt.IsZero() }

// book adds the device's last read to the accounts of its processes, and returns those that are new.
func (d *device) book(at time.Time) (opened []*account) {
	if d.Problem != "" {
		return nil
	}
	present := d.accounts // at any time since the last read
	busy := make([]int64, len(present))
	d.accounts = nil
	for _, p := range d.Processes {
		i := slices.IndexFunc(present, func(a *account) bool { return a.pid == p.PID })
		if i < 0 {
			i, present, busy = len(present), append(present, &account{device: d, pid: p.PID}), append(busy, 0)
			opened = append(opened, present[i])
			meet(present[i], present[:i])
		}
		a := present[i]
		a.busyUS, busy[i] = a.busyUS.AddKnown(p.BusyUS), p.BusyUS.Or(0)
		a.memory, a.peak, a.truePeak = p.MemoryBytes, a.peak.Max(p.MemoryBytes).Max(p.PeakBytes), p.PeakBytes.Known()
		if a.unowned++; !d.Unowned { // memory that is being freed looks like that for a moment
			a.unowned = 0
		}
		a.hidden = a.hidden || !p.Exited && (a.unowned > 1 || !p.MemoryBytes.Known() || !p.BusyUS.Known())
		if !p.Exited {
			d.accounts = append(d.accounts, a)
		}
	}
	for i, uj := range divide(d.EnergyUJ.Or(0), busy) {
		a := present[i]
		a.throttledUS = a.throttledUS.AddKnown(d.ThrottledUS)
		if d.EnergyUJ.Known() {
			a.energyUJ = a.energyUJ.AddKnown(record.Known(uj))
		}
		if !slices.Contains(d.accounts, a) {
			a.endedAt, a.memory = at, record.Int{}
		}
	}
	return opened
}

func meet(newcomer *account, others []*account) {
	for _, other := range others {
		for _, pair := range [][2]*account{{newcomer, other}, {other, newcomer}} {
			if a := pair[0]; len(a.neighbours) < maxNeighbours {
				a.neighbours = append(a.neighbours, pair[1])
			} else {
				a.shared = true
			}
		}
	}
}

// checkNeighbours settles those whose owners are known. With final, one that no task has claimed is a stranger.
func (a *account) checkNeighbours(final bool) {
	a.neighbours = slices.DeleteFunc(a.neighbours, func(other *account) bool {
		settled := other.step != nil || final
		a.shared = a.shared || settled && other.step != a.step
		return settled
	})
}

// tally adds up the accounts of a task or rank.
type tally struct {
	open []*account
	done counters // of the accounts that have ended, and of an earlier collector

	peak    record.Int
	peakSum int64 // of those accounts; the peak is exact if it is no less
	devices record.GPUList
	size    record.Int

	sampled, hidden, shared bool
}

func newTally(prior *record.Usage) tally {
	t := tally{
		done: counters{busyUS: prior.GPUBusyUS, throttledUS: prior.GPUThrottledUS},
		peak: prior.GPUMaxMemoryBytes, devices: prior.GPUList, size: prior.GPUSizeBytes,
	}
	if joules, known := prior.GPUEnergyJoules.Get(); known {
		t.done.energyUJ = record.Known(joules * 1e6)
	}
	t.sampled, t.hidden = t.devices != "", t.devices != "" // nobody watched between the two collectors
	return t
}

func (t *tally) add(a *account) {
	t.open = append(t.open, a)
	if with := t.devices.With(record.GPUList(a.device.UUID)); with != t.devices {
		t.devices, t.size = with, t.size.AddKnown(a.device.SizeBytes)
	}
}

// write gives the figures, and returns the memory in use. Settle says that an account's neighbours can be judged.
func (t *tally) write(usage *record.Usage, settle func(*account) bool) (memory record.Int) {
	sum := t.done
	t.open = slices.DeleteFunc(t.open, func(a *account) bool {
		settled := settle(a)
		a.checkNeighbours(settled)
		memory, sum, t.peak = memory.AddKnown(a.memory), sum.plus(a.counters), t.peak.Max(a.peak)
		t.hidden, t.shared = t.hidden || a.hidden || a.device.Problem != "", t.shared || a.shared
		if !a.ended() || len(a.neighbours) > 0 {
			return false
		}
		t.done, t.peakSum, t.sampled = t.done.plus(a.counters), t.peakSum+a.peak.Or(0), t.sampled || !a.truePeak
		return true
	})
	t.peak = t.peak.Max(memory)
	usage.GPUMaxMemoryBytes, usage.GPUBusyUS, usage.GPUThrottledUS = t.peak, sum.busyUS, sum.throttledUS
	usage.GPUList, usage.GPUSizeBytes = t.devices, t.size
	if uj, known := sum.energyUJ.Get(); known {
		usage.GPUEnergyJoules = record.Known(uj / 1e6)
	}
	return memory
}

func (t *tally) appendFlags(flags record.Flags) record.Flags {
	if t.peak.Or(0) > 0 && (t.sampled || len(t.open) > 0 || t.peakSum > t.peak.Or(0)) {
		flags = append(flags, record.GPUSampled)
	}
	if t.hidden {
		flags = append(flags, record.GPUPartial)
	}
	if t.shared {
		flags = append(flags, record.GPUShared)
	}
	return flags
}

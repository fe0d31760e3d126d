package sampler

import (
	"syscall"

	"github.com/acctd/acctd/record"
)

// Exit is what a parent saw of a process that ended, and of all the children that it had reaped.
// Any figure may be unknown. Its JSON keys are part of the format of journals.
type Exit struct {
	CPUUserUS   record.Int `json:"cpu_user_us,omitzero"`
	CPUSystemUS record.Int `json:"cpu_system_us,omitzero"`
	MaxRSSBytes record.Int `json:"max_rss_bytes,omitzero"`
	// InheritedRSSBytes is the most that MaxRSSBytes can owe to the launcher, whose peak a process
	// keeps across exec.
	InheritedRSSBytes record.Int `json:"inherited_rss_bytes,omitzero"`
	MinorFaults       record.Int `json:"minor_faults,omitzero"`
	MajorFaults       record.Int `json:"major_faults,omitzero"`
	ReadBytes         record.Int `json:"read_bytes,omitzero"` // through system calls, from [ReapIO]
	WriteBytes        record.Int `json:"write_bytes,omitzero"`
	StorageBytes      record.Int `json:"storage_bytes,omitzero"` // read from storage or dirtied for it, which tells page cache from tmpfs
}

// ExitOf returns the figures that wait4 reports. The caller adds ReadBytes, WriteBytes and InheritedRSSBytes.
func ExitOf(usage *syscall.Rusage) Exit {
	const block = 512
	return Exit{
		CPUUserUS:    record.Known(usage.Utime.Nano() / 1000),
		CPUSystemUS:  record.Known(usage.Stime.Nano() / 1000),
		MaxRSSBytes:  known(usage.Maxrss << 10),
		MinorFaults:  known(usage.Minflt),
		MajorFaults:  known(usage.Majflt),
		StorageBytes: record.Known(known(usage.Inblock+usage.Oublock).Or(0) * block),
	}
}

// known spares callers the integer types that differ between architectures.
func known[T int | int32 | int64 | uint | uint64](n T) record.Int { return record.Known(int64(n)) }

func (e Exit) counters() counters {
	return counters{
		userUS: e.CPUUserUS, systemUS: e.CPUSystemUS, majorFaults: e.MajorFaults,
		read: e.ReadBytes, written: e.WriteBytes, storage: e.StorageBytes,
	}
}

// counters are the figures of a process that pass to its parent when it is reaped.
type counters struct {
	userUS, systemUS, majorFaults record.Int
	read, written, storage        record.Int
}

func (c counters) combine(d counters, op func(a, b record.Int) record.Int) counters {
	return counters{
		op(c.userUS, d.userUS), op(c.systemUS, d.systemUS), op(c.majorFaults, d.majorFaults),
		op(c.read, d.read), op(c.written, d.written), op(c.storage, d.storage),
	}
}

func (c counters) plus(d counters) counters { return c.combine(d, sumKnown) }
func (c counters) max(d counters) counters  { return c.combine(d, record.Int.Max) }

// sumKnown adds those of the numbers that are known.
func sumKnown(a, b record.Int) record.Int {
	if !a.Known() {
		return b
	}
	return record.Known(a.Or(0) + b.Or(0))
}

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
	// StorageBytes were read from storage or dirtied for it, which tells page cache from tmpfs.
	StorageBytes record.Int `json:"storage_bytes,omitzero"`
	// RunDelayUS is that of the main thread alone, since it was created. The kernel passes none on to a parent.
	RunDelayUS record.Int `json:"run_delay_us,omitzero"`
	// IgnoredSIGCHLD is 1 if the process ignored that signal, and else unknown. The kernel then discards
	// its children as they exit, and the figures above lack what they used.
	IgnoredSIGCHLD record.Int `json:"ignored_sigchld,omitzero"`
}

// ExitOf returns the figures that wait4 reports. [Reap] returns those and more.
func ExitOf(usage *syscall.Rusage) Exit {
	var exit Exit
	exit.setRusage(usage)
	return exit
}

func (e *Exit) setRusage(usage *syscall.Rusage) {
	const blockBytes = 512
	e.CPUUserUS = record.Known(usage.Utime.Nano() / 1000)
	e.CPUSystemUS = record.Known(usage.Stime.Nano() / 1000)
	e.MaxRSSBytes = known(usage.Maxrss << 10)
	e.MinorFaults = known(usage.Minflt)
	e.MajorFaults = known(usage.Majflt)
	e.StorageBytes = record.Known(known(usage.Inblock+usage.Oublock).Or(0) * blockBytes)
}

// known spares callers the integer types that differ between architectures.
func known[T int | int32 | int64 | uint | uint64](n T) record.Int { return record.Known(int64(n)) }

// ownsPeak reports whether MaxRSSBytes is surely the task's, and not its launcher's.
func (e Exit) ownsPeak() bool { return e.MaxRSSBytes.Or(0) > e.InheritedRSSBytes.Or(maxNumber) }

func (e Exit) faults() record.Int { return e.MinorFaults.Add(e.MajorFaults) }

func (e Exit) counters() processCounters {
	return processCounters{
		userUS: e.CPUUserUS, systemUS: e.CPUSystemUS, majorFaults: e.MajorFaults,
		read: e.ReadBytes, written: e.WriteBytes, storage: e.StorageBytes,
	}
}

// processCounters are the figures of a process that pass to its parent when it is reaped.
type processCounters struct {
	userUS, systemUS, majorFaults record.Int
	read, written, storage        record.Int
}

func (c processCounters) combine(d processCounters, op func(a, b record.Int) record.Int) processCounters {
	return processCounters{
		op(c.userUS, d.userUS), op(c.systemUS, d.systemUS), op(c.majorFaults, d.majorFaults),
		op(c.read, d.read), op(c.written, d.written), op(c.storage, d.storage),
	}
}

func (c processCounters) plus(d processCounters) processCounters {
	return c.combine(d, record.Int.AddKnown)
}

func (c processCounters) max(d processCounters) processCounters {
	return c.combine(d, record.Int.Max)
}

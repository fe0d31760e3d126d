package record

import (
	"encoding/json"
	"slices"
)

// State is how a task, step or job stands. The names are Slurm's.
type State string

// The states.
const (
	Running     State = "RUNNING"
	Completed   State = "COMPLETED"
	Failed      State = "FAILED"
	OutOfMemory State = "OUT_OF_MEMORY"
	Timeout     State = "TIMEOUT"
	Cancelled   State = "CANCELLED"
	Requeued    State = "REQUEUED"
	SpecialExit State = "SPECIAL_EXIT" // requeued and held
	NodeFail    State = "NODE_FAIL"
	Unknown     State = "UNKNOWN" // nobody saw the exit
)

// precedence orders the states: a step or job has the highest among its parts. It is 0 for text that
// is no state.
func (s State) precedence() int {
	order := [...]State{
		Completed, Unknown, Failed, OutOfMemory, SpecialExit, Requeued, NodeFail, Timeout, Cancelled, Running,
	}
	return slices.Index(order[:], s) + 1
}

// Valid reports whether s is one of the states above.
func (s State) Valid() bool { return s.precedence() > 0 }

// Final reports whether a record in this state is finished.
func (s State) Final() bool { return s != Running }

// Over returns the state of a group that has members in states s and other.
func (s State) Over(other State) State {
	if other.precedence() > s.precedence() {
		return other
	}
	return s
}

// Flag is a caveat on a record.
type Flag string

// The flags.
const (
	Leftovers    Flag = "leftovers"     // processes outlived the main one until the step ended
	Unkillable   Flag = "unkillable"    // the cgroup did not empty by the deadline
	CgroupLost   Flag = "cgroup_lost"   // the cgroup vanished or its counters fell; the last good figures stand
	Recovered    Flag = "recovered"     // another process took over from the one that began the record
	Swapped      Flag = "swapped"       // memory went to swap, so the true need is above the peak
	IOPartial    Flag = "io_partial"    // some I/O was not counted, so the bytes are a minimum
	CPUPartial   Flag = "cpu_partial"   // some processes took their CPU time with them, so it is a minimum
	SharedLeft   Flag = "shared_left"   // shared memory outlived the step, and later steps may use it uncounted
	NotMoved     Flag = "not_moved"     // a cgroup of its own was impossible, so it was measured where it was
	PollMissed   Flag = "poll_missed"   // the final poll did not return in time; the last good figures stand
	RanksMissed  Flag = "ranks_missed"  // a limit was reached, so some of its ranks or programs have no record
	LazyFree     Flag = "lazy_free"     // some memory was freed lazily, and counts in the peaks although the kernel could take it
	GPUSampled   Flag = "gpu_sampled"   // the peak of GPU memory may have been higher than the polls saw
	GPUPartial   Flag = "gpu_partial"   // some use of a GPU was hidden, so its figures are a minimum
	GPUShared    Flag = "gpu_shared"    // others used one of its GPUs too, so its energy there is a share
	EnergyShared Flag = "energy_shared" // others used the node too, so its CPU energy is a share
	FromSacct    Flag = "from_sacct"    // it was imported from sacct, and its figures are Slurm's
	EndUnseen    Flag = "end_unseen"    // its node lost track of it; the figures are those of its last RUNNING row
)

// Flags is a sorted set of flags.
type Flags []Flag

// Has reports whether the set holds flag.
func (f Flags) Has(flag Flag) bool { return slices.Contains(f, flag) }

// MissedEnd reports whether the figures stop short of the end, so that each is only a minimum.
func (f Flags) MissedEnd() bool { return f.Has(CgroupLost) || f.Has(PollMissed) || f.Has(EndUnseen) }

// With returns the set with more flags in it, and leaves f as it was.
func (f Flags) With(more ...Flag) Flags {
	if len(more) == 0 {
		return f
	}
	all := slices.Concat(f, more)
	slices.Sort(all)
	return slices.Compact(all)
}

// MarshalJSON writes an array, also for the empty set.
func (f Flags) MarshalJSON() ([]byte, error) {
	if len(f) == 0 {
		return []byte("[]"), nil
	}
	return json.Marshal([]Flag(f))
}

// UnmarshalJSON reads an array or null. The empty set is nil.
func (f *Flags) UnmarshalJSON(text []byte) error {
	var flags []Flag
	err := json.Unmarshal(text, &flags)
	*f = Flags(nil).With(flags...)
	return err
}

// Outcome is when something ran and how it ended.
type Outcome struct {
	State    State `json:"state"`
	ExitCode Int   `json:"exit_code"` // unknown if Signal is known
	Signal   Int   `json:"signal"`
	Start    Time  `json:"start"`
	End      Time  `json:"end"`
	Flags    Flags `json:"flags"`
}

// Status returns the exit status as a shell shows it: the exit code, or 128 plus the signal.
func (o Outcome) Status() Int {
	if o.Signal.Known() {
		return o.Signal.Add(Known(128))
	}
	return o.ExitCode
}

// ElapsedMS returns the milliseconds from start to end, which are unknown until there is an end.
func (o Outcome) ElapsedMS() Int {
	if !o.Start.Known() || !o.End.Known() {
		return Int{}
	}
	return Known(max(o.End.ms.Or(0)-o.Start.ms.Or(0), 0))
}

// merge widens o to cover other: the whole span, the prevailing state and the highest status.
func (o Outcome) merge(other Outcome) Outcome {
	o.State = o.State.Over(other.State)
	if other.Status().Or(-1) > o.Status().Or(-1) {
		o.ExitCode, o.Signal = other.ExitCode, other.Signal
	}
	o.Start, o.End = o.Start.Min(other.Start), o.End.Max(other.End)
	o.Flags = o.Flags.With(other.Flags...)
	if o.State == Running {
		o.ExitCode, o.Signal = Int{}, Int{}
		o.End = Time{}
	}
	return o
}

package wire

import (
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// Exit is what a task's parent saw when it reaped the main process.
type Exit struct {
	TaskID   string       `json:"task_id"`
	ExitCode record.Int   `json:"exit_code"`
	Signal   record.Int   `json:"signal"`
	End      record.Time  `json:"end"`
	State    record.State `json:"state,omitempty"` // why the parent ended it, if it did

	CPUUserUS         record.Int `json:"cpu_user_us"`
	CPUSystemUS       record.Int `json:"cpu_system_us"`
	MaxRSSBytes       record.Int `json:"max_rss_bytes"`
	InheritedRSSBytes record.Int `json:"inherited_rss_bytes"` // the most that MaxRSSBytes can owe to the parent
	MinorFaults       record.Int `json:"minor_faults"`
	MajorFaults       record.Int `json:"major_faults"`
	ReadBytes         record.Int `json:"read_bytes"`
	WriteBytes        record.Int `json:"write_bytes"`
	StorageBytes      record.Int `json:"storage_bytes"`
}

// ExitOf returns the report of an exit.
func ExitOf(taskID string, e gather.Exit) Exit {
	return Exit{
		TaskID: taskID, ExitCode: e.Code, Signal: e.Signal, End: e.At, State: e.State,
		CPUUserUS: e.Used.CPUUserUS, CPUSystemUS: e.Used.CPUSystemUS,
		MaxRSSBytes: e.Used.MaxRSSBytes, InheritedRSSBytes: e.Used.InheritedRSSBytes,
		MinorFaults: e.Used.MinorFaults, StorageBytes: e.Used.StorageBytes,
		MajorFaults: e.Used.MajorFaults, ReadBytes: e.Used.ReadBytes, WriteBytes: e.Used.WriteBytes,
	}
}

// maxFigure is above anything that one task can use, and so far below overflow that sums are safe.
const maxFigure = 1 << 53

// Plausible returns the exit with all that cannot be true made unknown. A figure that a sink's
// server refuses, or that overflows a sum, would be everybody's trouble.
func (e Exit) Plausible(now time.Time) gather.Exit {
	figure := func(n record.Int) record.Int { return within(n, 0, maxFigure) }
	exit := gather.Exit{
		Signal: within(e.Signal, 1, 127), At: e.End.Min(record.At(now)),
		Used: sampler.Exit{
			CPUUserUS: figure(e.CPUUserUS), CPUSystemUS: figure(e.CPUSystemUS),
			MaxRSSBytes: figure(e.MaxRSSBytes), InheritedRSSBytes: figure(e.InheritedRSSBytes),
			MinorFaults: figure(e.MinorFaults), StorageBytes: figure(e.StorageBytes),
			MajorFaults: figure(e.MajorFaults), ReadBytes: figure(e.ReadBytes), WriteBytes: figure(e.WriteBytes),
		},
	}
	if !exit.Signal.Known() {
		exit.Code = within(e.ExitCode, 0, 255)
	}
	if e.State == record.Cancelled || e.State == record.Timeout || e.State == record.Failed {
		exit.State = e.State
	}
	return exit
}

func within(n record.Int, least, most int64) record.Int {
	if value := n.Or(least); value < least || value > most {
		return record.Int{}
	}
	return n
}

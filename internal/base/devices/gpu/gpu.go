// Package gpu is the small interface behind which every maker's GPUs are read. Its types are also the lines between
// acctd and acctd-nvml, which are installed together.
package gpu

import "github.com/acctd/acctd/record"

// Reader reads all GPUs of one maker. A read may block for good.
type Reader interface {
	Read(Request) ([]Device, error)
	// Close lets go of the devices. It may be called during a read, and a later read starts afresh.
	Close()
}

// Request is what a reader is told of the tasks.
type Request struct {
	SinceUS int64 `json:"since_us"` // in Unix time; a process that both began before it and has exited is no task's
	PIDs    []int `json:"-"`        // for a driver that has no list of its processes
}

// Device is one GPU. Its times and its energy are those since the reader's last read.
type Device struct {
	UUID        string     `json:"uuid"`
	Problem     string     `json:"problem,omitempty"` // why its processes are unknown
	SizeBytes   record.Int `json:"size,omitzero"`
	EnergyUJ    record.Int `json:"energy,omitzero"`
	ThrottledUS record.Int `json:"throttled,omitzero"`
	// Accounting says that the driver keeps a record of each process, and CanAccount that it could.
	Accounting bool `json:"accounting,omitempty"`
	CanAccount bool `json:"can_account,omitempty"`
	// Unowned says that much of its memory is in use and belongs to no process, as managed memory does.
	Unowned   bool      `json:"unowned,omitempty"`
	Processes []Process `json:"processes,omitempty"`
}

// Process is one process on one device. One that has exited comes once more if the driver has a record of it.
type Process struct {
	PID         int        `json:"pid"`
	MemoryBytes record.Int `json:"memory,omitzero"`
	BusyUS      record.Int `json:"busy,omitzero"`
	PeakBytes   record.Int `json:"peak,omitzero"` // the driver's own
	Exited      bool       `json:"exited,omitempty"`
}

// Reply is the helper's answer to a [Request].
type Reply struct {
	Devices []Device `json:"devices"`
	Error   string   `json:"error,omitempty"`
}

// Counter turns a rising counter into differences.
type Counter struct{ last record.Int }

// Since returns the rise since the last known value. It is 0 at first, and after the driver has begun anew.
func (c *Counter) Since(now record.Int) record.Int {
	if !now.Known() {
		return now
	}
	rise := max(now.Or(0)-c.last.Or(now.Or(0)), 0)
	c.last = now
	return record.Known(rise)
}

package nvml

import (
	"fmt"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/devices/gpu"
	"github.com/acctd/acctd/record"
)

// Reader implements [gpu.Reader]. It finds the devices once, and changes no setting of theirs.
type Reader struct {
	lib     *library
	devices []*device
}

type device struct {
	lib     *library
	handle  uintptr
	uuid    string
	problem string // of finding it

	energy    gpu.Counter
	throttled [4]gpu.Counter
	lastRead  time.Time
	lastSeen  uint64 // the time of the newest sample of utilisation
	records   records

	infos   []processInfo
	samples []utilizationSample
}

// Read implements [gpu.Reader].
func (r *Reader) Read(request gpu.Request) ([]gpu.Device, error) {
	if r.lib == nil {
		if err := r.open(); err != nil {
			return nil, err
		}
	}
	all := make([]gpu.Device, len(r.devices))
	for i, d := range r.devices {
		all[i] = d.read(request)
	}
	return all, nil
}

// Close implements [gpu.Reader].
func (r *Reader) Close() {
	if r.lib != nil {
		_ = r.lib.shutdown.call()
	}
	*r = Reader{}
}

func (r *Reader) open() error {
	lib, err := load()
	if err != nil {
		return err
	}
	if result := lib.init.call(); result != success {
		return result
	}
	r.lib = lib
	var count uint32
	if result := lib.count.call(uintptr(unsafe.Pointer(&count))); result != success {
		r.Close()
		return result
	}
	for index := range uintptr(count) {
		d := &device{lib: lib}
		var uuid [96]byte
		result := lib.handle.call(index, uintptr(unsafe.Pointer(&d.handle)))
		if result == noPermission { // its cgroup hides it from us, and so from the tasks that we start
			continue
		}
		if result == success {
			result = lib.uuid.call(d.handle, uintptr(unsafe.Pointer(&uuid)), uintptr(len(uuid)))
		}
		if d.uuid = unix.ByteSliceToString(uuid[:]); result != success {
			d.uuid, d.problem = fmt.Sprint("GPU-number-", index), result.Error()
		}
		r.devices = append(r.devices, d)
	}
	return nil
}

func (d *device) read(request gpu.Request) gpu.Device {
	out := gpu.Device{UUID: d.uuid, Problem: d.problem}
	if d.problem != "" {
		return out
	}
	now := time.Now()
	processes, clients, result := d.listProcesses()
	if result != success {
		out.Problem = result.Error()
		return out
	}
	var mig, pending uint32
	_ = d.lib.migMode.call(d.handle, uintptr(unsafe.Pointer(&mig)), uintptr(unsafe.Pointer(&pending))) // it fails without MIG
	if mig == 0 {
		d.addBusyTime(processes[:len(processes)-clients], now)
	}
	var memory memoryInfo
	result = d.lib.memory.call(d.handle, uintptr(unsafe.Pointer(&memory)))
	if unowned := amount(memory.used, result).Or(0); mig == 0 {
		for i := range processes {
			unowned -= processes[i].MemoryBytes.Or(0)
		}
		// The driver reserves some for itself.
		out.SizeBytes = amount(memory.total, result)
		out.Unowned = unowned > 1<<30+out.SizeBytes.Or(0)/20
	}
	var millijoules uint64
	result = d.lib.energy.call(d.handle, uintptr(unsafe.Pointer(&millijoules)))
	if mj, known := d.energy.Since(amount(millijoules, result)).Get(); known {
		out.EnergyUJ = record.Known(1000 * mj)
	}
	out.ThrottledUS = d.throttledUS()
	var mode uint32
	out.CanAccount = d.lib.accountingMode.call(d.handle, uintptr(unsafe.Pointer(&mode))) == success && mig == 0
	if out.Accounting = out.CanAccount && mode == 1; out.Accounting {
		processes = d.records.addExited(d, processes, request.SinceUS)
	}
	out.Processes, d.lastRead = processes, now
	return out
}

// listProcesses puts the clients of MPS last. Their work counts as the server's, and so theirs is unknown.
func (d *device) listProcesses() (all []gpu.Process, clients int, _ code) {
	var mps []gpu.Process
	for _, get := range []function{d.lib.mps, d.lib.compute, d.lib.graphics} {
		infos, result := list(&d.infos, func(first *processInfo, count *uint32) code {
			return get.call(d.handle, uintptr(unsafe.Pointer(count)), uintptr(unsafe.Pointer(first)))
		})
		if result != success && get == d.lib.compute {
			return nil, 0, result
		}
		for _, info := range infos {
			process := gpu.Process{PID: int(info.pid), MemoryBytes: amount(info.usedGpuMemory, success)}
			same := func(other gpu.Process) bool { return other.PID == process.PID }
			switch {
			case slices.ContainsFunc(mps, same), slices.ContainsFunc(all, same):
			case get == d.lib.mps:
				mps = append(mps, process)
			default:
				all = append(all, process)
			}
		}
	}
	return append(all, mps...), len(mps), success
}

// addBusyTime takes each process's recent share for the whole time since the last read. The driver leaves out the idle ones.
func (d *device) addBusyTime(processes []gpu.Process, now time.Time) {
	if len(processes) == 0 {
		return
	}
	var elapsedUS int64
	if !d.lastRead.IsZero() {
		elapsedUS = now.Sub(d.lastRead).Microseconds()
	}
	samples, result := list(&d.samples, func(first *utilizationSample, count *uint32) code {
		return d.lib.utilization.call(d.handle, uintptr(unsafe.Pointer(first)), uintptr(unsafe.Pointer(count)), uintptr(d.lastSeen))
	})
	if result != success && result != notFound {
		return
	}
	for i := range processes {
		var percent, count int64
		available := true
		for _, sample := range samples {
			if int(sample.pid) == processes[i].PID {
				percent, count, available = percent+int64(sample.smUtil), count+1, available && sample.smUtil <= 100
				d.lastSeen = max(d.lastSeen, sample.timeStamp)
			}
		}
		if available {
			processes[i].BusyUS = record.Known(elapsedUS * percent / (100 * max(count, 1)))
		}
	}
}

// throttledUS takes the longest of the causes, since they overlap.
func (d *device) throttledUS() (longest record.Int) {
	fields := [...]fieldValue{{fieldID: fieldPowerCap}, {fieldID: fieldSoftwareThermal}, {fieldID: fieldHardwareThermal}, {fieldID: fieldPowerBrake}}
	if d.lib.fields.call(d.handle, uintptr(len(fields)), uintptr(unsafe.Pointer(&fields))) != success {
		return longest
	}
	for i, field := range fields {
		if ns, known := d.throttled[i].Since(amount(field.value, field.nvmlReturn)).Get(); known {
			longest = longest.Max(record.Known(ns / 1000))
		}
	}
	return longest
}

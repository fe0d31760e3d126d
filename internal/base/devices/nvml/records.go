package nvml

import (
	"maps"
	"time"
	"unsafe"

	"github.com/acctd/acctd/internal/base/devices/gpu"
	"github.com/acctd/acctd/record"
)

// records follows the driver's accounting records of one device. It asks for each once, when its process has left.
type records struct {
	buffer  []uint32
	listed  map[int]int    // how often each pid was in the driver's list; nil before the first read
	taken   map[int]uint64 // the start of the last record that was taken for a pid
	awaited map[int]*awaited
}

// awaited is a process whose record has not been taken.
type awaited struct {
	notBeforeUS int64      // a record that began earlier is that of another process with the pid
	busyUS      record.Int // reported so far
	live        bool
}

// addExited appends the processes whose records have been closed since the last read.
func (r *records) addExited(d *device, processes []gpu.Process, sinceUS int64) []gpu.Process {
	pids, result := list(&r.buffer, func(first *uint32, count *uint32) code {
		return d.lib.accountingPIDs.call(d.handle, uintptr(unsafe.Pointer(count)), uintptr(unsafe.Pointer(first)))
	})
	if result != success {
		return processes
	}
	first := r.listed == nil
	if first {
		r.taken, r.awaited = map[int]uint64{}, map[int]*awaited{}
	} else {
		sinceUS = d.lastRead.Add(-100 * time.Millisecond).UnixMicro()
	}
	await := func(pid int) *awaited {
		if r.awaited[pid] == nil {
			r.awaited[pid] = &awaited{notBeforeUS: sinceUS, busyUS: record.Known(0)}
		}
		return r.awaited[pid]
	}
	listed := make(map[int]int, len(pids))
	for _, pid := range pids {
		if listed[int(pid)]++; listed[int(pid)] > r.listed[int(pid)] {
			await(int(pid))
		}
	}
	r.listed = listed
	for _, process := range processes {
		a := await(process.PID)
		a.live, a.busyUS = true, a.busyUS.Add(process.BusyUS)
		if first && listed[process.PID] == 1 {
			a.notBeforeUS = 0
		}
	}
	for pid, a := range r.awaited {
		if a.live {
			a.live = false
			continue
		}
		var stats accountingStats
		result := d.lib.accountingStats.call(d.handle, uintptr(pid), uintptr(unsafe.Pointer(&stats)))
		if result == success && stats.isRunning != 0 {
			continue
		}
		delete(r.awaited, pid)
		if result == success && stats.startTime != r.taken[pid] && int64(stats.startTime) >= a.notBeforeUS {
			r.taken[pid] = stats.startTime
			processes = append(processes, a.exited(pid, &stats))
		}
	}
	maps.DeleteFunc(r.taken, func(pid int, _ uint64) bool { return listed[pid] == 0 })
	return processes
}

// exited has the busy time that the reads have missed, unless an earlier helper may have reported some.
func (a *awaited) exited(pid int, stats *accountingStats) gpu.Process {
	process := gpu.Process{PID: pid, Exited: true, PeakBytes: amount(stats.maxMemoryUsage, success)}
	if reported, known := a.busyUS.Get(); known && stats.gpuUtilization <= 100 {
		process.BusyUS = record.Known(0)
		if a.notBeforeUS != 0 {
			process.BusyUS = record.Known(max(int64(stats.time)*10*int64(stats.gpuUtilization)-reported, 0))
		}
	}
	return process
}

package schematest

import (
	"runtime"
	"syscall"
	"testing"
)

// Meter measures this process's CPU time, which a busy host disturbs less than it does wall time.
type Meter struct {
	startNS  int64
	peakHeap uint64
}

func cpuNS() int64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // cannot fail
	return usage.Utime.Nano() + usage.Stime.Nano()
}

// StartMeter starts measuring.
func StartMeter() *Meter {
	runtime.GC()
	return &Meter{startNS: cpuNS()}
}

// WeighHeap notes the memory that is in use now.
func (m *Meter) WeighHeap() {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	m.peakHeap = max(m.peakHeap, stats.HeapAlloc)
}

// Report adds the CPU time for each of count things, and the most memory weighed, to a benchmark's results.
func (m *Meter) Report(b *testing.B, count int, thing string) {
	b.ReportMetric(float64(cpuNS()-m.startNS)/1e3/float64(count), "cpu-µs/"+thing)
	if m.peakHeap > 0 {
		b.ReportMetric(float64(m.peakHeap)/(1<<20), "heap-MiB")
	}
}

package sampler

import (
	"bytes"
	"time"

	"github.com/acctd/acctd/record"
)

// pressure is the source of a task's stall times. They need a v2 cgroup, and some kernels must be
// booted with psi=1. See https://docs.kernel.org/accounting/psi.html.
type pressure struct{ dir *directory }

func openPressure(m *Meter, target Target) source {
	if target.Group || !m.dirs.unified.present() {
		return nil
	}
	return pressure{&m.dirs.unified}
}

func (pressure) interval(age time.Duration) time.Duration { return min(3*age, detailInterval) }

func (s pressure) read(p poll) bool {
	if !s.dir.open() {
		return false
	}
	p.usage.CPUStallUS = parseStall(s.dir.readOnce("cpu.pressure", p.buffer))
	p.usage.MemoryStallUS = parseStall(s.dir.readOnce("memory.pressure", p.buffer))
	p.usage.IOStallUS = parseStall(s.dir.readOnce("io.pressure", p.buffer))
	return true
}

// parseStall returns the microseconds for which some process waited, from a pressure file.
func parseStall(text []byte) record.Int {
	for kind, rest := range rows(text, ' ') {
		if _, total, ok := bytes.Cut(rest, []byte("total=")); ok && string(kind) == "some" {
			total, _, _ = bytes.Cut(total, []byte(" "))
			return number(total)
		}
	}
	return record.Int{}
}

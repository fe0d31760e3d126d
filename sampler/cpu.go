package sampler

import (
	"math/bits"

	"github.com/acctd/acctd/record"
)

// cpuStat is a cgroup's CPU time. Only the total is exact: the kernel samples the split at ticks.
type cpuStat struct {
	totalUS      record.Int
	user, system int64 // in any one unit
}

// parseCPUStat parses the cpu.stat of cgroup v2.
func parseCPUStat(text []byte) (stat cpuStat) {
	for key, value := range rows(text, ' ') {
		switch string(key) {
		case "usage_usec":
			stat.totalUS = number(value)
		case "user_usec":
			stat.user = number(value).Or(0)
		case "system_usec":
			stat.system = number(value).Or(0)
		}
	}
	return stat
}

// cpuReader reads a cgroup's CPU time.
type cpuReader struct {
	dir            *directory
	v1             bool
	counter, ticks file
	last           uint64 // the counter as read: nanoseconds on v1, microseconds on v2
	carriedUS      int64  // what the v1 counter has lost by wrapping
	seen           bool
}

// read updates the CPU time in usage, and reports whether the counter stood still. Hint gives the
// split for a task that was too short to be hit by a tick.
func (c *cpuReader) read(usage *record.Usage, hint *Exit, into *buffer) (still bool) {
	text, ok := c.readText(into)
	if !ok {
		return false
	}
	stat, counter, ok := c.parse(text)
	if !ok || counter < c.last && !c.wrapped(counter) {
		c.dir.lost = true
		return false
	}
	if c.seen && counter == c.last {
		return true
	}
	c.last, c.seen = counter, true
	if c.v1 {
		text, _ := c.dir.read(&c.ticks, "cpuacct.stat", into)
		stat.user, stat.system = valueOf(text, "user").Or(0), valueOf(text, "system").Or(0)
	}
	if stat.user+stat.system == 0 {
		stat.user, stat.system = hint.CPUUserUS.Or(0), hint.CPUSystemUS.Or(0)
	}
	total := stat.totalUS.Or(0) + c.carriedUS
	if total < usage.CPUUS().Or(0) { // below what an earlier collector saw
		return false
	}
	splitCPU(usage, total, stat.user, stat.system)
	return false
}

func (c *cpuReader) readText(into *buffer) ([]byte, bool) {
	if c.v1 {
		return c.dir.read(&c.counter, "cpuacct.usage", into)
	}
	return c.dir.read(&c.counter, "cpu.stat", into)
}

func (c *cpuReader) parse(text []byte) (stat cpuStat, counter uint64, ok bool) {
	if c.v1 {
		counter, ok = unsigned(text)
		return cpuStat{totalUS: known(counter / 1000)}, counter, ok
	}
	stat = parseCPUStat(text)
	return stat, uint64(stat.totalUS.Or(0)), stat.totalUS.Known()
}

// wrapped tells the overflow of v1's nanoseconds, after 584 years of CPU time, from a reset.
func (c *cpuReader) wrapped(counter uint64) bool {
	if !c.v1 || counter-c.last > 1<<60 {
		return false
	}
	c.carriedUS += 1 << 64 / 1000
	return true
}

// splitCPU divides a total that has not fallen in the ratio of user to system, as far as it can
// without either part falling.
func splitCPU(usage *record.Usage, totalUS, user, system int64) {
	var systemUS int64
	if user >= 0 && system > 0 {
		high, low := bits.Mul64(uint64(totalUS), uint64(system))
		quotient, _ := bits.Div64(high, low, uint64(user)+uint64(system))
		systemUS = int64(quotient)
	}
	systemUS = min(max(systemUS, usage.CPUSystemUS.Or(0)), totalUS-usage.CPUUserUS.Or(0))
	usage.CPUUserUS, usage.CPUSystemUS = record.Known(totalUS-systemUS), record.Known(systemUS)
}

// readPressure updates the stall times from a v2 cgroup. They need a kernel booted with psi=1.
func readPressure(dir *directory, usage *record.Usage, into *buffer) {
	cpu := parseStall(dir.readOnce("cpu.pressure", into))
	usage.CPUStallUS = usage.CPUStallUS.Max(cpu)
	usage.MemoryStallUS = usage.MemoryStallUS.Max(parseStall(dir.readOnce("memory.pressure", into)))
	usage.IOStallUS = usage.IOStallUS.Max(parseStall(dir.readOnce("io.pressure", into)))
}

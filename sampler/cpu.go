package sampler

import (
	"math/bits"

	"github.com/acctd/acctd/record"
)

// cpuTime measures a task's CPU time, and tells whether a task or group has run since the last poll.
type cpuTime struct {
	cpuCounter // its dir is nil for a group, and if CPU time comes from /proc
	idle       bool
	wasIdle    bool // at the poll before

	isGroup bool
	group   *groupCPUCounter // a group's own, or that of a task's group
	groupUS record.Int       // what it gave at the last poll
}

func (c *cpuTime) init(dirs *cgroupDirs, target Target, budget *descriptorBudget) {
	c.isGroup = target.Group
	if !target.Group {
		c.totalFile = file{reserved: true, eager: true}
		budget.claimed.Add(1)
		if dirs.unified.present() {
			c.dir = &dirs.unified
		} else if dirs.cpuacct.present() {
			c.dir, c.v1 = &dirs.cpuacct, true
		}
	}
	switch {
	case target.Foreign:
		// The owner of a foreign group runs its own helpers in it, so its counter seldom stands still.
	case target.Group:
		c.group = newGroupCPUCounter(target.Cgroup, budget)
	case target.Parent != nil && c.dir != nil:
		c.group = target.Parent.cpu.group
	}
}

func (c *cpuTime) close(budget *descriptorBudget) {
	if c.isGroup {
		c.group.close()
		return
	}
	c.totalFile.release(budget)
	budget.claimed.Add(-1)
}

// update finds out from the cgroups whether anything has run, and if so updates a task's CPU time.
func (c *cpuTime) update(p *poll, exit *Exit) {
	c.wasIdle = c.idle
	before := c.groupUS
	c.groupUS = record.Int{}
	if !p.final {
		c.groupUS = c.group.at(p.now, p.buffer)
	}
	groupIdle := before.Known() && before == c.groupUS
	if groupIdle && (c.idle || c.isGroup) {
		c.idle = true
		return
	}
	c.idle = c.dir != nil && c.read(p.usage, exit, p.buffer)
}

// updateFromProcesses does the same for a task whose CPU time no cgroup counts. The total lacks the
// processes that nobody waited for, so it is raised to seenUS, what the polls saw of each process.
func (c *cpuTime) updateFromProcesses(usage *record.Usage, total processCounters, seenUS int64) {
	totalUS := total.userUS.Add(total.systemUS)
	if totalUS.Known() {
		totalUS = totalUS.Max(record.Known(seenUS))
	}
	c.idle = totalUS.Known() && totalUS == usage.CPUUS()
	if totalUS.Or(-1) >= usage.CPUUS().Or(0) {
		splitCPU(usage, totalUS.Or(0), total.userUS.Or(0), total.systemUS.Or(0))
	}
}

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

// cpuCounter reads a cgroup's CPU time.
type cpuCounter struct {
	dir       *directory
	v1        bool
	totalFile file
	splitFile file   // v1 keeps the split into user and system in a second file
	last      uint64 // the counter as read: nanoseconds on v1, microseconds on v2
	carriedUS int64  // what the v1 counter has lost by wrapping
	seen      bool   // last holds a value
}

// read updates the CPU time in usage, and reports whether the counter stood still. The exit gives
// the split for a task that was too short to be hit by a tick.
func (c *cpuCounter) read(usage *record.Usage, exit *Exit, into *buffer) (still bool) {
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
		text, _ := c.dir.readCounter(&c.splitFile, "cpuacct.stat", into)
		stat.user, stat.system = valueOf(text, "user").Or(0), valueOf(text, "system").Or(0)
	}
	if stat.user+stat.system == 0 {
		stat.user, stat.system = exit.CPUUserUS.Or(0), exit.CPUSystemUS.Or(0)
	}
	total := stat.totalUS.Or(0) + c.carriedUS
	if total < usage.CPUUS().Or(0) { // below what an earlier collector saw
		return false
	}
	splitCPU(usage, total, stat.user, stat.system)
	return false
}

func (c *cpuCounter) readText(into *buffer) ([]byte, bool) {
	if c.v1 {
		return c.dir.readCounter(&c.totalFile, "cpuacct.usage", into)
	}
	return c.dir.readCounter(&c.totalFile, "cpu.stat", into)
}

func (c *cpuCounter) parse(text []byte) (stat cpuStat, counter uint64, ok bool) {
	if c.v1 {
		counter, ok = unsigned(text)
		return cpuStat{totalUS: known(counter / 1000)}, counter, ok
	}
	stat = parseCPUStat(text)
	return stat, uint64(stat.totalUS.Or(0)), stat.totalUS.Known()
}

// wrapped tells the overflow of v1's nanoseconds, after 584 years of CPU time, from a reset.
func (c *cpuCounter) wrapped(counter uint64) bool {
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

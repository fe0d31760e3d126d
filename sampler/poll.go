package sampler

import (
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/record"
)

const (
	// thoroughEvery is how often a poll of an active task also reads pressure, swap and nested cgroups.
	thoroughEvery = 30 * time.Second
	// idleRest is how much longer an idle task goes unread, though the kernel may reclaim its memory.
	idleRest = 5*time.Minute - thoroughEvery
	// settleTime is how long memory.stat may lag. The kernel adds in small changes every 2 s, by a timer that can be late.
	settleTime = 5 * time.Second
)

// pass is one reading of a meter.
type pass struct {
	now      time.Time
	thorough bool
	final    bool
	into     *buffer
}

// Poll takes a periodic sample. A task that has used no CPU since the last one costs a single read,
// and so does a whole group of them that is polled with one time.
func (m *Meter) Poll(now time.Time) record.Sample {
	return m.poll(pass{now: now, thorough: !now.Before(m.thorough)})
}

// Final takes the last sample, which reads the high-water marks. The cgroup must still exist.
func (m *Meter) Final(now time.Time) record.Sample {
	return m.poll(pass{now: now, thorough: true, final: true})
}

func (m *Meter) poll(p pass) record.Sample {
	m.sample.At = record.At(p.now)
	if p.into = m.begin(); p.into == nil {
		return m.sample
	}
	defer m.end(p.into)
	wasIdle := m.idle
	m.idle = m.stoodStill(p)
	if settled := m.justSettled(p.now); m.idle && !settled && !p.final && p.now.Before(m.thorough.Add(idleRest)) {
		if !wasIdle && !m.group {
			m.checkStillInside(p.into)
		}
		return m.sample
	}
	if p.thorough {
		m.thorough = p.now.Add(thoroughEvery)
	}
	if !m.group {
		m.pollProcesses(p)
		if p.thorough && m.unified.present() {
			readPressure(&m.unified, &m.usage, p.into)
		}
	}
	if m.memory.dir != nil {
		m.pollMemory(p)
	} else if !m.group {
		m.resident.read(m.family.members, p.now, m.sampler.host)
		m.sample.RSSBytes, m.sample.SharedBytes = m.resident.now, m.resident.shared
		m.setPeak(m.resident.peak())
	}
	s, u := &m.sample, &m.usage
	if u.MaxRSSBytes.Known() {
		u.MaxSharedBytes = u.MaxSharedBytes.Max(s.SharedBytes)
	}
	s.MaxRSSBytes, s.CPUUserUS, s.CPUSystemUS = u.MaxRSSBytes, u.CPUUserUS, u.CPUSystemUS
	s.ReadBytes, s.WriteBytes, s.MajorFaults = u.ReadBytes, u.WriteBytes, u.MajorFaults
	return m.sample
}

// justSettled is true once in each rest, when memory.stat has caught up with the task's last work.
func (m *Meter) justSettled(now time.Time) bool {
	switch {
	case !m.idle:
		m.settles = now.Add(settleTime)
	case !m.settles.IsZero() && !now.Before(m.settles):
		m.settles = time.Time{}
		return true
	}
	return false
}

// begin returns a buffer to pass to end, or nil if the meter is closed.
func (m *Meter) begin() *buffer {
	if m.closed {
		return nil
	}
	if m.sampler.budget.overdrawn() {
		m.shed()
	}
	return m.sampler.buffers.Get().(*buffer)
}

func (m *Meter) end(into *buffer) {
	m.unified.close()
	m.memoryV1.close()
	m.cpuacct.close()
	m.sampler.buffers.Put(into)
}

func (m *Meter) pollMemory(p pass) {
	h, r := m.sampler.host, &m.memory
	if !m.group {
		m.noteOOM(p.now, r.readOOMKills(p.thorough, p.into))
	}
	w := m.readMarks(p)
	m.usage.MaxChargedBytes = r.charged
	if !r.readStat(p.into) {
		m.sample.RSSBytes, m.sample.SharedBytes, m.sample.CacheBytes = record.Int{}, record.Int{}, record.Int{}
		m.usage.MaxRSSHighBytes = record.Int{}
		m.uncheckedPeak()
		return
	}
	if p.thorough {
		r.readSwap(h, p.into)
	}
	m.sample.RSSBytes, m.sample.SharedBytes, m.sample.CacheBytes = r.stat.resident(), r.stat.shmem, r.stat.cache()
	if !m.group {
		m.usage.MajorFaults = m.usage.MajorFaults.Max(r.stat.majorFaults)
	}
	if m.storageKnown.Load() && !m.partial {
		w.storage = record.Known(m.storage.Load())
	}
	m.estimate.add(w, &r.stat, h)
	if p.final && (r.v1 && m.estimate.readings == 1 || !r.charged.Known()) {
		m.estimate.addHugePages(r.charged, m.family.exit, &m.resident, h)
	}
	m.setPeak(m.exactPeak(m.estimate.peak(r.charged, h), p))
}

// setPeak records a peak, which never falls below that of an earlier collector.
func (m *Meter) setPeak(peak record.Peak) {
	if !peak.MaxRSSBytes.Known() {
		return
	}
	peak.MaxRSSBytes = peak.MaxRSSBytes.Max(m.prior.MaxRSSBytes)
	peak.MaxRSSLowBytes = peak.MaxRSSLowBytes.Max(m.prior.MaxRSSLowBytes)
	if peak.MaxRSSHighBytes.Known() {
		peak.MaxRSSHighBytes = peak.MaxRSSHighBytes.Max(peak.MaxRSSBytes)
	}
	m.usage.Peak = peak
}

// CheckOOM reads the count of OOM kills now, so that the first one gets its true time.
func (m *Meter) CheckOOM(now time.Time) {
	if m.memory.dir == nil || m.group {
		return
	}
	if into := m.begin(); into != nil {
		defer m.end(into)
		m.noteOOM(now, m.memory.readOOMKills(true, into))
	}
}

func (m *Meter) noteOOM(now time.Time, kills record.Int) {
	m.usage.OOMKills = m.usage.OOMKills.Max(kills)
	if kills.Or(0) > 0 && !m.usage.FirstOOMAt.Known() {
		m.usage.FirstOOMAt = record.At(now)
	}
}

// Processes returns the task's live processes. Without a cgroup, these are the descendants of the main
// process and of all that were seen or claimed before.
func (m *Meter) Processes() []int {
	into := m.begin()
	if into == nil {
		return nil
	}
	defer m.end(into)
	if m.roll.dir == nil {
		m.findDescendants()
	} else if !m.roll.read(true, m.sampler.host.self, into) {
		return nil
	}
	return slices.Clone(m.roll.pids)
}

func (m *Meter) findDescendants() {
	h, f := m.sampler.host, &m.family
	maps.DeleteFunc(f.disowned, func(pid int, _ bool) bool { return errors.Is(unix.Kill(pid, 0), unix.ESRCH) })
	f.admit(m.sampler.census.descendants(f.members, f.disowned, h), h)
	f.refresh(m.sampler)
	m.roll.pids = f.living(m.roll.pids[:0])
}

func (m *Meter) pollProcesses(p pass) {
	h, f := m.sampler.host, &m.family
	listed := true
	if m.roll.dir == nil {
		m.findDescendants()
	} else {
		listed = m.roll.read(p.thorough, h.self, p.into)
		cheap := listed && m.cpu.dir != nil && m.memory.dir != nil && !p.final
		if !cheap || !f.readUnchanged(m.roll.pids, m.sampler, p.into) {
			m.readListed(listed, p.into)
		}
	}
	if m.sample.Processes = (record.Int{}); listed {
		m.sample.Processes = known(len(m.roll.pids))
		m.usage.MaxProcesses = m.usage.MaxProcesses.Max(m.sample.Processes)
	}
	m.addUp(f.total(), p.final)
}

// checkStillInside is for a task that has just fallen idle, as one that was moved out seems to.
func (m *Meter) checkStillInside(into *buffer) {
	f := &m.family
	if f.main != 0 && !f.mainGone && m.roll.read(false, m.sampler.host.self, into) && !slices.Contains(m.roll.pids, f.main) {
		m.readListed(true, into)
	}
}

// readListed reads all the processes, and notices if the main one has been moved out of the cgroup.
func (m *Meter) readListed(listed bool, into *buffer) {
	h, f := m.sampler.host, &m.family
	if listed {
		f.admit(m.roll.pids, h)
	}
	f.refresh(m.sampler)
	absent := func() bool { return !slices.Contains(m.roll.pids, f.main) }
	if i := f.find(f.main); listed && i >= 0 && !f.members[i].ended && absent() {
		// It may only have gone into a nested cgroup, or be on its way out.
		m.roll.dir.close()
		if m.roll.read(true, h.self, into) && !m.roll.dir.nested && absent() && f.members[i].read(h) && !f.members[i].ended {
			m.roll.dir.lost = true
		}
	}
}

func (m *Meter) addUp(total counters, final bool) {
	u := &m.usage
	fell := total.read.Or(0) < u.ReadBytes.Or(0) || total.written.Or(0) < u.WriteBytes.Or(0)
	u.ReadBytes, u.WriteBytes = u.ReadBytes.Max(total.read), u.WriteBytes.Max(total.written)
	if m.memory.dir == nil {
		u.MajorFaults = u.MajorFaults.Max(total.majorFaults)
	}
	cpu := total.userUS.Add(total.systemUS)
	if m.cpu.dir == nil {
		if m.idle = cpu.Known() && cpu == u.CPUUS(); cpu.Or(-1) >= u.CPUUS().Or(0) {
			splitCPU(u, cpu.Or(0), total.userUS.Or(0), total.systemUS.Or(0))
		}
	}
	if final {
		// CPU time that no parent was told of is the trace of a process that nobody saw.
		slack := 5000 + cpu.Or(0)/100 + int64(len(m.family.members))*4*tickUS
		unseen := m.family.exit.CPUUserUS.Known() && u.CPUUS().Or(0) > cpu.Or(0)+slack
		// The other way round, the task ran outside its cgroup for longer than any launch takes.
		if reported := m.family.exit.CPUUserUS.Add(m.family.exit.CPUSystemUS).Or(0); m.cpu.seen && reported-reported/10-500_000 > u.CPUUS().Or(0) {
			m.cpu.dir.lost = true
		}
		m.partial = u.ReadBytes.Known() && (fell || unseen || m.family.partial())
	}
	if storage, ok := total.storage.Get(); ok {
		more := max(storage-m.storage.Load(), 0)
		for meter := m; meter != nil && (more > 0 || !meter.storageKnown.Load()); meter = meter.parent {
			meter.storage.Add(more)
			meter.storageKnown.Store(true)
		}
	}
}

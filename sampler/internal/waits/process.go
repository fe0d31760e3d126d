// Package waits measures how much of a process's CPU time is inside MPI, and how much inside an OpenMP runtime.
// A timer interrupts each busy thread, and the place at which it was is looked up and forgotten.
//
// The samples give only shares. The CPU time that they divide is the kernel's exact count, so a sample that is lost
// or a thread that has no timer makes the result less precise, and not too small.
package waits

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	// firstPeriod is about 97 samples a second, which is in step with no tick and no round number.
	firstPeriod = 10_309 * time.Microsecond
	// The period doubles with a process's age, from youngAge on, until it is lastPeriod.
	youngAge   = time.Minute
	lastPeriod = 16 * firstPeriod
	// mostPerRead is the most samples of one thread between two reads. It keeps a ring to 64 KiB.
	mostPerRead = 112

	maxTimersPerProcess = 256
	// A share is reported once it rests on leastSamples. With enoughSamples it is good to 1.6 points, and the time
	// before the timers is divided by it for good. That time may be at most mostPast times the sampled one.
	leastSamples  = 8
	enoughSamples = 1000
	mostPast      = 4
)

// Period returns the CPU time between two samples of a thread, for a process of some age that is read at an interval.
func Period(age, interval time.Duration) time.Duration {
	period := firstPeriod
	for limit := youngAge; age >= limit && period < lastPeriod; limit *= 2 {
		period *= 2
	}
	for interval > mostPerRead*period {
		period *= 2
	}
	return period
}

// Budget counts the timers that may still be started. Each one locks memory.
type Budget struct{ Left atomic.Int64 }

// Totals is what is known of a process since it was first sampled.
type Totals struct {
	HasMPI bool
	Known  bool // otherwise all its CPU time is in Unseen

	MPI, OpenMP time.Duration
	Variance    float64       // of their sum, in seconds squared
	Unseen      time.Duration // CPU time of which nothing is known
}

// shares counts samples, or CPU time, by whose they are.
type shares struct{ all, mpi, openMP float64 }

func (s *shares) count(whose owner) {
	s.all++
	switch whose {
	case mpi:
		s.mpi++
	case openMP:
		s.openMP++
	}
}

func (s shares) plus(t shares, weight float64) shares {
	return shares{s.all + weight*t.all, s.mpi + weight*t.mpi, s.openMP + weight*t.openMP}
}

// Process samples one process, if that has a library to wait in. Its methods must not be called concurrently.
type Process struct {
	proc   procfs.Proc
	budget *Budget

	code     code
	lookedAt time.Duration // its CPU time when its mappings were last read
	active   bool          // it has such a library, and a use for it
	timers   map[int]timer // by thread
	period   time.Duration
	starved  bool // the last read had far fewer samples than its CPU time should give

	counted  time.Duration // its CPU time up to which the samples have been applied
	cpu      time.Duration // at the last read
	past     time.Duration // CPU time from before the timers, which has not been applied yet
	samples  shares
	seconds  shares
	variance float64
}

// NewProcess starts no timer yet. What the process has used up to a CPU time of from is left out.
func NewProcess(proc procfs.Proc, from time.Duration, budget *Budget) *Process {
	return &Process{proc: proc, budget: budget, counted: from}
}

// CPUTime returns what all threads of a process have used. It is not ok once the process has been reaped.
func CPUTime(pid int) (_ time.Duration, ok bool) {
	const schedulerClock = 2 // as clock_getcpuclockid makes it
	var used unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &used)
	return time.Duration(used.Nano()), err == nil
}

// readCode keeps the old mappings if the process has ended.
func (p *Process) readCode() {
	if mappings, err := p.proc.ProcMaps(); err == nil && len(mappings) > 0 {
		p.code = codeOf(mappings)
	}
}

// Survey looks for the libraries, and starts a timer for each busy thread that lacks one. It stops the timers of
// the threads that are not in alive.
func (p *Process) Survey(busy []int, alive func(thread int) bool, threads int, period, interval time.Duration) {
	const leastCPU = 10 * time.Millisecond // most processes use less, and are not worth a look
	cpu, ok := CPUTime(p.proc.PID)
	if !ok || cpu-p.lookedAt < leastCPU {
		return
	}
	p.lookedAt = cpu
	p.readCode()
	if !p.active {
		// Many programs have an OpenMP runtime and never start a thread.
		p.active = p.code.hasMPI || p.code.hasOpenMP && threads > 1
		if p.active {
			p.past, p.timers = cpu-p.counted, map[int]timer{}
		}
		p.counted, p.cpu = cpu, cpu
	}
	if !p.active {
		return
	}
	for thread := range p.timers {
		if period != p.period || !alive(thread) {
			p.stopTimer(thread)
		}
	}
	p.period, p.starved = period, false
	// The first interval is shorter than the later ones, and is no guide to them.
	samples := min(int(2*max(interval, time.Second)/period), mostPerRead)
	for _, thread := range busy {
		p.startTimer(thread, samples)
	}
}

func (p *Process) startTimer(thread, samples int) {
	if _, running := p.timers[thread]; running || len(p.timers) >= maxTimersPerProcess {
		return
	}
	if p.budget.Left.Add(-1) >= 0 {
		if started, err := startTimer(thread, p.period, samples); err == nil {
			p.timers[thread] = started
			return
		}
	}
	p.budget.Left.Add(1)
}

func (p *Process) stopTimer(thread int) {
	p.timers[thread].stop()
	delete(p.timers, thread)
	p.budget.Left.Add(1)
}

// Close stops all timers. The totals stay.
func (p *Process) Close() {
	for thread := range p.timers {
		p.stopTimer(thread)
	}
}

// Active reports whether the process has been found worth sampling.
func (p *Process) Active() bool { return p.active }

// Starved reports whether a thread without a timer seems to be at work, or the period is too short for the reads.
func (p *Process) Starved() bool { return p.starved }

// Read divides the CPU time since the last samples by the new ones.
func (p *Process) Read() {
	if !p.active {
		return
	}
	fresh, inKernel, lost := p.drain()
	cpu, alive := CPUTime(p.proc.PID)
	if !alive || cpu < p.cpu {
		cpu = max(p.counted+time.Duration(fresh.all)*p.period, p.cpu)
	}
	p.cpu = cpu
	used := cpu - p.counted
	p.starved = time.Duration(fresh.all+4)*p.period < used*3/4
	if fresh.all == 0 {
		return
	}
	p.samples = p.samples.plus(fresh, 1)
	p.counted = cpu
	divided := p.withSwitches(used, fresh, inKernel)
	p.seconds = p.seconds.plus(divided, used.Seconds()/divided.all)
	// The share is kept off 0 and 1, which a few samples cannot prove.
	share := (p.samples.mpi + p.samples.openMP + 1) / (p.samples.all + 2)
	p.variance += used.Seconds() * used.Seconds() * share * (1 - share) / fresh.all
	if lost { // the samples are all from the start of that time, and the rest may have been otherwise
		unsampled := max(used-time.Duration(fresh.all)*p.period, 0).Seconds()
		p.variance += unsampled * unsampled / 4
	}
	if p.past > 0 && p.samples.all >= enoughSamples && p.coversPast() {
		p.seconds, p.variance = p.withPast()
		p.past = 0
	}
}

// drain counts the new samples. InKernel has those of them that landed there, unless some samples were lost.
func (p *Process) drain() (fresh, inKernel shares, lost bool) {
	mayReread := true
	for _, running := range p.timers {
		full := running.drain(func(s sample) {
			if s.pointer != 0 && mayReread && p.code.at(s.pointer) == nobody { // it has loaded a library since
				mayReread = false
				p.readCode()
			}
			whose := p.code.workingFor(s.pointer, s.stack)
			fresh.count(whose)
			if s.inKernel {
				inKernel.count(whose)
			}
		})
		lost = lost || full
	}
	if lost {
		return fresh, shares{}, true
	}
	return fresh, inKernel, false
}

func (p *Process) coversPast() bool { return p.past.Seconds() <= mostPast*p.seconds.all }

// withSwitches makes up for the time that it takes to switch threads, in which no timer runs. That is much for ranks
// that yield their CPU to each other while they wait. A thread switches only in the kernel, so the time is given to
// the samples there, as far as those can account for it.
func (p *Process) withSwitches(used time.Duration, fresh, inKernel shares) shares {
	const mostPerSample = 2
	missing := float64(used)/float64(p.period) - fresh.all
	if missing <= 0 || inKernel.all == 0 {
		return fresh
	}
	return fresh.plus(inKernel, min(missing/inKernel.all, mostPerSample))
}

// withPast takes the time before the timers to have been like the time since. Any error so far grows with it.
func (p *Process) withPast() (seconds shares, variance float64) {
	growth := p.past.Seconds() / max(p.seconds.all, 1e-3)
	return p.seconds.plus(p.seconds, growth), p.variance * (1 + growth) * (1 + growth)
}

// Totals returns the figures as of the last read.
func (p *Process) Totals() Totals {
	totals := Totals{HasMPI: p.code.hasMPI || p.samples.mpi > 0, Unseen: p.cpu - p.counted}
	if p.samples.all < leastSamples || !p.coversPast() {
		totals.Unseen += p.past + duration(p.seconds.all)
		return totals
	}
	seconds, variance := p.withPast()
	totals.Known, totals.Variance = true, variance
	totals.MPI, totals.OpenMP = duration(seconds.mpi), duration(seconds.openMP)
	return totals
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

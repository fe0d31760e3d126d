package sampler

import (
	"cmp"
	"slices"
	"time"

	"github.com/acctd/acctd/record"
)

// allowedSlowdown is how much longer a task may take on the CPUs that it is said to need.
const allowedSlowdown = 0.05

// threadLoad is the shares of some time in which a thread ran, and in which it ran or was ready to.
type threadLoad struct{ ran, ready float64 }

// cpuNeed finds the fewest CPUs that would not have slowed a task down. An average cannot tell: two threads that
// work together for half of the time need two CPUs.
//
// Nothing says when between two polls each thread ran. This takes the worst case, in which they all ran at once.
type cpuNeed struct {
	began, last time.Time
	cpuUS       record.Int // at last

	loads []threadLoad // of the busy threads, as last seen
	// seconds has at index k for how long more than k threads were ready to run.
	seconds []float64
}

// begin takes the CPU time so far, which is unknown if another collector has measured the task.
func (n *cpuNeed) begin(now time.Time, cpuUS record.Int) { n.began, n.last, n.cpuUS = now, now, cpuUS }

// add divides the CPU time since the last poll among the threads. The task was at work for at most longest.
func (n *cpuNeed) add(now time.Time, longest time.Duration, cpuUS record.Int) {
	const shortest = 100 * time.Millisecond // the counters are too coarse for less
	window := max(min(now.Sub(n.last), longest), shortest).Seconds()
	if before, known := n.cpuUS.Get(); known && cpuUS.Or(0) > before {
		n.divide(float64(cpuUS.Or(0)-before)/1e6, window)
	}
	n.last, n.cpuUS = now, cpuUS
}

func (n *cpuNeed) divide(used, window float64) {
	var all threadLoad
	for _, load := range n.loads {
		all = threadLoad{all.ran + load.ran, all.ready + load.ready}
	}
	scale, readyPerRan := 0.0, 1.0
	if all.ran > 0 {
		scale, readyPerRan = used/all.ran, all.ready/all.ran
	}
	left := used
	for k, load := range n.loads {
		n.count(k, min(scale*load.ready, window))
		left -= min(scale*load.ran, window)
	}
	if len(n.loads) > 0 && left < window/10 { // a poll does not read the counter at the very instant of its time
		return
	}
	// What those threads cannot account for was done by others, which have come and gone.
	left *= readyPerRan
	for k := len(n.loads); left > 0 && k < maxThreads; k++ {
		n.count(k, min(left, window))
		left -= window
	}
}

func (n *cpuNeed) count(k int, seconds float64) {
	if k == len(n.seconds) {
		n.seconds = append(n.seconds, 0)
	}
	n.seconds[k] += seconds
}

// setLoads keeps the last threads that it was given, for the time in which they ended.
func (n *cpuNeed) setLoads(processes []*watchedProcess) {
	if !slices.ContainsFunc(processes, func(p *watchedProcess) bool { return len(p.facts.loads) > 0 }) {
		return
	}
	n.loads = n.loads[:0]
	for _, process := range processes {
		n.loads = append(n.loads, process.facts.loads...)
	}
	slices.SortFunc(n.loads, func(a, b threadLoad) int { return cmp.Compare(b.ready, a.ready) })
}

// cpus returns the need of a task that has ended. Threads that spin in OpenMP would give way, so that time is taken
// from all but the first. A rank that spins in MPI holds its peers up as soon as it loses its CPU, and so it counts.
func (n *cpuNeed) cpus(usage *record.Usage) record.Int {
	if !usage.CPUUS().Known() {
		return record.Int{}
	}
	var all float64
	for _, seconds := range n.seconds {
		all += seconds
	}
	if len(n.seconds) < 2 {
		return record.Known(1)
	}
	spinning := all * float64(usage.OpenMPUS.Or(0)) / float64(max(usage.CPUUS().Or(0), 1))
	beyond := all - n.seconds[0]
	working := max(1-spinning/beyond, 0)
	allowed := allowedSlowdown * max(n.last.Sub(n.began).Seconds(), n.seconds[0], 1)
	// With so many CPUs, the time of all further threads is shared out among them.
	cpus := 1
	for ; cpus < len(n.seconds) && working*beyond/float64(cpus) > allowed; cpus++ {
		beyond -= n.seconds[cpus]
	}
	return known(cpus)
}

package sampler

// This file looks at the processes of a task one by one, for the figures that say how they spend their time. The task
// and the ranks inside it each add up those of their own processes, in an activitySum.

import (
	"cmp"
	"sync"
	"time"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler/internal/waits"
)

// processFacts is what has been found out about one process.
type processFacts struct {
	waits   waits.Totals
	sampled bool // it has a library to wait in
	threads int64
	cpus    record.CPUList // on which its busy threads may run
	busy    bool           // it had such threads at the last survey
	loads   []threadLoad   // of those
	ended   bool
}

// watchedProcess is a process of a task. Only the task's meter touches it, but for facts.
type watchedProcess struct {
	facts processFacts // guarded by the activity's lock

	pid                   int
	round                 int // the last read that found it in the task
	firstSeen, nextSurvey time.Time
	lastSurvey            time.Time
	mayHaveChanged        bool // some poll since then was not quick
	retries               int  // surveys out of turn since the samples last sufficed
	threads               threadSurvey
	waits                 *waits.Process // nil if sampling is off
}

// activity is the source of the time inside MPI and OpenMP, the threads and the CPUs of a task.
type activity struct {
	everyPoll
	sampler   *Sampler
	processes *processSource
	dirs      *cgroupDirs
	sum       activitySum
	// resumed says that an earlier collector has sampled the processes that the first read finds.
	resumed      bool
	round        int
	lastRead     time.Time
	pollInterval time.Duration // between polls, if that is known
	pids         []int

	mu    sync.Mutex // ranks are read outside the meter's turn; only the meter changes what this guards
	byPID map[int]*watchedProcess
}

func openActivity(m *Meter, target Target) source {
	if target.Group || m.isRank {
		return nil
	}
	m.activity = &activity{
		sampler: m.sampler, processes: &m.processes, dirs: &m.dirs, resumed: target.Prior.OpenMPUS.Known(),
		sum: activitySum{prior: target.Prior},
	}
	var cpuUS record.Int
	if !target.Prior.CPUUS().Known() {
		cpuUS = record.Known(0)
	}
	m.activity.sum.need.begin(time.Now(), cpuUS)
	return m.activity
}

func (a *activity) read(p poll) bool {
	interval := cmp.Or(a.pollInterval, time.Second)
	if a.round > 0 && !a.processes.cpu.wasIdle { // an idle task is not read
		interval = p.now.Sub(a.lastRead)
	}
	a.round++
	a.lastRead, a.pids = p.now, a.pids[:0]
	for i := range a.processes.task.members {
		if member := &a.processes.task.members[i]; a.processes.isInside(member) {
			a.pids = append(a.pids, member.pid)
			a.look(member.pid, &p, interval)
		}
	}
	a.resumed = false
	a.dropEnded(a.round)
	a.sum.update(a, a.pids, p.usage)
	a.sum.updateNeed(p.now, interval, p.usage, p.final && !a.dirs.lost())
	return true
}

// StartSampling looks for threads to sample, and changes no figure. Called soon after a task's start, it
// shortens the time that goes unsampled before the first poll. The interval is that between polls.
func (m *Meter) StartSampling(now time.Time, interval time.Duration) {
	a := m.activity
	if m.closed || a == nil || m.sampler.noSampling {
		return
	}
	a.pollInterval = interval
	pids := m.Processes()
	for _, pid := range pids[:min(len(pids), maxFollowed)] {
		a.look(pid, &poll{now: now}, interval)
	}
	a.sum.addUp(a, pids)
}

func (a *activity) look(pid int, p *poll, interval time.Duration) {
	process := a.byPID[pid]
	if process == nil {
		process = a.begin(pid, p.now)
	}
	process.round = a.round
	facts := process.facts
	// A process with one thread has little to tell until its memory or its threads change.
	process.mayHaveChanged = process.mayHaveChanged || !p.quick
	due := !p.now.Before(process.nextSurvey) && (process.mayHaveChanged || facts.threads > 1)
	if process.waits != nil {
		process.waits.Read()
		due = process.needsTimers(p.now) || due
	}
	if due && !p.final {
		a.survey(process, &facts, p.now, interval)
	}
	a.publish(process, facts)
}

// needsTimers reports whether a survey is worth making out of turn. Where timers cannot be had, it asks ever less often.
func (p *watchedProcess) needsTimers(now time.Time) bool {
	const mostDoublings = 8
	if !p.waits.Starved() {
		p.retries = 0
		return false
	}
	if now.Sub(p.lastSurvey) < p.threads.leastInterval()<<p.retries {
		return false
	}
	p.retries = min(p.retries+1, mostDoublings)
	return true
}

func (a *activity) begin(pid int, now time.Time) *watchedProcess {
	process := &watchedProcess{pid: pid, firstSeen: now, facts: processFacts{threads: 1}}
	if proc, err := a.sampler.host.proc(pid); err == nil && !a.sampler.noSampling {
		var from time.Duration
		if a.resumed {
			from, _ = waits.CPUTime(pid)
		}
		process.waits = waits.NewProcess(proc, from, &a.sampler.timers)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byPID == nil {
		a.byPID = map[int]*watchedProcess{}
	}
	a.byPID[pid] = process
	return process
}

// survey looks at a process's threads and libraries. Those change early in its life, so the surveys get rarer.
func (a *activity) survey(process *watchedProcess, facts *processFacts, now time.Time, interval time.Duration) {
	age := now.Sub(process.firstSeen)
	threads := &process.threads
	since := now.Sub(process.lastSurvey)
	if process.lastSurvey.IsZero() {
		since = min(interval, now.Sub(a.sum.need.began))
	}
	threads.take(a.sampler.host.procRoot, process.pid, since)
	facts.loads = threads.loads
	process.lastSurvey, process.mayHaveChanged = now, false
	process.nextSurvey = now.Add(max(min(age, detailInterval), threads.cost()))
	facts.threads = max(int64(len(threads.ranNS)), 1)
	if cpus := threads.allowedCPUs(process.pid); cpus != "" && (len(threads.busy) > 0 || !facts.busy) {
		facts.cpus, facts.busy = cpus, len(threads.busy) > 0
	}
	if process.waits != nil {
		process.waits.Survey(threads.busy, threads.has, len(threads.ranNS), waits.Period(age, interval), interval)
	}
}

func (a *activity) publish(process *watchedProcess, facts processFacts) {
	if process.waits != nil && process.waits.Active() {
		facts.waits, facts.sampled = process.waits.Totals(), true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	process.facts = facts
}

// dropEnded takes the last samples of the processes that a round did not find, and lets go of them.
func (a *activity) dropEnded(round int) {
	for pid, process := range a.byPID {
		if process.round == round {
			continue
		}
		if process.waits != nil {
			process.waits.Read()
			process.waits.Close()
		}
		facts := process.facts
		facts.ended = true
		a.publish(process, facts)
		a.mu.Lock()
		delete(a.byPID, pid)
		a.mu.Unlock()
	}
}

func (a *activity) close() { a.dropEnded(-1) }

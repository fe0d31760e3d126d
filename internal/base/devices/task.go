package devices

import (
	"slices"
	"time"

	"github.com/acctd/acctd/record"
)

// Step stands for the tasks that share their GPUs' energy with no label. Only its address matters.
type Step struct{ _ byte }

// Exits tells whether a process that has exited was in a task, and in which of its ranks.
type Exits func(pid int) (rank uint64, inTask bool)

// Task is what one task does on the GPUs.
type Task struct {
	monitor *Monitor
	step    *Step
	exits   Exits // may be nil
	began   time.Time

	tally
	pids, before []int      // of its last two polls
	loose        []*account // that no rank inside it has taken
	watched      bool       // a read has seen all devices while it ran
	blind        bool       // and one has missed some
	failed       bool       // or all of a maker
}

// leastCPUUS is less than any program needs to set a GPU up. The end of a shorter task waits for no device.
const leastCPUUS = 20_000

// Open begins to follow a task. It returns nil on a node without devices.
func (m *Monitor) Open(step *Step, exits Exits, prior *record.Usage) *Task {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.findMakers() {
		return nil
	}
	t := &Task{monitor: m, step: step, exits: exits, began: time.Now(), tally: newTally(prior)}
	if m.tasks == nil {
		m.tasks = map[*Task]bool{}
	}
	m.tasks[t] = true
	if m.since.IsZero() {
		m.since = t.began
		m.ask()
	}
	return t
}

// Close ends that. The devices are let go of soon after the last task.
func (t *Task) Close() {
	m := t.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	if delete(m.tasks, t); len(m.tasks) == 0 {
		if m.idle != nil {
			m.idle.Stop()
		}
		m.idle = time.AfterFunc(m.Linger, m.Close)
	}
}

// Follow names the main process, which may be gone by the first poll.
func (t *Task) Follow(pid int) {
	t.monitor.mu.Lock()
	defer t.monitor.mu.Unlock()
	t.pids = append(t.pids, pid)
}

// Poll writes the figures as of the last read, and asks for the next. All tasks that are polled with one time share that.
// The usage must have the CPU time.
func (t *Task) Poll(now time.Time, final bool, pids []int, usage *record.Usage, sample *record.Sample) {
	m := t.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	t.claim()
	t.before, t.pids = t.pids, t.before
	t.pids = append(t.pids[:0], pids...)
	t.claim()
	keepsRecords := slices.ContainsFunc(m.makers, func(k *maker) bool { return k.accounts || k.readAt.Before(m.since) })
	switch {
	case final && (len(t.open) > 0 || keepsRecords && usage.CPUUS().Or(leastCPUUS) >= leastCPUUS):
		m.mu.Unlock()
		m.awaitRead()
		m.mu.Lock()
		for other := range m.tasks { // so that their processes do not pass for strangers
			other.claim()
		}
	case !final && !now.Equal(m.lastPoll):
		m.lastPoll = now
		m.ask()
	}
	available := t.lookAtDevices(now, final)
	sample.GPUMemoryBytes = t.writeTo(&t.tally, now, final, usage)
	if t.watched {
		usage.AvailableGPUs = record.Known(available)
	}
}

// writeTo completes a tally's figures with the zeros that are certain.
func (t *Task) writeTo(sum *tally, now time.Time, final bool, usage *record.Usage) (memory record.Int) {
	const claimWait = 3 * time.Second
	memory = sum.write(usage, func(a *account) bool { return final || a.ended() && now.Sub(a.endedAt) > claimWait })
	switch {
	case sum.devices != "":
		sum.hidden = sum.hidden || t.failed && len(sum.open) > 0
		if len(sum.open) == 0 || sum.peak.Known() && !memory.Known() && !sum.hidden {
			return record.Known(0)
		}
	case t.watched && !t.blind && final:
		usage.GPUMaxMemoryBytes, usage.GPUBusyUS = record.Known(0), record.Known(0)
	case t.watched && !t.blind:
		return record.Known(0)
	}
	return memory
}

func (t *Task) claim() {
	m := t.monitor
	m.unclaimed = slices.DeleteFunc(m.unclaimed, func(a *account) bool {
		if a.ended() && a.endedAt.Before(t.began) {
			return false
		}
		own := slices.Contains(t.pids, a.pid) || slices.Contains(t.before, a.pid)
		if t.exits != nil && a.ended() {
			if rank, inTask := t.exits(a.pid); inTask {
				own, a.rank = true, rank
			}
		}
		if own {
			a.step = t.step
			t.add(a)
			t.loose = append(t.loose[max(len(t.loose)-maxUnclaimed, 0):], a)
		}
		return own
	})
}

// lookAtDevices notes whether the reads have covered the task, and counts the GPUs that no other step uses.
func (t *Task) lookAtDevices(now time.Time, final bool) (available int64) {
	m := t.monitor
	covered := true
	for _, k := range m.makers {
		failed := k.failedAt.After(k.readAt) || k.reading && now.Sub(k.began) > m.Patience/6 && k.readAt.After(m.since)
		t.blind, t.failed = t.blind || failed, t.failed || failed
		// A read at the very start or after the end sees nothing of a task, unless the driver keeps records.
		covered = covered && !failed && k.readAt.Sub(t.began) > 2*leastGap && (k.accounts || !final)
		for _, d := range k.devices {
			t.blind = t.blind || d.Problem != "" || !m.SeesAllPIDs && slices.ContainsFunc(d.accounts, func(a *account) bool { return a.step == nil })
			if d.Problem == "" && !slices.ContainsFunc(d.accounts, func(a *account) bool { return a.step != t.step }) {
				available++
			}
		}
	}
	t.watched = t.watched || covered
	return available
}

// AppendFlags adds the caveats on the task's figures.
func (t *Task) AppendFlags(flags record.Flags) record.Flags {
	t.monitor.mu.Lock()
	defer t.monitor.mu.Unlock()
	return t.appendFlags(flags)
}

// Rank is what one rank inside a task does on the GPUs.
type Rank struct {
	task   *Task
	number uint64 // the tracker's, or 0
	tally
	pids []int // that it has had
}

// Rank begins to follow one.
func (t *Task) Rank(number uint64, prior *record.Usage) *Rank {
	return &Rank{task: t, number: number, tally: newTally(prior)}
}

// Poll writes a rank's figures, after its task's. If the rank has ended, it reports whether they are final. They
// are once the devices have been read since then, or the task is over.
func (r *Rank) Poll(now time.Time, taskOver bool, pids []int, outcome *record.Outcome, usage *record.Usage, sample *record.Sample) (final bool) {
	const mostPIDs, longestWait = 256, 5 * time.Second
	t := r.task
	m := t.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, pid := range pids {
		if !slices.Contains(r.pids, pid) {
			r.pids = append(r.pids[max(len(r.pids)-mostPIDs, 0):], pid)
		}
	}
	t.claim()
	t.loose = slices.DeleteFunc(t.loose, func(a *account) bool {
		own := r.number != 0 && a.rank == r.number || slices.Contains(r.pids, a.pid)
		if own {
			r.add(a)
		}
		return own || a.ended() && now.Sub(a.endedAt) > claimTime
	})
	end := outcome.End.Time()
	final = outcome.State.Final() && (taskOver || now.Sub(end) > longestWait ||
		!slices.ContainsFunc(m.makers, func(k *maker) bool { return k.readAt.Before(end) }))
	sample.GPUMemoryBytes = t.writeTo(&r.tally, now, final, usage)
	brief := end.Sub(outcome.Start.Time()) < longestWait && !slices.ContainsFunc(m.makers, func(k *maker) bool { return k.accounts })
	if r.devices == "" && brief { // it may have lived between two reads
		usage.GPUMaxMemoryBytes, usage.GPUBusyUS = record.Int{}, record.Int{}
	}
	if t.watched {
		usage.AvailableGPUs = record.Known(t.lookAtDevices(now, taskOver))
	}
	outcome.Flags = outcome.Flags.With(r.appendFlags(nil)...)
	return final
}

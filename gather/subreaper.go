package gather

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather/internal/launch"
	"github.com/acctd/acctd/internal/base/devices"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// subreaper keeps track of orphaned processes where there is no cgroup to do so. They become children
// of this process, and each is handed to the task that it came from. A nil subreaper does nothing.
type subreaper struct {
	steps         *stepTable
	priorChildren []int // those that this process had before it gathered

	// sweeping is held during a sweep, which reads /proc. The poller never waits for it.
	sweeping  sync.Mutex
	lastSweep time.Time       // when the last whole sweep began
	orphans   map[int]*orphan // those that have not been reaped, by pid

	mu      sync.Mutex   // held across a fork, so that no sweep finds a child before it is in started
	started map[int]bool // the children that a launcher will reap
}

// orphan is a process that has become our child.
type orphan struct {
	task    *Task // nil if it is unknown
	awaited bool  // a sweep has waited for it to finish exiting
}

// newSubreaper returns nil if the kernel refuses.
func newSubreaper(steps *stepTable) *subreaper {
	if launch.BecomeSubreaper() != nil {
		return nil
	}
	return &subreaper{
		steps: steps, priorChildren: launch.Children(), orphans: map[int]*orphan{}, started: map[int]bool{},
	}
}

// startGated starts a child that is never taken for an orphan, until [subreaper.forget].
func (r *subreaper) startGated(command launch.Command) (*launch.Gated, error) {
	if r == nil {
		return launch.StartGated(command)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	child, err := launch.StartGated(command)
	if err == nil {
		r.started[child.PID] = true
	}
	return child, err
}

func (r *subreaper) forget(pid int) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.started, pid)
}

// sweep hands new orphans to their tasks, and reaps those that have exited. It waits for those that are
// exiting: a meter no longer lists them, so their task would end without what they and their children used.
func (r *subreaper) sweep() {
	if r == nil {
		return
	}
	asked := time.Now()
	r.sweeping.Lock()
	defer r.sweeping.Unlock()
	if r.lastSweep.After(asked) { // tasks that end together share a sweep
		return
	}
	r.lastSweep = time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	for {
		// An orphan that we have waited for may have left us its own children.
		r.visitOrphans()
		if !r.awaitExiting(ctx) {
			return
		}
	}
}

// sweepUnlessBusy waits for no orphan, and leaves the work to a sweep that is under way.
func (r *subreaper) sweepUnlessBusy() {
	if r != nil && r.sweeping.TryLock() {
		defer r.sweeping.Unlock()
		r.visitOrphans()
	}
}

// visitOrphans looks at each orphan once. The caller holds r.sweeping.
func (r *subreaper) visitOrphans() {
	for _, pid := range r.withoutOwnChildren(launch.Children()) {
		if devices.IsHelper(pid) || !launch.IsChild(pid) { // its launcher may have reaped and forgotten it since it was listed
			continue
		}
		if r.orphans[pid] == nil {
			task := r.taskOf(pid)
			r.orphans[pid] = &orphan{task: task}
			if task != nil {
				// This call is not enqueued, because by a later time the pid may be another process's.
				task.meter.use(readTimeout, func(m meter) { m.Claim(pid) })
			}
		}
		r.reapIfExited(pid, r.orphans[pid].task)
	}
}

// awaitExiting waits for the orphans that are exiting, and reports whether any has finished. It waits only
// once for each, since an exit can hang. The caller holds r.sweeping.
func (r *subreaper) awaitExiting(ctx context.Context) (finished bool) {
	for pid, o := range r.orphans {
		if ctx.Err() != nil || o.awaited || !isExiting(pid) {
			continue
		}
		child, err := launch.Child(pid)
		if err != nil {
			continue
		}
		o.awaited = true
		if child.Await(ctx) == nil {
			finished = true
		} else {
			r.flagMissedOrphan(o.task)
		}
		child.Close()
	}
	return finished
}

// isExiting reports whether the last thread of a process has begun to exit.
func isExiting(pid int) bool {
	const exiting = 0x4 // PF_EXITING
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := proc.Stat()
	return err == nil && stat.Flags&exiting != 0 && stat.NumThreads <= 1
}

// flagMissedOrphan flags a task that will lack what an orphan used. If the task is unknown, it may be any
// that has no cgroup.
func (r *subreaper) flagMissedOrphan(owner *Task) {
	for _, s := range r.steps.all() {
		for _, t := range s.Tasks() {
			if !t.hasCgroup() && (owner == nil || owner == t) {
				t.state.flag(record.CPUPartial, record.IOPartial)
			}
		}
	}
}

func (r *subreaper) withoutOwnChildren(pids []int) []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(pids, func(pid int) bool { return r.started[pid] || slices.Contains(r.priorChildren, pid) })
}

func (r *subreaper) reapIfExited(pid int, task *Task) {
	child, err := launch.Child(pid)
	if err != nil {
		return
	}
	if !child.Exited() {
		child.Close()
		return
	}
	delete(r.orphans, pid)
	_, used, err := child.Reap()
	switch {
	case err != nil: // another part of this program has reaped it
	case task != nil:
		task.meter.enqueue(readTimeout, func(m meter) { m.Reaped(used) })
	case worthAFlag(used):
		r.flagMissedOrphan(nil)
	}
}

// worthAFlag reports whether a process used more than one that only starts and exits.
func worthAFlag(used sampler.Exit) bool {
	const leastUS = 10_000
	return used.CPUUserUS.AddKnown(used.CPUSystemUS).Or(0) >= leastUS
}

// taskOf finds an orphan's task by its process group or its environment, or else by there being only one.
func (r *subreaper) taskOf(pid int) *Task {
	group, _ := unix.Getpgid(pid)
	var environ []string
	if proc, err := procfs.NewProc(pid); err == nil {
		environ, _ = proc.Environ()
	}
	has := func(name, value string) bool { return slices.Contains(environ, name+"="+value) }
	var all []*Task
	for _, s := range r.steps.all() {
		inStep := has("ACCTD_JOB", s.spec.Job) && has("ACCTD_STEP", s.spec.Step)
		for _, t := range s.Tasks() {
			if t.main.PID == group || (inStep && has("ACCTD_RANK", t.state.currentRank().String())) {
				return t
			}
			all = append(all, t)
		}
	}
	if len(all) == 1 && all[0].step.spec.Tasks == 1 && len(r.priorChildren) == 0 {
		return all[0]
	}
	return nil
}

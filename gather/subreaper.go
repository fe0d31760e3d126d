package gather

import (
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather/internal/launch"
)

// subreaper keeps track of orphaned processes where there is no cgroup to do so. They become children
// of this process, and each is handed to the task that it came from. A nil subreaper does nothing.
type subreaper struct {
	steps         *stepTable
	priorChildren []int // those that this process had before it gathered

	// sweeping is held during a sweep, which reads /proc. The poller never waits for it.
	sweeping  sync.Mutex
	lastSweep time.Time     // when it began
	orphans   map[int]*Task // those that are alive; the task is nil if it is unknown

	mu      sync.Mutex   // held across a fork, so that no sweep finds a child before it is in started
	started map[int]bool // the children that a launcher will reap
}

// newSubreaper returns nil if the kernel refuses.
func newSubreaper(steps *stepTable) *subreaper {
	if launch.BecomeSubreaper() != nil {
		return nil
	}
	return &subreaper{steps: steps, priorChildren: launch.Children(), orphans: map[int]*Task{}, started: map[int]bool{}}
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

// sweep hands new orphans to their tasks, and reaps those that have exited.
func (r *subreaper) sweep() {
	if r == nil {
		return
	}
	asked := time.Now()
	r.sweeping.Lock()
	defer r.sweeping.Unlock()
	if !r.lastSweep.After(asked) { // tasks that end together share a sweep
		r.visitOrphans()
	}
}

// sweepUnlessBusy leaves the work to a sweep that is under way.
func (r *subreaper) sweepUnlessBusy() {
	if r != nil && r.sweeping.TryLock() {
		defer r.sweeping.Unlock()
		r.visitOrphans()
	}
}

// visitOrphans is one sweep. The caller holds r.sweeping.
func (r *subreaper) visitOrphans() {
	r.lastSweep = time.Now()
	for _, pid := range r.withoutOwnChildren(launch.Children()) {
		if !launch.IsChild(pid) { // its launcher has reaped and forgotten it since it was listed
			continue
		}
		task, seen := r.orphans[pid]
		if !seen {
			task = r.taskOf(pid)
			r.orphans[pid] = task
		}
		if !seen && task != nil {
			// This call is not enqueued, because by a later time the pid may be another process's.
			task.meter.use(readTimeout, func(m meter) { m.Claim(pid) })
		}
		r.reapIfExited(pid, task)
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
	if _, used, err := child.Reap(); err == nil && task != nil {
		task.meter.enqueue(readTimeout, func(m meter) { m.Reaped(used) })
	}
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

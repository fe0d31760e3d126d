package gather

import (
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather/internal/launch"
)

// orphanage keeps track of detached processes where there is no cgroup to do so. They become our
// children, and each is handed to the task that it came from. A nil orphanage does nothing.
type orphanage struct {
	mu        sync.Mutex
	swept     time.Time     // when the last sweep began
	strangers []int         // children that this process had before it gathered
	started   map[int]bool  // children that a launcher will reap
	claimed   map[int]*Task // orphans that are alive
}

func newOrphanage() *orphanage {
	if launch.KeepOrphans() != nil {
		return nil
	}
	return &orphanage{strangers: launch.Children(), started: map[int]bool{}, claimed: map[int]*Task{}}
}

// startGated starts a child that is never taken for an orphan, until [orphanage.forget].
func (o *orphanage) startGated(command launch.Command) (*launch.Gated, error) {
	if o == nil {
		return launch.StartGated(command)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	child, err := launch.StartGated(command)
	if err == nil {
		o.started[child.PID] = true
	}
	return child, err
}

func (o *orphanage) forget(pid int) {
	if o != nil {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.started, pid)
	}
}

// sweep claims new orphans for their tasks, and reaps those that have exited.
func (o *orphanage) sweep(g *Gatherer) {
	if o == nil {
		return
	}
	asked := time.Now()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.swept.After(asked) { // tasks that end together share a sweep
		return
	}
	o.swept = time.Now()
	for _, pid := range launch.Children() {
		if o.started[pid] || slices.Contains(o.strangers, pid) {
			continue
		}
		task, known := o.claimed[pid]
		if !known {
			task = o.originOf(g, pid)
			o.claimed[pid] = task
			if task != nil {
				task.gauge.use(readTimeout, func(m meter) { m.Claim(pid) }) // not tell: later, the pid may be another's
			}
		}
		o.reapIfExited(pid, task)
	}
}

func (o *orphanage) reapIfExited(pid int, task *Task) {
	child, err := launch.Child(pid)
	if err != nil {
		return
	}
	if !child.Exited() {
		child.Close()
		return
	}
	delete(o.claimed, pid)
	if _, used, err := child.Reap(); err == nil && task != nil {
		task.gauge.tell(readTimeout, func(m meter) { m.Reaped(used) })
	}
}

// originOf finds an orphan's task by its process group or its environment, or else by there being only one.
func (o *orphanage) originOf(g *Gatherer, pid int) *Task {
	group, _ := unix.Getpgid(pid)
	var environ []string
	if proc, err := procfs.NewProc(pid); err == nil {
		environ, _ = proc.Environ()
	}
	var all []*Task
	for _, s := range g.Steps() {
		inStep := slices.Contains(environ, "ACCTD_JOB="+s.spec.Job) && slices.Contains(environ, "ACCTD_STEP="+s.spec.Step)
		for _, t := range s.Tasks() {
			s.mu.Lock()
			main, rank := t.entry.Process.PID, t.entry.Rank
			s.mu.Unlock()
			if main == group || (inStep && slices.Contains(environ, "ACCTD_RANK="+rank.String())) {
				return t
			}
			all = append(all, t)
		}
	}
	if len(all) == 1 && all[0].step.spec.Tasks == 1 && len(o.strangers) == 0 {
		return all[0]
	}
	return nil
}

package gather

import (
	"errors"
	"time"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/gather/internal/launch"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// cgroupKind says what a step's cgroup can measure. All else is read from /proc.
type cgroupKind uint8

const (
	noCgroup     cgroupKind = iota
	cpuCgroup               // it holds the tasks' processes, and has no memory controller
	memoryCgroup            // it also measures and limits their memory
)

// stepCgroups is the cgroups of a step and of its job, with the meters that measure each as a whole.
// It does not change once the step is listed, and so has no lock. The zero value is a step without cgroups.
type stepCgroups struct {
	kind    cgroupKind
	dirs    *hierarchy.Step // nil with noCgroup
	notices []string        // see [StepInfo.Notices]

	taskParent *sampler.Meter // the meter inside stepMeter, which the tasks' meters have as their parent
	stepMeter  *guardedMeter  // nil unless the kind is memoryCgroup
	jobMeter   *guardedMeter  // nil also without the peak tracker
}

func newStepCgroups(dirs *hierarchy.Step) stepCgroups {
	switch {
	case dirs == nil:
		return stepCgroups{kind: noCgroup}
	case dirs.View().Memory.Parent == nil:
		return stepCgroups{kind: cpuCgroup, dirs: dirs}
	}
	return stepCgroups{kind: memoryCgroup, dirs: dirs}
}

// makeCgroups makes or finds the cgroups of a step that begins, and names them in its journal. A step
// whose cgroups cannot be made goes without, and gets a notice that says why.
func makeCgroups(s *Step) (stepCgroups, error) {
	if s.way == wayWatch {
		dirs, err := s.g.host.layout.Watch(s.spec.Watched.Step, s.spec.Watched.Job, s.id)
		if err != nil {
			return stepCgroups{}, err
		}
		logCgroups(s.journal, dirs)
		return newStepCgroups(dirs), nil
	}
	if outer := s.spec.Within; outer != nil {
		if err := outer.life.addInner(s); err != nil {
			return stepCgroups{}, err
		}
	}
	dirs, whyNoMemory := createDirs(s)
	if dirs != nil {
		logCgroups(s.journal, dirs)
	}
	c := newStepCgroups(dirs)
	if c.kind != memoryCgroup {
		c.notices = append(c.notices, "memory is sampled through procfs: "+whyNoMemory)
	}
	if bytes, ok := s.spec.MemLimitBytes.Get(); ok && s.spec.Limit {
		c.limitMemory(bytes)
	}
	return c, nil
}

// createDirs returns the step's new cgroups, or nil, and the reason to give if they cannot measure memory.
func createDirs(s *Step) (dirs *hierarchy.Step, whyNoMemory string) {
	plan := hierarchy.Plan{
		Key: s.spec.StepKey, Store: s.g.host.storeID, StoreName: s.g.host.storeName, RecordID: s.id,
		BeforeMkdir: s.journal.LogMkdir,
	}
	var err error
	if outer := s.spec.Within; outer != nil {
		whyNoMemory = "the step that holds it has no cgroup"
		if outer.cgroups.kind != noCgroup {
			dirs, err = outer.cgroups.dirs.Nest(plan)
		}
	} else {
		parent := s.g.host.parentFor(s.spec.Under)
		whyNoMemory = parent.Reason
		if parent.Usable() {
			dirs, err = parent.Create(plan)
		}
	}
	if err != nil {
		return nil, err.Error()
	}
	return dirs, whyNoMemory
}

func logCgroups(j *journal.Journal, dirs *hierarchy.Step) {
	j.Append(journal.Entry{Cgroups: new(dirs.SavedPaths())})
}

func (c *stepCgroups) limitMemory(bytes int64) {
	err := hierarchy.ErrNoMemoryCgroup
	if c.kind != noCgroup {
		err = c.dirs.Limit(bytes)
	}
	if errors.Is(err, hierarchy.ErrSwapUnlimited) {
		c.notices = append(c.notices, "the memory limit does not cover swap: "+err.Error())
	} else if err != nil {
		c.notices = append(c.notices, "the memory limit cannot be enforced: "+err.Error())
	}
}

// limitCheckInterval is how long a task's cgroup may show a limit that has since been changed.
const limitCheckInterval = time.Second

// followLimits keeps up to date the copies that the step's leaves have of the limits above them.
func (c *stepCgroups) followLimits(s *Step) {
	dirs := c.dirs
	if c.kind == noCgroup || !dirs.HasLimits() {
		return
	}
	s.workers.spawn(func() {
		for sleep(s.workers.ctx, limitCheckInterval) == nil {
			dirs.RefreshLimits()
		}
	})
}

// openMeters starts to measure the step and its job as wholes. Prior is what an earlier process
// measured of the step. Several collectors may share a job's cgroup, so none of them may reset its
// marks, and only the tracker can tell its peak.
func (c *stepCgroups) openMeters(s *Step, prior record.Usage) {
	c.followLimits(s)
	if c.kind != memoryCgroup {
		return
	}
	watched := s.way == wayWatch
	var job *sampler.Meter
	if view := c.dirs.JobView(); s.g.tracker.loaded() && view.Memory.Parent != nil {
		job = s.g.sampler.Meter(sampler.Target{Cgroup: view, Group: true, Foreign: true, Late: watched})
		c.jobMeter = newGuardedMeter(job)
	}
	c.taskParent = s.g.sampler.Meter(sampler.Target{
		Cgroup: c.dirs.View(), Group: true, Parent: job, Prior: prior,
		Foreign: watched, Late: watched || s.history != begunHere,
	})
	c.stepMeter = newGuardedMeter(c.taskParent)
}

// canFork reports whether children can be born in their cgroups. Without a memory cgroup they wait at
// a gate instead: their peak then comes from ru_maxrss, where a gated child inherits far less of ours.
func (c *stepCgroups) canFork() bool {
	return c.kind == memoryCgroup && (c.dirs.View().Unified.Parent == nil || launch.CanStartInCgroup())
}

// admits is [hierarchy.Step.Admits] for a step that may have no cgroup.
func (c *stepCgroups) admits(layout hierarchy.Layout, pid int) (leaf string, ok bool) {
	if c.kind == noCgroup {
		return "", false
	}
	return c.dirs.Admits(layout, pid)
}

// finalPoll takes the last reading of the step and of its job, and closes their meters.
func (c *stepCgroups) finalPoll(slots kernelSlots) {
	now := time.Now()
	for _, m := range [...]*guardedMeter{c.stepMeter, c.jobMeter} {
		if m != nil {
			slots.run(func() { m.final(now, sampler.Exit{}) })
		}
	}
}

func (c *stepCgroups) closeMeters() {
	for _, m := range [...]*guardedMeter{c.stepMeter, c.jobMeter} {
		if m != nil {
			m.close()
		}
	}
}

// release removes the cgroups with the given function, and has the sampler forget those that are gone.
func (c *stepCgroups) release(s *Step, remove func(*hierarchy.Step) error) error {
	if c.kind == noCgroup {
		return nil
	}
	defer c.close()
	var err error
	s.g.slots.run(func() { err = remove(c.dirs) })
	if err == nil {
		s.g.sampler.Forget(c.dirs.View())
	}
	// The cgroup of a watched job outlives our interest in it, which ends with its last step.
	if c.dirs.JobGone() || (s.way == wayWatch && !s.g.steps.hasSibling(s)) {
		s.g.sampler.Forget(c.dirs.JobView())
	}
	return err
}

// close closes the descriptors of the cgroups, and removes nothing.
func (c *stepCgroups) close() {
	if c.kind != noCgroup {
		c.dirs.Close()
	}
}

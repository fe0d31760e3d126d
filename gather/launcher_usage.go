package gather

// A task of acctd run can turn out to be a launcher, such as mpirun, whose ranks are adopted as tasks of
// their own. It then has no rank itself, and must not count what they use.

import (
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/internal/base/procfile"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

const (
	// maxGenerations bounds the search for a launcher among a rank's ancestors.
	maxGenerations = 32
	// disownWait is how long a rank's start waits for a poll of its launcher, which would count the rank.
	disownWait = 500 * time.Millisecond
)

// launcherLink names the task from which a task descends. The zero value is no launcher.
type launcherLink struct {
	id   string
	task *Task // nil after a takeover, where only the id is known
}

// linkToLauncher finds the launcher of a task that is being adopted. CurrentLeaf is the cgroup of the
// step that holds the task's process now, if one does.
//
// A task that started the process is a launcher and loses its rank. There are two signs of that: the
// process descends from the task's main process, or it is in the task's cgroup.
func linkToLauncher(t *Task, currentLeaf string) launcherLink {
	ancestor := findAncestorTask(t)
	for _, launcher := range [...]*Task{ancestor, findTaskIn(t.step, currentLeaf)} {
		if launcher != nil && launcher.state.clearRank() {
			launcher.save()
		}
	}
	if ancestor == nil {
		return launcherLink{}
	}
	if !ancestor.hasCgroup() { // it is measured by following its descendants
		ancestor.meter.enqueue(disownWait, func(m meter) { m.Disown(t.main.PID) })
	}
	return launcherLink{id: ancestor.id, task: ancestor}
}

// findAncestorTask returns the task whose main process is the nearest ancestor of t's, or nil.
func findAncestorTask(t *Task) *Task {
	s := t.step
	if s.spec.Within != nil {
		s = s.spec.Within
	}
	// Only a launched step has launchers among its tasks. A task that the step's owner reports is one
	// of its own children.
	owner := s.spec.Owner.PID
	if s.way != wayLaunch || t.reporter.PID == 0 || t.reporter.PID == owner {
		return nil
	}
	pid := t.main.PID
	for range maxGenerations {
		if pid <= 1 || pid == owner {
			break
		}
		pid = parentOf(pid)
		if task := s.tasks.findPolled(func(other *Task) bool { return pid > 0 && other.main.PID == pid }); task != nil {
			return task
		}
	}
	return nil
}

// parentOf returns 0 if the process cannot be read.
func parentOf(pid int) int {
	status, _ := procfile.Read(strconv.Itoa(pid) + "/status")
	parent, _ := strconv.Atoi(procfile.Value(status, "PPid"))
	return parent
}

// findTaskIn returns the task whose cgroup has the given directory, or nil.
func findTaskIn(s *Step, leaf string) *Task {
	if leaf == "" {
		return nil
	}
	return s.tasks.findPolled(func(t *Task) bool { return len(t.address) > 0 && t.address[0].Path == leaf })
}

// chargeRank takes what a rank of step s has used out of the figures of its launcher, if it has one.
// The rank's exit is reported before the launcher can have reaped the rank's parent, or soon after.
func (l launcherLink) chargeRank(s *Step, used sampler.Exit) {
	launcher := l.task
	if launcher == nil && l.id != "" {
		launcher = s.tasks.find(l.id)
	}
	if launcher == nil {
		return
	}
	launcher.meter.updateChildUsage(func(sum *journal.ChildUsage) {
		sum.Ranks++
		for _, counter := range inheritedCounters() {
			// A launcher with a cgroup has the figures of wait4 from there, and the rank was never in it.
			if !counter.fromWait4 || !launcher.hasCgroup() {
				sum.Add(counter.Key, counter.in(&used).Or(0))
			}
		}
	})
	launcher.save()
}

// subtractChildUsage removes the ranks' part from a launcher's figures.
func subtractChildUsage(children *journal.ChildUsage, sample *record.Sample, usage *record.Usage) {
	if children.Ranks == 0 {
		return
	}
	for _, counter := range inheritedCounters() {
		for _, figure := range [...]*record.Int{counter.InSample(sample), counter.InUsage(usage)} {
			if figure != nil && figure.Known() {
				*figure = record.Known(max(figure.Or(0)-children.Of(counter.Key), 0))
			}
		}
	}
}

// inheritedCounter is a counter that the kernel adds to that of the parent which reaps a process,
// whatever their cgroups. That holds for what wait4 reports, and for the bytes in /proc/PID/io.
type inheritedCounter struct {
	record.Figure
	fromWait4 bool
	field     int // its index in a [sampler.Exit]
}

func (c *inheritedCounter) in(exit *sampler.Exit) record.Int {
	return *reflect.ValueOf(exit).Elem().Field(c.field).Addr().Interface().(*record.Int)
}

// inheritedCounters finds each counter's field in a [sampler.Exit] by its key, which is the field's JSON name.
var inheritedCounters = sync.OnceValue(func() (counters []inheritedCounter) {
	fields := slices.Collect(reflect.TypeFor[sampler.Exit]().Fields())
	ofWait4 := sampler.ExitOf(&syscall.Rusage{})
	for _, figure := range record.Figures() {
		at := slices.IndexFunc(fields, func(field reflect.StructField) bool {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			return name == figure.Key && field.Type == reflect.TypeFor[record.Int]()
		})
		if at < 0 || figure.Kind != record.KindCounter {
			continue
		}
		counter := inheritedCounter{Figure: figure, field: at}
		counter.fromWait4 = counter.in(&ofWait4).Known()
		if counter.fromWait4 || figure.Unit == record.UnitBytes {
			counters = append(counters, counter)
		}
	}
	return counters
})

package gather

import (
	"slices"
	"strconv"
	"time"

	"github.com/acctd/acctd/internal/base/procfile"
	"github.com/acctd/acctd/record"
)

// maxGenerations bounds the search for a launcher among a rank's ancestors.
const maxGenerations = 32

// disownWait is how long a rank's start waits for a poll of its launcher, which would count it.
const disownWait = 500 * time.Millisecond

// absorbed is what a launcher's counters owe to ranks that are tasks of their own. The kernel adds a
// child's counters to those of the parent that reaps it, whatever their cgroups.
type absorbed struct {
	Ranks       int64 `json:"ranks"`
	CPUUserUS   int64 `json:"cpu_user_us"`
	CPUSystemUS int64 `json:"cpu_system_us"`
	MajorFaults int64 `json:"major_faults"`
	ReadBytes   int64 `json:"read_bytes"`
	WriteBytes  int64 `json:"write_bytes"`
}

// findLauncher notes the task from which this one descends, if any. That one loses its rank, and
// stops following this one's processes.
func (t *Task) findLauncher() {
	s := t.step
	if s.spec.Within != nil {
		s = s.spec.Within
	}
	if reporter := t.entry.Reporter.PID; !s.spec.KillLeftovers || reporter == 0 || reporter == s.spec.Owner.PID {
		return // only a step of Run has launchers among its tasks, and starts those itself
	}
	var ancestors []int
	for pid := t.entry.Process.PID; pid > 1 && pid != s.spec.Owner.PID && len(ancestors) < maxGenerations; {
		status, _ := procfile.Read(strconv.Itoa(pid) + "/status")
		pid, _ = strconv.Atoi(procfile.Value(status, "PPid"))
		ancestors = append(ancestors, pid)
	}
	s.mu.Lock()
	for _, pid := range ancestors {
		if at := slices.IndexFunc(s.tasks, func(other *Task) bool { return other.entry.Process.PID == pid }); at >= 0 && pid > 0 {
			t.launcher, t.entry.Launcher = s.tasks[at], s.tasks[at].id
			break
		}
	}
	if t.launcher != nil && t.launcher.entry.Rank.Known() {
		t.launcher.entry.Rank = record.Int{}
		s.journal.note(entry{Task: &t.launcher.entry})
	}
	s.mu.Unlock()
	if t.launcher != nil && t.launcher.cgroup == nil {
		t.launcher.gauge.tell(disownWait, func(m meter) { m.Disown(t.entry.Process.PID) })
	}
}

// tellLauncher is called before the launcher can have reaped the task's parent, or soon after.
func (t *Task) tellLauncher(exit Exit) {
	launcher := t.launcher
	if launcher == nil && t.entry.Launcher != "" { // it was taken over
		launcher = t.step.Task(t.entry.Launcher)
	}
	if launcher == nil {
		return
	}
	s := launcher.step
	s.mu.Lock()
	defer s.mu.Unlock()
	sum := &launcher.entry.Absorbed
	sum.Ranks++
	sum.ReadBytes, sum.WriteBytes = sum.ReadBytes+exit.Used.ReadBytes.Or(0), sum.WriteBytes+exit.Used.WriteBytes.Or(0)
	if launcher.cgroup == nil { // else these come from its cgroup, which never held the rank
		sum.CPUUserUS, sum.CPUSystemUS = sum.CPUUserUS+exit.Used.CPUUserUS.Or(0), sum.CPUSystemUS+exit.Used.CPUSystemUS.Or(0)
		sum.MajorFaults += exit.Used.MajorFaults.Or(0)
	}
	launcher.gauge.discount(*sum)
	if !s.stopped {
		s.journal.note(entry{Task: &launcher.entry})
	}
}

// takeFrom removes the ranks' part from a launcher's figures.
func (a absorbed) takeFrom(sample *record.Sample, usage *record.Usage) {
	if a.Ranks == 0 {
		return
	}
	take := func(part int64, figures ...*record.Int) {
		for _, figure := range figures {
			if whole, known := figure.Get(); known {
				*figure = record.Known(max(whole-part, 0))
			}
		}
	}
	take(a.CPUUserUS, &sample.CPUUserUS, &usage.CPUUserUS)
	take(a.CPUSystemUS, &sample.CPUSystemUS, &usage.CPUSystemUS)
	take(a.MajorFaults, &sample.MajorFaults, &usage.MajorFaults)
	take(a.ReadBytes, &sample.ReadBytes, &usage.ReadBytes)
	take(a.WriteBytes, &sample.WriteBytes, &usage.WriteBytes)
}

// discount applies from the next reading on.
func (g *gauge) discount(ranks absorbed) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.absorbed = ranks
}

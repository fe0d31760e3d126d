package gather

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// stored is what the store has of a step.
type stored struct {
	step  *record.Step
	tasks map[string]record.Task
	last  map[string]record.Sample // of the tasks that are RUNNING
}

func (g *Gatherer) readStored(ctx context.Context, key record.StepKey, id string, p *past) (stored, error) {
	found := stored{tasks: map[string]record.Task{}, last: map[string]record.Sample{}}
	query := record.Query{Jobs: []record.Selector{record.Selector(key.Job)}, Duplicates: true, UIDs: []uint32{key.UID}, Since: p.begin.Spec.Start}
	for step, err := range g.options.Store.Steps(ctx, query) {
		if err != nil {
			return found, err
		} else if step.ID == id {
			found.step = &step
		}
	}
	for task, err := range g.options.Store.Tasks(ctx, query) {
		if err != nil {
			return found, err
		} else if _, ours := p.tasks[task.ID]; ours {
			found.tasks[task.ID] = task
		} else if task.StepKey == key && !task.State.Final() && p.begin.Boot != g.host.boot { // its line fell to a power cut
			p.apply(entry{Task: &taskEntry{ID: task.ID, Rank: task.Rank, Start: task.Start, Placed: true}})
			found.tasks[task.ID] = task
		}
	}
	query.Running = true
	for history, err := range g.options.Store.History(ctx, query) {
		if err != nil {
			return found, err
		} else if n := len(history.Samples); n > 0 {
			found.last[history.ID] = history.Samples[n-1]
		}
	}
	return found, nil
}

// rebuild puts a step together again from its journal, the store and whatever cgroups remain.
func (g *Gatherer) rebuild(ctx context.Context, j *journal, p *past) (*Step, error) {
	spec := p.begin.Spec
	rebooted := p.begin.Boot != g.host.boot
	pidsHold := !rebooted && p.begin.PIDSpace == g.host.pidSpace
	endDiedWithIt := spec.Owner.PID == 0 && !p.begin.Resident // only the dead process would have called End
	if !pidsHold || endDiedWithIt {
		spec.Owner = gonePID
	}
	found, err := g.readStored(ctx, spec.StepKey, spec.StepID(spec.Start), p)
	if err != nil {
		return nil, err
	}
	s := g.newStep(spec, j)
	s.flags, s.imposed = s.flags.With(record.Recovered), p.state
	var prior record.Usage
	if found.step != nil && found.step.State.Final() {
		s.previous = found.step
	} else if found.step != nil {
		prior = found.step.Usage
		s.imposed = s.imposed.Over(record.Completed) // its RUNNING row needs an end, come what may
	}
	if p.ending || s.previous != nil {
		nudge(s.endCalled)
	}
	prior = p.prior(s.id, prior, record.Sample{})
	s.tally.sampled = prior.MaxRSSBytes
	if p.cgroups != nil && !rebooted {
		s.cgroup = hierarchy.Reopen(*p.cgroups, s.id)
		s.openMeters(true, prior)
	}
	for _, id := range p.order {
		t := &Task{step: s, id: id, entry: p.tasks[id], done: make(chan struct{})}
		if !pidsHold {
			t.entry.Process, t.entry.Reporter = Process{}, Process{}
		}
		t.rebuild(p, found, rebooted)
	}
	return s, nil
}

// gonePID stands for an owner that can no longer be looked up.
var gonePID = Process{PID: -1}

func (t *Task) rebuild(p *past, found stored, rebooted bool) {
	s := t.step
	if s.cgroup != nil && len(t.entry.Cgroup) > 0 {
		if t.cgroup = s.cgroup.ReopenTask(t.entry.Cgroup, t.id); !t.cgroup.Exists() {
			t.cgroup = nil
		}
	}
	row, inStore := found.tasks[t.id]
	if inStore && row.State.Final() {
		s.tally.add(row, false)
		if t.cgroup != nil {
			s.releases = append(s.releases, committed{t, row})
		}
		return
	}
	prior := p.prior(t.id, row.Usage, found.last[t.id])
	t.gauge = t.reopenGauge(prior)
	if !t.entry.Placed && !inStore && !t.mayHaveRun() {
		t.withdraw()
		return
	}
	t.entry.Flags = t.entry.Flags.With(record.Recovered).With(row.Flags...)
	if t.cgroup == nil && len(t.entry.Cgroup) > 0 && !rebooted {
		t.entry.Flags = t.entry.Flags.With(record.CgroupLost)
	}
	if exit, seen := p.exits[t.id]; seen {
		t.past = &exit
	} else if rebooted {
		t.past = &Exit{State: record.NodeFail, At: cmp.Or(found.last[t.id].At, t.entry.Start)}
	}
	t.polling.announced = inStore
	t.expectAgain()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list(t)
}

func (t *Task) reopenGauge(prior record.Usage) *gauge {
	target := sampler.Target{Parent: t.step.meter, Late: true, Foreign: t.step.spec.Watched != nil, Prior: prior}
	if t.cgroup != nil {
		target.Cgroup = t.cgroup.View()
	}
	g := newGauge(t.step.g.sampler.Meter(target))
	if t.entry.Process.Alive() {
		g.meter.Follow(t.entry.Process.PID)
	} else if t.cgroup == nil && len(t.entry.Cgroup) > 0 { // nothing is left to read
		g.close()
	}
	g.latest.usage = prior
	return g
}

// mayHaveRun tells whether a process was born in a cgroup whose maker died before it could say.
// An adopted process never runs without the word that would have followed.
func (t *Task) mayHaveRun() bool {
	if t.cgroup == nil || t.entry.Reporter.PID != 0 {
		return false
	}
	return t.cgroup.Occupied() || t.Poll(readTimeout).Task.CPUUS().Or(0) > 0
}

// prior returns the most that was known of a task or step: from its RUNNING row, the journal and its last sample.
func (p *past) prior(id string, usage record.Usage, last record.Sample) record.Usage {
	if noted, ok := p.peaks[id]; ok && (!usage.MaxRSSBytes.Known() || noted.MaxRSSBytes.Or(0) > usage.MaxRSSBytes.Or(0)) {
		row := usage
		usage = noted
		last = latest(last, row)
	}
	last = latest(last, usage)
	usage.CPUUserUS, usage.CPUSystemUS, usage.MajorFaults = last.CPUUserUS, last.CPUSystemUS, last.MajorFaults
	usage.ReadBytes, usage.WriteBytes, usage.MaxRSSBytes = last.ReadBytes, last.WriteBytes, last.MaxRSSBytes
	// What came after those figures is not in them, so they have no upper bound and are not exact.
	usage.MaxRSSHighBytes = record.Int{}
	if usage.MaxRSSSource != record.Procfs && usage.MaxRSSBytes.Known() {
		usage.MaxRSSSource = record.Estimate
	}
	return usage
}

// latest raises the rising figures of a sample to those of usage.
func latest(s record.Sample, u record.Usage) record.Sample {
	s.CPUUserUS, s.CPUSystemUS = s.CPUUserUS.Max(u.CPUUserUS), s.CPUSystemUS.Max(u.CPUSystemUS)
	s.ReadBytes, s.WriteBytes = s.ReadBytes.Max(u.ReadBytes), s.WriteBytes.Max(u.WriteBytes)
	s.MajorFaults, s.MaxRSSBytes = s.MajorFaults.Max(u.MajorFaults), s.MaxRSSBytes.Max(u.MaxRSSBytes)
	return s
}

// committed is a task whose final record is in the store, and whose cgroup is still there.
type committed struct {
	task *Task
	row  record.Task
}

// resume sets the given tasks of a rebuilt step going again, and releases those that were committed.
func (s *Step) resume(tasks []*Task) {
	for _, t := range tasks {
		if t.past != nil {
			t.Exited(*t.past)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range tasks {
		if t.exit == nil && s.spec.Watched == nil { // a watched task's exit is told when its step ends
			t.watchReporter()
		}
	}
	for _, c := range slices.Clone(s.releases) {
		s.held++
		again := s.g.commits.addTask(c.row) // changes nothing, and yields the receipt
		s.spawn(func() {
			if proof, err := again.await(s.ctx); err == nil {
				within(s.ctx, 200*time.Millisecond, c.task.cgroup.Empty)
				c.task.release(func() error { return c.task.cgroup.Release(proof) })
			}
		})
	}
	s.releases = nil
}

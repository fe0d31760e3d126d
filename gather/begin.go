package gather

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// StepSpec describes a step that is about to start.
type StepSpec struct {
	// Cluster and Node default to the gatherer's, Attempt to 1 and Step to "0". An empty Run joins
	// the job's newest run on this node, or starts another if that has these ranks already.
	record.StepKey
	record.Request
	Start record.Time `json:"start"` // now by default
	// FirstRank and Tasks are the ranks that the step will have on this node, if they are known.
	FirstRank int `json:"first_rank,omitempty"`
	Tasks     int `json:"tasks,omitempty"`
	// Interval replaces the gatherer's time between polls.
	Interval time.Duration `json:"interval_ns,omitempty"`
	// Label is the caller's own text. It outlives a restart; see [Step.Spec].
	Label string `json:"label,omitempty"`

	// Owner is the launcher. Once it has exited, the step ends with its last task. Without an
	// owner only [Step.End] ends it, or the recovery after a gatherer that was not resident.
	Owner Process `json:"owner,omitzero"`
	// KillLeftovers has all processes killed when the step ends. Otherwise they are flagged and left alone.
	KillLeftovers bool `json:"kill_leftovers,omitempty"`
	// Limit enforces MemLimitBytes. Otherwise that is only recorded.
	Limit bool `json:"limit,omitempty"`

	// Under is the pid below whose cgroups the step's are made; this process by default.
	Under int `json:"-"`
	// Within is a step inside whose cgroups they are made instead.
	Within *Step `json:"-"`
	// Watched is set for a step whose cgroups belong to another program; see [Step.Watch].
	Watched *Watched `json:"watched,omitempty"`
}

// Watched names the directories of a step and of its job, one for each hierarchy in which they have
// one. Either list may be empty.
type Watched struct {
	Step []string `json:"step"`
	Job  []string `json:"job"`
}

// StepInfo is what a gatherer made of a [StepSpec].
type StepInfo struct {
	ID string `json:"id"` // of the step's record
	record.StepKey
	// Source is the best that its tasks' peaks can be.
	Source record.Source `json:"source"`
	// Notices tell the user, one line each, what cannot be measured or enforced here.
	Notices []string `json:"notices,omitempty"`
}

func (g *Gatherer) complete(spec *StepSpec) error {
	spec.Cluster, spec.Node = cmp.Or(spec.Cluster, g.options.Cluster), cmp.Or(spec.Node, g.options.Node)
	spec.Attempt, spec.Step = cmp.Or(spec.Attempt, 1), cmp.Or(spec.Step, "0")
	spec.Start = cmp.Or(spec.Start, record.At(time.Now()))
	if !spec.Origin.Valid() {
		return fmt.Errorf("%.40q is not an origin", spec.Origin)
	}
	return cmp.Or(
		record.CheckID("job id", spec.Job), record.CheckID("step id", spec.Step), record.CheckID("run id", cmp.Or(spec.Run, "1")),
		record.CheckID("cluster", spec.Cluster), record.CheckID("node", spec.Node),
		checkInterval(cmp.Or(spec.Interval, MinInterval)),
	)
}

// Begin registers a step and makes its cgroups. Where none can be made, its tasks are measured
// through /proc, and [Step.Info] says why.
func (g *Gatherer) Begin(ctx context.Context, spec StepSpec) (*Step, error) {
	if err := g.complete(&spec); err != nil {
		return nil, err
	}
	j, err := g.claim(ctx, &spec)
	if err != nil && !g.options.Resident {
		return nil, fmt.Errorf("the state directory cannot be written: %w", err)
	} else if err != nil {
		g.log.Warn("a step has no journal, and would not outlive a restart", "job", spec.Job, "error", err)
	}
	s := g.newStep(spec, j)
	if err := s.makeCgroups(); err != nil {
		j.remove()
		return nil, err
	}
	s.openMeters(false, record.Usage{})
	if err := g.admit(s); err != nil {
		s.release(s.discardCgroups)
		return nil, err
	}
	s.start()
	return s, nil
}

// admit lists a step, which is polled from then on.
func (g *Gatherer) admit(s *Step) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return ErrClosed
	}
	if g.steps[s.id] != nil {
		return fmt.Errorf("step %s.%s has begun already", s.spec.Job, s.spec.Step)
	}
	g.steps[s.id] = s
	return nil
}

func (s *Step) makeCgroups() (err error) {
	plan := hierarchy.Plan{Key: s.spec.StepKey, Store: s.g.host.store, RecordID: s.id, Intend: s.journal.intend}
	lack := "the step that holds it has no cgroup"
	switch outer := s.spec.Within; {
	case s.spec.Watched != nil:
		if s.cgroup, err = s.g.host.layout.Observe(s.spec.Watched.Step, s.spec.Watched.Job, s.id); err == nil {
			s.journal.cgroups(s.cgroup)
		}
		return err
	case outer != nil:
		if err := outer.nest(s); err != nil {
			return err
		}
		if outer.cgroup != nil {
			s.cgroup, err = outer.cgroup.Nest(plan)
		}
	default:
		site := s.g.siteOf(s.spec.Under)
		if lack = site.Lack; site.Usable() {
			s.cgroup, err = site.Create(plan)
		}
	}
	if err != nil {
		lack = err.Error()
	}
	if s.cgroup != nil {
		s.journal.cgroups(s.cgroup)
	}
	if !s.hasMemoryCgroup() {
		s.notices = append(s.notices, "memory is sampled through procfs: "+lack)
	}
	s.limit()
	return nil
}

func (s *Step) hasMemoryCgroup() bool { return s.cgroup != nil && s.cgroup.View().Memory.Parent != nil }

func (s *Step) limit() {
	bytes, limited := s.spec.MemLimitBytes.Get()
	if !limited || !s.spec.Limit {
		return
	}
	err := hierarchy.ErrNoMemoryCgroup
	if s.cgroup != nil {
		err = s.cgroup.Limit(bytes)
	}
	if errors.Is(err, hierarchy.ErrSwapUnlimited) {
		s.notices = append(s.notices, "the memory limit does not cover swap: "+err.Error())
	} else if err != nil {
		s.notices = append(s.notices, "the memory limit cannot be enforced: "+err.Error())
	}
}

// openMeters starts to measure the job and the step as wholes. Several collectors may share a job's
// cgroup, so only the tracker has anything to say about it.
func (s *Step) openMeters(late bool, prior record.Usage) {
	if !s.hasMemoryCgroup() {
		return
	}
	var jobMeter *sampler.Meter
	if job := s.cgroup.JobView(); s.g.tracker != nil && job.Memory.Parent != nil {
		jobMeter = s.g.sampler.Meter(sampler.Target{Cgroup: job, Group: true, Foreign: true, Late: s.spec.Watched != nil})
		s.jobGauge = newGauge(jobMeter)
	}
	foreign := s.spec.Watched != nil
	s.meter = s.g.sampler.Meter(sampler.Target{Cgroup: s.cgroup.View(), Group: true, Parent: jobMeter, Foreign: foreign, Late: late || foreign, Prior: prior})
	s.gauge = newGauge(s.meter)
}

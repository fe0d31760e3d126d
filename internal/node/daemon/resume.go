package daemon

import (
	"context"
	"encoding/json"
	"math"
	"slices"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/record"
)

// resumeLimit bounds the wait for the store, since ranks may be waiting for the daemon.
const resumeLimit = 500 * time.Millisecond

// resume knows again the clients' steps that the gatherer took over from an earlier daemon.
func (s *Server) resume(ctx context.Context) {
	steps := slices.DeleteFunc(s.gatherer.Steps(), func(step *gather.Step) bool { return step.Spec().Origin == record.OriginSlurm })
	slices.SortFunc(steps, func(a, b *gather.Step) int { return a.Spec().Start.Time().Compare(b.Spec().Start.Time()) })
	running := map[record.StepKey][]record.Int{}
	for _, live := range s.gatherer.Live() {
		for _, task := range live.Tasks {
			running[live.Step.StepKey] = append(running[live.Step.StepKey], task.Task.Rank)
		}
	}
	s.settle(ctx, resumeLimit) // a task that has just had its final poll is neither running nor stored
	for _, step := range steps {
		spec := step.Spec()
		ranks := func() map[record.Int]bool { return s.pastRanks(ctx, spec, running[spec.StepKey]) }
		s.guests.resume(step, ranks, s.notes)
		s.stepCount.take(spec.UID, math.MaxInt)
		s.followStep(step)
		for _, task := range step.Tasks() {
			s.taskCount.take(spec.UID, math.MaxInt)
			s.follow(step, task)
		}
		var label launchLabel
		if json.Unmarshal([]byte(spec.Label), &label) != nil {
			continue
		}
		l := s.lockLaunch(label.Key)
		s.setStep(l, step, label)
		if label.Repeat != "" {
			l.ranks = ranks()
		}
		l.mu.Unlock()
	}
	s.notes.sweep(func(id string) bool {
		_, open := s.task(id)
		return open || s.gatherer.Step(id) != nil
	})
}

// pastRanks returns the ranks that a step has had.
func (s *Server) pastRanks(ctx context.Context, spec gather.StepSpec, running []record.Int) map[record.Int]bool {
	ranks := map[record.Int]bool{}
	for _, rank := range running {
		ranks[rank] = true
	}
	query := record.Query{Jobs: []record.Selector{record.Selector(spec.Job)}, Duplicates: true, UIDs: []uint32{spec.UID}, Since: spec.Start}
	for task, err := range s.store.Tasks(ctx, query) {
		if err == nil && task.StepKey == spec.StepKey {
			ranks[task.Rank] = true
		}
	}
	return ranks
}

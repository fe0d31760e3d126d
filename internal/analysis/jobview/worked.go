package jobview

// A task's record ends when its main process does, but its figures go on for as long as other processes
// of it run. A rate or a share must divide them by that longer time.

import (
	"context"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/record"
)

// WorkedMS returns the time that a rank's figures cover. That is its elapsed time, or longer if some of its
// processes are known to have worked on after the main one. Time spent suspended is left out.
func (j *Job) WorkedMS(rank Rank) record.Int {
	return j.lessSuspensions(rank.Start, j.spanMS(rank))
}

func (j *Job) spanMS(rank Rank) record.Int {
	elapsed := j.ElapsedMS(rank.Outcome)
	if !elapsed.Known() {
		return elapsed
	}
	untilLastWork := record.Outcome{Start: rank.Start, End: rank.Step.workedUntil[rank.Rank]}.ElapsedMS()
	// Waits that overlap count only once in the stall time, so a rank lasted at least as long as that.
	stalledMS := (rank.CPUStallUS.Or(0) + 999) / 1000
	return elapsed.Max(untilLastWork).Max(record.Known(stalledMS))
}

// LastWorkedMS returns the time that the figures of the job's last attempt cover.
func (j *Job) LastWorkedMS() record.Int {
	worked := j.ElapsedMS(j.Last.Outcome)
	for _, step := range j.Last.Steps {
		for _, rank := range step.Tasks.Ranks {
			untilStart := record.Outcome{Start: j.Last.Start, End: rank.Start}.ElapsedMS()
			worked = worked.Max(untilStart.Add(j.spanMS(Rank{Rank: rank, Step: step})))
		}
	}
	return j.lessSuspensions(j.Last.Start, worked)
}

// suspension is the time for which a step was suspended. Its record does not say when in its span that was.
type suspension struct {
	startMS, endMS, lengthMS int64
}

func (j *Job) findSuspensions() {
	for _, step := range j.Last.Steps {
		var longest int64
		for i := range step.Rows {
			longest = max(longest, step.Rows[i].SuspendedUntil(step.Rows[i].End.Min(j.Now)))
		}
		if longest > 0 {
			start := step.Outcome.Start.UnixMilli().Or(0)
			j.suspensions = append(j.suspensions, suspension{start, start + j.ElapsedMS(step.Outcome).Or(0), longest})
		}
	}
}

// lessSuspensions shortens a span by as much of the suspensions as is sure to lie inside it.
func (j *Job) lessSuspensions(start record.Time, spanMS record.Int) record.Int {
	from := start.UnixMilli().Or(0)
	var inside int64
	for _, s := range j.suspensions {
		outside := max(from-s.startMS, 0) + max(s.endMS-from-spanMS.Or(0), 0)
		inside = max(inside, s.lengthMS-outside)
	}
	return spanMS.Add(record.Known(-min(inside, spanMS.Or(0))))
}

// findLateWork reads the histories of the ranks that may have worked on for long after their end.
func (s *Step) findLateWork(ctx context.Context, histories outlier.Histories) error {
	s.workedUntil = map[*outlier.Rank]record.Time{}
	return s.Tasks.SomeHistories(ctx, histories, s.mayHaveWorkedOn, func(i int, samples []record.Sample) {
		task := s.Tasks.Ranks[i]
		s.workedUntil[task] = lastWorkAfter(task.End, samples)
	})
}

// mayHaveWorkedOn picks the ranks whose processes were still there at the end of the step, and those that
// seem to have used several CPUs and ended well before it.
func (s *Step) mayHaveWorkedOn(rank *outlier.Rank) bool {
	elapsedMS, ended := rank.ElapsedMS().Get()
	if !ended {
		return false
	}
	restMS, stepEnded := record.Outcome{Start: rank.End, End: s.Outcome.End}.ElapsedMS().Get()
	endedEarly := !stepEnded || 10*restMS > elapsedMS
	return rank.Flags.Has(record.Leftovers) || endedEarly && rank.CPUUS().Or(0)/1000 > elapsedMS
}

// lastWorkAfter returns the last sample that shows work after the end, if one does. Less than a tenth of a
// CPU is no work, since a sleeping helper or an epilog uses a little too.
func lastWorkAfter(end record.Time, samples []record.Sample) record.Time {
	usedUS := func(s *record.Sample) int64 { return s.CPUUserUS.Add(s.CPUSystemUS).Or(0) }
	for i := len(samples) - 1; i > 0 && !samples[i-1].At.Time().Before(end.Time()); i-- {
		earlier, later := &samples[i-1], &samples[i]
		spanUS := later.At.Time().Sub(earlier.At.Time()).Microseconds()
		if usedUS(later)-usedUS(earlier) > spanUS/10 {
			return later.At
		}
	}
	return record.Time{}
}

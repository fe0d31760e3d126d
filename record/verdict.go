package record

import "cmp"

// Verdict works out how a job ended by Slurm's rules, from its steps on some or all of its nodes. The
// zero value has no steps.
type Verdict struct {
	// Allocation is what the steps say together.
	Allocation
	script, launched Outcome
	latest           Time // the last end of a step that knew the job's allocation
}

// Add counts a step, or one node's part of it.
func (v *Verdict) Add(step string, outcome Outcome, allocation Allocation) {
	// The allocation can change, as when a job gives up nodes, and a step keeps the one that it last heard of.
	if !outcome.End.Known() || outcome.End.Max(v.latest) == outcome.End {
		v.Allocation = v.With(allocation)
		if allocation.JobNodes.Known() {
			v.latest = v.latest.Max(outcome.End)
		}
	} else {
		v.Allocation = allocation.With(v.Allocation)
	}
	switch step {
	case ExternStep:
	case BatchStep, InteractiveStep:
		v.script = outcome
	default:
		v.launched = v.launched.merge(outcome)
	}
}

// Launched returns the outcome of the worst step besides Slurm's own. It has no state if there is none.
func (v *Verdict) Launched() Outcome { return v.launched }

// End returns when the job ended for Slurm, which does not wait for the other steps. It is unknown for a job
// without a script, unless Slurm has told it.
func (v *Verdict) End() Time { return cmp.Or(v.JobEnd, v.script.End) }

// Decide returns the job's outcome, given the one that covers all its steps. It is Slurm's where that is
// known. Otherwise a job with a script ends as the script did, whatever became of its other steps.
func (v *Verdict) Decide(all Outcome) Outcome {
	if !all.State.Final() {
		return all
	}
	for _, deciding := range []Outcome{v.launched, v.script} {
		if deciding.State != "" {
			all.State, all.ExitCode, all.Signal = deciding.State, deciding.ExitCode, deciding.Signal
		}
	}
	all.State = cmp.Or(v.state(), all.State)
	if v.JobExitCode.Known() || v.JobSignal.Known() {
		all.ExitCode, all.Signal = v.JobExitCode, v.JobSignal
	}
	return all
}

// OfStep returns the state of one of the job's steps. Only the job's first node hears why Slurm kills a
// step, and its other nodes take that for a cancellation.
func (v *Verdict) OfStep(step Outcome) State {
	const lateMS = 2000 // Slurm's times are whole seconds
	job := cmp.Or(v.state(), v.script.State)
	end := cmp.Or(v.End(), step.End)
	withTheJob := Outcome{Start: step.End, End: end}.ElapsedMS().Or(0) <= lateMS
	if step.State == Cancelled && withTheJob && (job == Timeout || job == Requeued || job == NodeFail) {
		return job
	}
	return step.State
}

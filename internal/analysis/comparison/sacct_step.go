package comparison

import (
	"strings"
	"time"

	"github.com/acctd/acctd/record"
)

// SacctStep is what sacct says of one attempt of a step.
type SacctStep struct {
	Cluster, Job, Step string
	Start, End         record.Time // the end is unknown until Slurm has stored the step's figures
	Nodes, Tasks       record.Int

	MaxRSSBytes record.Int
	MaxRSSNode  string
	// These are sums over the tasks.
	CPUUS, ReadBytes, WriteBytes record.Int
}

// stepName is what both sides call a step. Slurm's database keeps a cluster's name in lower case.
type stepName struct{ cluster, job, step string }

// sacctSteps holds the attempts of each step, and the steps of other jobs that had the same id.
type sacctSteps map[stepName][]SacctStep

func indexSacctSteps(steps []SacctStep) sacctSteps {
	index := sacctSteps{}
	for _, step := range steps {
		name := stepName{strings.ToLower(step.Cluster), step.Job, step.Step}
		index[name] = append(index[name], step)
	}
	return index
}

// clockSlack allows for the difference between the clocks of the nodes and of Slurm's controller.
const clockSlack = time.Minute

// find returns the step that ran at the same time as acctd's, or else one of which nothing is known.
// It goes by time because older releases of sacct do not number the attempts.
func (s sacctSteps) find(part record.Part, ours record.Outcome) SacctStep {
	distance := func(step SacctStep) time.Duration { return step.Start.Time().Sub(ours.Start.Time()).Abs() }
	var nearest SacctStep
	for _, step := range s[stepName{strings.ToLower(part.Cluster), part.Job, part.Name}] {
		if endedBefore(step.End, ours.Start) || endedBefore(ours.End, step.Start) {
			continue
		}
		if !nearest.Start.Known() || distance(step) < distance(nearest) {
			nearest = step
		}
	}
	return nearest
}

func endedBefore(end, start record.Time) bool {
	return end.Known() && end.Time().Add(clockSlack).Before(start.Time())
}

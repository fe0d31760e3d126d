package advice

import (
	"math"

	"github.com/acctd/acctd/internal/analysis/diagnosis"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/record"
)

// CPUs is the number of CPUs per task that covers the busiest task.
type CPUs struct {
	PerTask int64
	Busiest jobview.Rank
	Busy    float64 // how many CPUs that rank kept busy on average
	// WaitedPercent is the share of its time in which that rank waited for a CPU. It is known only
	// if it is so large that the rank could have used more CPUs than it got.
	WaitedPercent record.Int
	Minimum       bool // some CPU time may be missing, so a rank may have been busier
	// PerRank covers the busiest rank inside that task's step, for a job that requests a task for each rank.
	// It is 0 if no ranks were found there.
	PerRank int64
}

const (
	// spareCPU is the use beyond whole CPUs that is not worth another one, such as that of a helper thread.
	spareCPU = 0.15
	// leastElapsedMS is the shortest life that a rank is taken to have. The times of start and end are
	// too coarse to divide by a shorter one.
	leastElapsedMS = 100
	// Waiting for a CPU is worth a mention from this share of the time, in a rank that lasted this long.
	longWaitPercent   = 25
	longWaitElapsedMS = 1000
)

func cpusFor(job *jobview.Job) *CPUs {
	var advice *CPUs
	for _, step := range longSteps(job) {
		for _, rank := range step.Tasks.Ranks {
			task := jobview.Rank{Rank: rank, Step: step}
			if busy, known := busyCPUs(job, task); known && (advice == nil || busy > advice.Busy) {
				advice = &CPUs{Busiest: task, Busy: busy}
			}
		}
	}
	if advice == nil {
		return nil
	}
	advice.Minimum = job.Last.MayLackCPUTime()
	advice.PerTask = wholeCPUs(advice.Busy)
	for _, launch := range advice.Busiest.Step.Inside {
		for _, rank := range launch.Ranks {
			busy, _ := busyCPUs(job, jobview.Rank{Rank: rank, Step: launch})
			advice.PerRank = max(advice.PerRank, wholeCPUs(busy))
		}
	}
	ms := job.WorkedMS(advice.Busiest).Or(0)
	waited := diagnosis.Percent(float64(advice.Busiest.CPUStallUS.Or(0)), float64(ms)*1000)
	if ms >= longWaitElapsedMS && waited.Or(0) >= longWaitPercent {
		advice.WaitedPercent = waited
	}
	return advice
}

// busyCPUs returns how many CPUs a task or rank kept busy on average.
func busyCPUs(job *jobview.Job, rank jobview.Rank) (busy float64, known bool) {
	used, known := rank.CPUUS().Get()
	ms := job.WorkedMS(rank).Or(0)
	return float64(used) / float64(max(ms, leastElapsedMS)) / 1000, known && ms > 0
}

func wholeCPUs(busy float64) int64 { return int64(max(1, math.Ceil(busy-spareCPU))) }

// longSteps returns the steps that lasted at least a tenth as long as the longest, so that a brief
// step does not decide the request for a long job.
func longSteps(job *jobview.Job) []*jobview.Step {
	var longest int64
	for _, step := range job.Last.Steps {
		longest = max(longest, job.ElapsedMS(step.Outcome).Or(0))
	}
	var steps []*jobview.Step
	for _, step := range job.Last.Steps {
		if 10*job.ElapsedMS(step.Outcome).Or(0) >= longest {
			steps = append(steps, step)
		}
	}
	return steps
}

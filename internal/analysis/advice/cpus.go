package advice

import (
	"cmp"
	"math"
	"slices"

	"github.com/acctd/acctd/internal/analysis/diagnosis"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/record"
)

// CPUs is the number of CPUs per task that slows no task down.
type CPUs struct {
	PerTask int64
	Busiest jobview.Rank // the task that needed the most
	Busy    float64      // how many CPUs it kept busy on average
	Needed  int64        // and how many it needed
	// OnlyAverage says that the task's need was not measured. It may have worked in bursts, so it keeps what it had.
	OnlyAverage bool
	// WaitedPercent is the share of its time in which it waited for a CPU, if that is large.
	WaitedPercent record.Int
	Minimum       bool // some CPU time may be missing, so a task may have been busier
	Spun          bool // threads spun in OpenMP on more CPUs than are advised
	// Sharing is the number of tasks that the job requested on the node of a script, which has the CPUs of all.
	Sharing int64
	// PerRank covers the busiest rank inside that task's step, for a job that would request a task for each rank.
	// It is 0 if no ranks were found there, or the job has done so.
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
	// briefSlowdown is by how much brief steps may lengthen the job, so that they need not decide its request.
	briefSlowdown = 0.05
)

func cpusFor(job *jobview.Job) *CPUs {
	var steps []*CPUs
	for _, step := range job.Last.Steps {
		if need := stepCPUs(job, step); need != nil {
			steps = append(steps, need)
		}
	}
	if len(steps) == 0 {
		return nil
	}
	slices.SortStableFunc(steps, func(a, b *CPUs) int { return cmp.Or(cmp.Compare(a.PerTask, b.PerTask), cmp.Compare(a.Busy, b.Busy)) })
	deciding := len(steps) - 1
	for deciding > 0 && delayMS(job, steps[deciding:], steps[deciding-1].PerTask) <= briefSlowdown*float64(job.LastWorkedMS().Or(0)) &&
		steps[deciding-1].PerTask < steps[len(steps)-1].PerTask {
		deciding--
	}
	for deciding+1 < len(steps) && steps[deciding+1].PerTask == steps[deciding].PerTask {
		deciding++
	}
	advice := steps[deciding]
	advice.Minimum = job.Last.MayLackCPUTime()
	advice.Spun = slices.ContainsFunc(steps, func(step *CPUs) bool { return step.Spun })
	ms := job.WorkedMS(advice.Busiest).Or(0)
	waited := diagnosis.Percent(float64(advice.Busiest.CPUStallUS.Or(0)), float64(ms)*1000)
	if ms >= longWaitElapsedMS && waited.Or(0) >= longWaitPercent {
		advice.WaitedPercent = waited
	}
	return advice
}

// delayMS returns the most by which so few CPUs per task would lengthen some steps.
func delayMS(job *jobview.Job, steps []*CPUs, perTask int64) (ms float64) {
	for _, step := range steps {
		ms += float64(job.WorkedMS(step.Busiest).Or(0)) * (float64(step.PerTask)/float64(perTask) - 1)
	}
	return ms
}

// stepCPUs returns the advice for one step, or nil if the CPU time of its tasks is unknown.
func stepCPUs(job *jobview.Job, step *jobview.Step) *CPUs {
	var advice *CPUs
	spun := false
	for _, rank := range step.Tasks.Ranks {
		task := jobview.Rank{Rank: rank, Step: step}
		busy, known := busyCPUs(job, task)
		if !known {
			continue
		}
		needed := neededCPUs(job, task)
		spun = spun || rank.OpenMPUS.Or(0) > 0 && wholeCPUs(busy) > needed
		if advice == nil || needed > advice.Needed || needed == advice.Needed && busy > advice.Busy {
			advice = &CPUs{Busiest: task, Busy: busy, Needed: needed, OnlyAverage: !rank.NeededCPUs.Known(), Sharing: 1}
		}
	}
	if advice == nil {
		return nil
	}
	for _, launch := range step.Inside {
		for _, rank := range launch.Ranks {
			inside := jobview.Rank{Rank: rank, Step: launch}
			busy, _ := busyCPUs(job, inside)
			advice.PerRank = max(advice.PerRank, rank.NeededCPUs.Or(wholeCPUs(busy)))
		}
	}
	advice.PerTask, advice.Spun = advice.Needed, spun
	if isScript(step.Key.Step) {
		advice.Sharing = tasksOnNode(&job.Last, step.Rows[0].CPUs)
	}
	if advice.Sharing > 1 {
		advice.PerTask, advice.PerRank = max(divideUp(advice.Needed, advice.Sharing), advice.PerRank), 0
	}
	return advice
}

func isScript(step string) bool { return step == record.BatchStep || step == record.InteractiveStep }

// tasksOnNode returns how many of the tasks that a job requested are on a node where it has so many CPUs.
func tasksOnNode(attempt *jobview.Attempt, cpus record.Int) int64 {
	return max(attempt.JobTasks.Or(0)*cpus.Or(0)/max(attempt.JobCPUs.Or(0), cpus.Or(0), 1), 1)
}

func divideUp(a, b int64) int64 { return (a + b - 1) / b }

// neededCPUs falls back on what the task had, or on its threads if those were fewer, but on no less than it used.
func neededCPUs(job *jobview.Job, task jobview.Rank) int64 {
	if needed, known := task.NeededCPUs.Get(); known {
		return max(needed, 1)
	}
	busy, _ := busyCPUs(job, task)
	var had record.Int
	if row := task.Step.RowOn(task.Node); row != nil && row.CPUs.Known() && row.Step != record.ExternStep {
		had = record.Known(row.CPUs.Or(0) / int64(max(row.Tasks, 1))).Min(task.MaxThreads)
	}
	// Even if all its work was done in one burst, one CPU would take hardly longer.
	if busy <= briefSlowdown {
		return 1
	}
	return max(wholeCPUs(busy), had.Or(0))
}

// busyCPUs returns how many CPUs a task or rank kept busy on average.
func busyCPUs(job *jobview.Job, rank jobview.Rank) (busy float64, known bool) {
	used, known := rank.CPUUS().Get()
	ms := job.WorkedMS(rank).Or(0)
	return float64(used) / float64(max(ms, leastElapsedMS)) / 1000, known && ms > 0
}

func wholeCPUs(busy float64) int64 { return int64(max(1, math.Ceil(busy-spareCPU))) }

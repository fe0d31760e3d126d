package report

import (
	"fmt"
	"math"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// cpuUse compares the CPU time with what the job's CPUs could have given.
func (j *Job) cpuUse() figure {
	f := figure{Label: "CPU", Value: "unknown"}
	used, known := cpuOf(j.rows).Get()
	if !known {
		return f
	}
	f.Value = units.Span(used)
	ms := j.elapsedMS(j.Outcome).Or(0)
	cpus, assumed := j.cpus()
	if ms == 0 || cpus == 0 {
		return f
	}
	f.Share = percent(float64(used), float64(ms)*1000*float64(cpus))
	f.Value = fmt.Sprintf("%s%% of %s", f.Share, outlier.Count(cpus, "CPU"))
	f.note("CPU time: %s.", units.Span(used))
	f.note("Busy on average: %.1f CPUs.", float64(used)/float64(ms)/1000)
	if assumed {
		f.note("One CPU per rank is assumed.")
	}
	if !j.State.Final() {
		f.note("Totals may be 30 s behind.")
	}
	return f
}

// cpus returns the CPUs that the job had. Where no request is recorded, it counts the ranks of the
// widest step.
func (j *Job) cpus() (total int, assumed bool) {
	widest := map[string]int{}
	for _, s := range j.steps {
		ranks := map[string]int{}
		for _, rank := range s.Ranks {
			ranks[rank.Node]++
			widest[rank.Node] = max(widest[rank.Node], ranks[rank.Node])
		}
	}
	for i := range j.nodes {
		cpus := int(j.nodes[i].CPUs.Or(0))
		if cpus == 0 {
			cpus, assumed = widest[j.nodes[i].Node], true
		}
		total += cpus
	}
	return total, assumed
}

// cpuAdvice returns the CPUs per task that cover the busiest rank.
func (j *Job) cpuAdvice() figure {
	var f figure
	var busiest *outlier.Rank
	var in *step
	var most float64
	// A brief step does not decide the request for a long job.
	var longest int64
	for _, s := range j.steps {
		longest = max(longest, j.elapsedMS(s.outcome).Or(0))
	}
	for _, s := range j.steps {
		if 10*j.elapsedMS(s.outcome).Or(0) < longest {
			continue
		}
		for _, rank := range s.Ranks {
			used, known := rank.CPUUS().Get()
			if ms := j.elapsedMS(rank.Outcome).Or(0); known && ms > 0 {
				// The clocks of start and end are too coarse for a rank that lasts a moment.
				if busy := float64(used) / float64(max(ms, 100)) / 1000; busiest == nil || busy > most {
					busiest, in, most = rank, s, busy
				}
			}
		}
	}
	if busiest == nil {
		f.note("No advice on CPUs: the CPU or elapsed time is unknown.")
		return f
	}
	// A helper thread that runs now and then is not worth another CPU.
	f.Value = fmt.Sprintf("--cpus-per-task %.0f", max(1, math.Ceil(most-0.15)))
	f.note("The busiest task, rank %d%s, kept %.1f CPUs busy on average.", busiest.Number, j.ofStep(in), most)
	if ms := j.elapsedMS(busiest.Outcome).Or(0); ms >= 1000 {
		if waited := percent(float64(busiest.CPUStallUS.Or(0)), float64(ms)*1000); waited.Or(0) >= 25 {
			f.note("It waited for a CPU %s%% of the time, so it could use more than it got.", waited)
		}
	}
	return f
}

// balance says what equal CPU time does and does not show.
func (s *step) balance() string {
	spread, known := s.Spread(outlier.CPU)
	if !known || spread.Ranks < 2 || spread.Trivial() || float64(spread.Max-spread.Min) > 0.25*float64(spread.Median) {
		return ""
	}
	for i := range s.findings {
		if s.findings[i].Metric == outlier.CPU {
			return ""
		}
	}
	return "The ranks used about equal CPU time. That says nothing of their work: an MPI rank that waits also spins."
}

func spanText(ms record.Int) string {
	if !ms.Known() {
		return "unknown"
	}
	return units.Span(ms.Or(0) * 1000)
}

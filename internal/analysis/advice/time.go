package advice

import (
	"time"

	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/record"
)

// Time is the time limit to request.
type Time struct {
	MS     int64
	TookMS int64 // in all attempts, since each may have gone on from the one before
	Basis  TimeBasis
}

// TimeBasis says how well the run shows the time that the job needs.
type TimeBasis int

// The bases.
const (
	Finished   TimeBasis = iota
	NearLimit            // it finished with less than the usual margin, and the limit is kept, since it may be the queue's
	TimedOut             // the need is higher, so this is a next try
	Unfinished           // it is running or ended early, and the limit is kept
)

// timeFor returns nil for a job that has not finished and has no limit.
func timeFor(job *jobview.Job) *Time {
	advice := &Time{TookMS: job.LastWorkedMS().Or(0)}
	if before, known := (record.Outcome{Start: job.Last.JobStart, End: job.Last.Start}).ElapsedMS().Get(); known {
		advice.TookMS += before // the prolog counts too
	}
	for i := range job.Earlier {
		advice.TookMS += job.Earlier[i].ElapsedMS().Or(0)
	}
	var limit int64
	for i := range job.Last.Nodes {
		limit = max(limit, job.Last.Nodes[i].TimeLimitMS.Or(0))
	}
	if limit >= (365 * 24 * time.Hour).Milliseconds() { // Slurm gives that to a job without a limit
		limit = 0
	}
	advice.MS = roundTime(advice.TookMS + advice.TookMS/4 + (5 * time.Minute).Milliseconds())
	switch {
	case job.Last.State == record.Timeout:
		advice.MS, advice.Basis = max(advice.MS, roundTime(2*max(limit, job.LastWorkedMS().Or(0)))), TimedOut
	case job.Last.State != record.Completed || job.Last.Rows.HadOOMKill() || !job.Last.ElapsedMS().Known():
		advice.MS, advice.Basis = limit, Unfinished
	case limit > 0 && advice.MS > limit:
		advice.MS = limit
		if advice.TookMS+advice.TookMS/4 > limit {
			advice.Basis = NearLimit
		}
	}
	if advice.MS == 0 {
		return nil
	}
	return advice
}

// roundTime rounds up to a time that is easy to type, by at most about a tenth.
func roundTime(ms int64) int64 {
	step := time.Minute
	for _, larger := range []time.Duration{5 * time.Minute, 15 * time.Minute, time.Hour} {
		if ms >= 10*larger.Milliseconds() {
			step = larger
		}
	}
	return divideUp(ms, step.Milliseconds()) * step.Milliseconds()
}

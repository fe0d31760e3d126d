package sampler

import (
	"time"

	"github.com/acctd/acctd/record"
)

// rankActivity gives a found rank the figures that its task's meter has read process by process.
type rankActivity struct {
	sum        activitySum
	throttling throttling
	waiting    waitTimer
	usage      record.Usage // as last written
}

// addActivity completes the ranks of a poll.
func (f *RankFinder) addActivity(p *RankPoll, ranks []FoundRank) {
	for i := range ranks {
		rank := &ranks[i]
		known := f.activities[rank.Process]
		if known == nil && rank.State.Final() && p.Prior == nil {
			continue // it has lived between two polls
		}
		if known == nil {
			known = f.beginActivity(p, rank)
		}
		known.update(f.task, rank, p.Now)
		if rank.State.Final() {
			delete(f.activities, rank.Process)
		}
	}
}

func (f *RankFinder) beginActivity(p *RankPoll, rank *FoundRank) *rankActivity {
	var prior record.Usage
	if p.Prior != nil {
		prior = p.Prior(rank)
	}
	begun := &rankActivity{sum: activitySum{prior: prior}, throttling: throttling{priorUS: prior.ThrottledUS.Or(0)}, usage: prior}
	begun.waiting.resume(&prior)
	if prior.CPUUS().Known() {
		begun.sum.need.begin(p.Now, record.Int{})
	} else {
		begun.sum.need.begin(rank.Start.Time(), record.Known(0))
	}
	if f.activities == nil {
		f.activities = map[string]*rankActivity{}
	}
	f.activities[rank.Process] = begun
	return begun
}

func (a *rankActivity) update(task *activity, rank *FoundRank, now time.Time) {
	usage, before := &rank.Usage, &a.usage
	usage.MPIUS, usage.OpenMPUS, usage.SamplingErrorUS = before.MPIUS, before.OpenMPUS, before.SamplingErrorUS
	usage.Waiting, usage.WaitingSince = before.Waiting, before.WaitingSince
	a.sum.update(task, rank.pids, usage)
	a.sum.updateNeed(now, now.Sub(a.sum.need.last), usage, rank.State.Final())
	usage.ThrottledUS = a.throttling.update(now, rank.pids).Max(before.ThrottledUS)
	if !rank.State.Final() {
		a.waiting.observe(now, usage, task.sampler.host, rank.pids)
	}
	copyCumulative(usage, &rank.Now)
	a.usage = *usage
}

package gather

// The time inside MPI is sampled only once a thread has been found. A step's first poll can be a whole interval
// away, so its tasks are looked at a few times before that.

import "time"

// firstLook is a step's age at the first look. Each later one is at twice the age.
const firstLook = 150 * time.Millisecond

// earlyLook is one look at one task.
type earlyLook struct {
	meter    *guardedMeter
	interval time.Duration
}

func (l earlyLook) poll(now time.Time) {
	l.meter.ifFree(func() { l.meter.meter.StartSampling(now, l.interval) })
}

// lookEarly looks at the tasks of a young step if that is due. It returns when it next is, or zero if never.
func (p *poller) lookEarly(s *Step, now time.Time) time.Time {
	interval, start := p.intervalOf(s), s.spec.Start.Time()
	var due bool
	age := firstLook
	for ; age < interval && !start.Add(age).After(now); age *= 2 {
		due = start.Add(age).After(s.lastRound)
	}
	if due {
		var looks []polled
		for _, t := range s.tasks.appendPolled(nil) {
			looks = append(looks, earlyLook{t.meter, interval})
		}
		p.readAll(looks, now)
	}
	if age >= interval {
		return time.Time{}
	}
	return start.Add(age)
}

package outlier

import (
	"cmp"
	"slices"

	"github.com/acctd/acctd/record"
)

// findHangs returns the findings for ranks that have ceased to work, in a step that runs or that had to be killed.
// It marks them in troubles. It needs no history.
func (s *Step) findHangs(troubles []Cause, now record.Time) (findings []Finding) {
	by := map[record.Waiting][]int{}
	unfinished, withMPI := 0, false
	for i, rank := range s.Ranks {
		if rank.State != record.Completed && !rank.ExitCode.Known() || rank.State == record.Timeout || rank.State == record.Cancelled {
			by[rank.Waiting] = append(by[rank.Waiting], i)
			unfinished, withMPI = unfinished+1, withMPI || rank.MPIUS.Known()
		}
	}
	spinning, working := len(by[record.Spinning]), len(by[""])
	add := func(waiting record.Waiting, cause Cause) {
		f := s.troubleFinding(WaitingTime, cause, by[waiting])
		f.Evidence = Evidence{Waiting: waiting, OthersWaiting: cause != "" && spinning > working, OthersRunning: working > 0}
		s.dateHang(&f, now)
		for _, i := range f.members {
			troubles[i] = cmp.Or(cause, troubles[i])
		}
		findings = append(findings, f)
	}
	if len(by[record.Stopped]) > 0 {
		add(record.Stopped, Stopped)
	}
	asleep := by[record.Asleep]
	switch {
	case len(asleep) > 0 && !slices.Contains([]Cause{"", SharedCPU}, commonCause(troubles, asleep)):
		// They have a finding that says what they wait for.
	case len(asleep) > 0 && spinning > working:
		add(record.Asleep, Stopped)
	case len(asleep) > 0 && working > 0 && !withMPI:
		// A rank may well sleep while the others compute. Without their time in MPI, nothing tells whether they do.
		add(record.Asleep, "")
	case !withMPI || unfinished < 2 || len(findings) > 0:
	case len(asleep) == unfinished:
		add(record.Asleep, "")
	case spinning == unfinished:
		add(record.Spinning, "")
	}
	return findings
}

// dateHang gives the finding the time at which the first of its ranks began to wait. Where all wait for each other,
// it is that of the last.
func (s *Step) dateHang(f *Finding, now record.Time) {
	times := make([]record.Time, len(f.members))
	until := now
	for at, i := range f.members {
		times[at] = s.Ranks[i].WaitingSince
		until = until.Min(s.Ranks[i].End)
	}
	slices.SortFunc(times, func(a, b record.Time) int { return a.Time().Compare(b.Time()) })
	f.Since = times[0]
	if f.Kind == All && f.Cause == "" {
		f.Since = times[len(times)-1]
	}
	if f.Since.Known() && until.Known() {
		f.Value = record.Known(max(millis(until)-millis(f.Since), 0) * 1000)
	}
}

package report

import (
	"github.com/acctd/acctd/internal/analysis/sweep"
	"github.com/acctd/acctd/record"
)

// sweepLine is what only the line of a sweep has.
type sweepLine struct {
	States  []stateLine  `json:"states"`
	Spreads []spreadLine `json:"spreads"`
	Split   *splitLine   `json:"split"` // null unless a few members need far more
}

type stateLine struct {
	State record.State `json:"state"`
	Jobs  []string     `json:"jobs"`
}

type spreadLine struct {
	Measure string   `json:"measure"`
	Min     int64    `json:"min"`
	Median  int64    `json:"median"`
	P90     int64    `json:"p90"`
	Max     int64    `json:"max"`
	High    []string `json:"high"` // the odd members
	Low     []string `json:"low"`
}

type splitLine struct {
	Few     []string    `json:"few"`
	ForFew  requestLine `json:"for_few"`
	ForMost requestLine `json:"for_most"`
}

func idsOf(members []*sweep.Member) []string {
	ids := make([]string, len(members))
	for i, m := range members {
		ids[i] = m.Job.Job
	}
	return ids
}

func (r *sweepReport) line() reportLine {
	line := newLine(r.Members[0].Job, r.All, r.adviceHeadline().caveats)
	r.addTo(&line)
	line.Job, line.State, line.Jobs = r.id, r.State, len(r.Members)
	for _, m := range r.Members {
		line.raisePeaks(m.Job)
		line.CPUPercent = line.CPUPercent.Max(m.CPUPercent)
	}
	line.Sweep = &sweepLine{Spreads: []spreadLine{}}
	for _, in := range r.States {
		line.Sweep.States = append(line.Sweep.States, stateLine{in.State, idsOf(in.Members)})
	}
	for i := range r.Spreads {
		s := &r.Spreads[i]
		line.Sweep.Spreads = append(line.Sweep.Spreads, spreadLine{s.Key, s.At(0), s.At(0.5), s.At(0.9), s.At(1), idsOf(s.High), idsOf(s.Low)})
	}
	if len(r.Few) > 0 {
		line.Sweep.Split = &splitLine{idsOf(r.Few), requestLine(r.ForFew), requestLine(r.ForMost)}
	}
	return line
}

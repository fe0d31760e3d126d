package outlier

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/acctd/acctd/record"
)

// Kind says who a finding is about.
type Kind string

// The kinds.
const (
	OneRank Kind = "rank"
	OneNode Kind = "node"  // the ranks of one node
	Root    Kind = "root"  // rank 0, which often has duties of its own
	Group   Kind = "group" // many ranks with another role, or with one trouble
	All     Kind = "all"   // every rank has the trouble, so none is an outlier
)

// Direction says on which side of the median a finding lies.
type Direction string

// The directions.
const (
	High Direction = "high"
	Low  Direction = "low"
)

// Finding is one way in which some ranks differ from the rest. Its JSON keys are a stable interface.
type Finding struct {
	Key
	Metric    Metric      `json:"metric"`
	Kind      Kind        `json:"kind"`
	Ranks     []int64     `json:"ranks"`
	Nodes     []string    `json:"nodes"`
	Ratio     *float64    `json:"ratio"` // Value over Median; null for OOM kills and a median of 0
	Since     record.Time `json:"since"`
	SinceMS   record.Int  `json:"since_ms"` // from the start of the step
	Direction Direction   `json:"direction"`
	Value     record.Int  `json:"value"`  // in the metric's unit; for several ranks their median
	Median    record.Int  `json:"median"` // of the normal ranks
	Cause     Cause       `json:"cause"`
	Evidence  Evidence    `json:"-"`
	// FromStart says that the ranks differed from their first sample on.
	FromStart bool `json:"-"`

	members     []int // indexes into Step.Ranks of the ranks that the finding is about
	peers       []int // and of the normal ranks
	unconfirmed bool  // the finding is dropped unless the history confirms it
}

// Members returns the indexes in [Step.Ranks] of the ranks that the finding is about.
func (f *Finding) Members() []int { return f.members }

func (s *Step) finding(metric Metric, kind Kind, direction Direction, members []int) Finding {
	f := Finding{Key: s.Key, Metric: metric, Kind: kind, Direction: direction, members: members}
	for _, i := range members {
		f.Ranks = append(f.Ranks, s.Ranks[i].Number)
		f.Nodes = append(f.Nodes, s.Ranks[i].Node)
	}
	slices.Sort(f.Nodes)
	f.Nodes = slices.Compact(f.Nodes)
	return f
}

func (f *Finding) setValues(value, median float64) {
	f.Value, f.Median = record.Known(int64(value)), record.Known(int64(median))
	if median >= 1 {
		f.Ratio = new(math.Round(value/median*1000) / 1000)
	}
}

// Find returns the step's findings, the most serious first. It reads the history only for a step
// that is running or may have findings. Now is the time at which the tasks were read.
func (s *Step) Find(ctx context.Context, histories Histories, now record.Time) ([]Finding, error) {
	return s.findOn(ctx, compared(), histories, now)
}

func (s *Step) findOn(ctx context.Context, metrics []Metric, histories Histories, now record.Time) ([]Finding, error) {
	s.readRecords(metrics)
	if s.Live() {
		if err := s.align(ctx, histories, now); err != nil {
			return nil, err
		}
	}
	findings := s.candidates()
	if err := s.checkAgainstHistory(ctx, histories, findings); err != nil {
		return nil, err
	}
	findings = slices.DeleteFunc(findings, func(f Finding) bool { return f.unconfirmed })
	if err := s.borrowStalls(ctx, histories); err != nil {
		return nil, err
	}
	troubled, troubles := s.findTroubles()
	troubled = append(troubled, s.findHangs(troubles, now)...)
	findings = slices.DeleteFunc(findings, func(f Finding) bool { return s.outlasted(&f, troubles) })
	s.explain(findings, troubles)
	findings = slices.Concat(findings, troubled, s.findSharedGPUs())
	for i := range findings {
		if f := &findings[i]; f.Since.Known() && s.Start.Known() {
			f.SinceMS = record.Known(max(millis(f.Since)-millis(s.Start), 0))
		}
	}
	row := func(f *Finding) int {
		return slices.IndexFunc(metrics, func(m Metric) bool { return m.Key == f.Metric.Key })
	}
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(
			cmp.Compare(a.priority(), b.priority()),
			cmp.Compare(row(&a), row(&b)),
			cmp.Compare(b.distance(), a.distance()),
		)
	})
	return findings, nil
}

// candidates returns the findings that the readings give, before the history has confirmed them.
func (s *Step) candidates() []Finding {
	findings := s.kills()
	for i := range s.columns {
		if s.columns[i].metric.Key != CPU || !s.workReplacesCPU() {
			findings = append(findings, s.compare(&s.columns[i])...)
		}
	}
	return findings
}

// workReplacesCPU reports whether every rank's work is known. A difference in CPU time then either repeats one in
// work, or is one in spinning.
func (s *Step) workReplacesCPU() bool { return len(s.column(Work).known()) == len(s.Ranks) }

// priority is lowest for OOM kills and hangs, then for likely faults, and highest for what is probably by design.
func (f *Finding) priority() int {
	if f.Metric.Key == OOM || f.Metric.Key == WaitingTime {
		return -1
	}
	return slices.Index([]Kind{OneNode, OneRank, Group, Root, All}, f.Kind)
}

// distance is how far the finding's value lies from the median, in levels.
func (f *Finding) distance() float64 {
	if !f.Median.Known() || f.Metric.byItself {
		return 0
	}
	return math.Abs(f.Metric.level(float64(f.Value.Or(0))) - f.Metric.level(float64(f.Median.Or(0))))
}

func millis(t record.Time) int64 { return t.UnixMilli().Or(0) }

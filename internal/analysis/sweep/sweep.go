// Package sweep looks at many runs of one job together: the members of an array, or the jobs of one name.
package sweep

import (
	"cmp"
	"slices"

	"github.com/acctd/acctd/internal/analysis/advice"
	"github.com/acctd/acctd/internal/analysis/diagnosis"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// Member is one job of a sweep.
type Member struct {
	advice.Advised
	NeededBytes, ElapsedMS    record.Int
	CPUPercent, MemoryPercent record.Int // of what it had
}

// Measure is a figure in which members are compared.
type Measure struct {
	Key string
	Of  func(*Member) record.Int
	// floor is the least difference from the median that makes a member odd. With 0, none is.
	floor int64
}

// The keys of the measures.
const (
	Memory           = "needed_bytes"
	Elapsed          = "elapsed_ms"
	CPUEfficiency    = "cpu_percent"
	MemoryEfficiency = "memory_percent"
)

var measures = []Measure{
	{Memory, func(m *Member) record.Int { return m.NeededBytes }, 16 * units.MiB},
	{Elapsed, func(m *Member) record.Int { return m.ElapsedMS }, 10_000},
	{CPUEfficiency, func(m *Member) record.Int { return m.CPUPercent }, 25},
	{MemoryEfficiency, func(m *Member) record.Int { return m.MemoryPercent }, 0},
}

// Spread is one measure over the members that completed, or over all if none did.
type Spread struct {
	Measure
	Sorted    []*Member // by the measure, which all of them have
	High, Low []*Member // the odd ones, the furthest out first
}

// At returns the value that the given share of the members does not exceed.
func (s *Spread) At(share float64) int64 {
	return s.Of(s.Sorted[int(share*float64(len(s.Sorted)-1))]).Or(0)
}

// InState is the members that are in one state.
type InState struct {
	State   record.State
	Members []*Member
}

// Sweep is what its members show together.
type Sweep struct {
	Members []*Member // in order of id
	State   record.State
	States  []InState // the commonest first
	Spreads []Spread
	All     advice.Request // covers every member
	// If a few members need far more than the rest, ForFew covers those and ForMost the others.
	Few             []*Member
	ForMost, ForFew advice.Request
}

// Of takes at least one job.
func Of(jobs []*jobview.Job) *Sweep {
	s := &Sweep{}
	for _, job := range jobs {
		m := memberOf(job)
		s.Members = append(s.Members, m)
		at := slices.IndexFunc(s.States, func(in InState) bool { return in.State == m.State() })
		if at < 0 {
			at, s.States = len(s.States), append(s.States, InState{State: m.State()})
		}
		s.States[at].Members = append(s.States[at].Members, m)
		s.State = s.State.Over(m.State())
	}
	slices.SortStableFunc(s.States, func(a, b InState) int { return cmp.Compare(len(b.Members), len(a.Members)) })
	compared := s.Members
	if at := slices.IndexFunc(s.States, func(in InState) bool { return in.State == record.Completed }); at >= 0 {
		compared = s.States[at].Members
	}
	for _, measure := range measures {
		if spread := spreadOf(measure, compared); len(spread.Sorted) > 0 {
			s.Spreads = append(s.Spreads, spread)
		}
	}
	s.advise(compared[0].State() == record.Completed)
	return s
}

// State is the job's, unless its script has gone on after an OOM kill.
func (m *Member) State() record.State {
	if m.Last.State == record.Completed && m.Last.Rows.HadOOMKill() {
		return record.OutOfMemory
	}
	return m.Last.State
}

func memberOf(job *jobview.Job) *Member {
	m := &Member{Advised: advice.Advised{Job: job, Advice: advice.For(job, nil)}, ElapsedMS: job.LastWorkedMS()}
	// A moment's work says nothing of efficiency.
	if m.ElapsedMS.Or(0) >= 1000 {
		m.CPUPercent = diagnosis.OfJob(job).CPU.Percent
	}
	if m.Memory != nil {
		m.NeededBytes = jobview.NeededBytes(&m.Memory.Fullest.Usage)
		if limit := m.Memory.Fullest.MemLimitBytes.Or(0); limit > 0 {
			m.MemoryPercent = diagnosis.Percent(float64(m.NeededBytes.Or(0)), float64(limit))
		}
	}
	return m
}

// oddFactor is by how much a member must differ from the median, and from the middle half, to be odd.
const oddFactor = 2

func spreadOf(measure Measure, members []*Member) Spread {
	s := Spread{Measure: measure}
	s.Sorted = slices.DeleteFunc(slices.Clone(members), func(m *Member) bool { return !measure.Of(m).Known() })
	slices.SortStableFunc(s.Sorted, func(a, b *Member) int { return cmp.Compare(measure.Of(a).Or(0), measure.Of(b).Or(0)) })
	if len(s.Sorted) < 3 || measure.floor == 0 {
		return s
	}
	// Where the members differ widely by design, as in a sweep over sizes, it takes more.
	lower, median, upper := s.At(0.25), s.At(0.5), s.At(0.75)
	high := max(oddFactor*median, median+measure.floor, upper+3*(upper-lower))
	low := min(median/oddFactor, median-measure.floor, lower-3*(upper-lower))
	for _, m := range s.Sorted {
		switch value := measure.Of(m).Or(0); {
		case value >= high:
			s.High = append(s.High, m)
		case value <= low:
			s.Low = append(s.Low, m)
		}
	}
	slices.Reverse(s.High)
	return s
}

// advise splits off up to a tenth of the members, if they need over 1.5 times the memory or time of all others.
func (s *Sweep) advise(someCompleted bool) {
	advised := func(members []*Member) (jobs []advice.Advised) {
		for _, m := range members {
			job := m.Advised
			if someCompleted && job.Time != nil && job.Time.Basis == advice.Unfinished {
				job.Time = nil // the others tell more than its limit does
			}
			jobs = append(jobs, job)
		}
		return jobs
	}
	s.All = advice.Cover(advised(s.Members)...)
	memory := func(m *Member) int64 {
		if m.Memory == nil {
			return 0
		}
		return m.Memory.Bytes
	}
	time := func(m *Member) int64 {
		if m.Time == nil || m.Time.Basis == advice.Unfinished {
			return 0
		}
		return m.Time.MS
	}
	mostMemory, mostTime := belowGap(s.Members, memory), belowGap(s.Members, time)
	var most []*Member
	for _, m := range s.Members {
		if memory(m) > mostMemory || time(m) > mostTime {
			s.Few = append(s.Few, m)
		} else {
			most = append(most, m)
		}
	}
	if len(s.Few) == 0 || len(most) == 0 {
		s.Few = nil
		return
	}
	s.ForMost, s.ForFew = advice.Cover(advised(most)...), advice.Cover(advised(s.Few)...)
	s.ForFew.TimeMS = s.ForFew.TimeMS.Max(s.ForMost.TimeMS) // one that was killed early has shown neither need
	s.ForFew.MemBytes = s.ForFew.MemBytes.Max(s.ForMost.MemBytes)
	s.ForFew.MemPerCPUBytes = s.ForFew.MemPerCPUBytes.Max(s.ForMost.MemPerCPUBytes)
	s.ForFew.CPUsPerTask = s.ForFew.CPUsPerTask.Max(s.ForMost.CPUsPerTask)
}

// belowGap returns the highest need of all but the few, or the highest of all if none stand apart.
func belowGap(members []*Member, need func(*Member) int64) int64 {
	const leastMembers = 4
	needs := make([]int64, len(members))
	for i, m := range members {
		needs[i] = need(m)
	}
	slices.Sort(needs)
	last := len(needs) - 1
	if len(needs) < leastMembers {
		return needs[last]
	}
	for i := last - max(len(needs)/10, 1); i < last; i++ {
		if needs[i] > 0 && needs[i+1] > needs[i]/2*3 {
			return needs[i]
		}
	}
	return needs[last]
}

// Group puts the members of each array together, and the jobs to whose names nameFor gives one result. Jobs of
// different users or origins stay apart.
func Group(jobs []*jobview.Job, nameFor func(string) string) (groups [][]*jobview.Job) {
	places := map[record.JobKey]int{}
	for _, job := range jobs {
		key := record.JobKey{Cluster: job.Cluster, UID: job.UID, Origin: job.Origin, Job: jobview.ArrayOf(job.Job)}
		switch name := nameFor(job.Name()); {
		case name != "":
			key.Job = name
		case key.Job == "":
			key = job.JobKey
		}
		if _, has := places[key]; !has {
			places[key], groups = len(groups), append(groups, nil)
		}
		groups[places[key]] = append(groups[places[key]], job)
	}
	return groups
}

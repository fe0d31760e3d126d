package sacct

import (
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

// metric is a figure that sacct compares across the tasks of a step.
type metric int

const (
	cpu metric = iota
	rss
	charged // on cgroups, Slurm's "virtual memory" is also resident memory plus page cache
	pages
	read
	written
	metricCount
)

// statistic is what a field shows of a metric's spread.
type statistic int

const (
	mean statistic = iota
	total
	most
	mostNode
	mostTask
	least
	leastNode
	leastTask
)

// taskFigure is the figure of one task, and where the task ran.
type taskFigure struct {
	figure, rank record.Int
	node         string
}

// spread sums up one metric over the tasks that know it.
type spread struct {
	most, least taskFigure
	sum         record.Int // unknown after an overflow
	count       int64
	incomplete  bool
}

type spreads [metricCount]spread

func (s *spreads) add(task *record.Task) {
	for m, figure := range [metricCount]record.Int{
		cpu: task.CPUUS(), rss: task.MaxRSSBytes, charged: task.MaxChargedBytes,
		pages: task.MajorFaults, read: task.ReadBytes, written: task.WriteBytes,
	} {
		s[m].add(taskFigure{figure, task.Rank, task.Node})
	}
}

// add takes tasks in order of rank, so that the lowest rank wins a tie.
func (s *spread) add(task taskFigure) {
	n, isKnown := task.figure.Get()
	if !isKnown {
		s.incomplete = true
		return
	}
	if s.count == 0 || n > s.most.figure.Or(0) {
		s.most = task
	}
	if s.count == 0 || n < s.least.figure.Or(0) {
		s.least = task
	}
	if s.count == 0 {
		s.sum = record.Known(0)
	}
	s.sum = s.sum.Add(task.figure)
	s.count++
}

// text returns one statistic, or nothing if it is unknown.
func (s *spread) text(which statistic, format func(int64) string) string {
	if s.count == 0 || (which == total && s.incomplete) {
		return ""
	}
	switch which {
	case mean:
		return listing.Figure(s.sum, func(sum int64) string { return format(sum / s.count) }, "")
	case total:
		return listing.Figure(s.sum, format, "")
	case most:
		return listing.Figure(s.most.figure, format, "")
	case mostNode:
		return s.most.node
	case mostTask:
		return s.most.rank.String()
	case least:
		return listing.Figure(s.least.figure, format, "")
	case leastNode:
		return s.least.node
	default:
		return s.least.rank.String()
	}
}

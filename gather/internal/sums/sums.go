// Package sums adds up the tasks of a step: their samples, their records, and what is kept of those that
// have finished.
package sums

import (
	"slices"
	"sync"

	"github.com/acctd/acctd/record"
)

// Figures is [record.Figures] without a copy for each call.
var Figures = sync.OnceValue(record.Figures)

// sampledFigures returns the figures that samples have.
var sampledFigures = sync.OnceValue(func() []record.Figure {
	return slices.DeleteFunc(record.Figures(), func(f record.Figure) bool { return f.InSample(&record.Sample{}) == nil })
})

// AddSample adds a task's sample to that of its step. A figure that one task lacks, because it is new or
// cannot be read, leaves the total known.
func AddSample(total, sample *record.Sample) {
	figures := sampledFigures()
	for i := range figures {
		f := &figures[i]
		sum := f.InSample(total)
		*sum = combine(f, *sum, *f.InSample(sample))
	}
}

// addCounters adds the counters of a task that has ended to the sample of its step.
func addCounters(total *record.Sample, usage *record.Usage) {
	figures := sampledFigures()
	for i := range figures {
		f := &figures[i]
		if used := f.InUsage(usage); used != nil && f.Kind == record.KindCounter {
			sum := f.InSample(total)
			*sum = combine(f, *sum, *used)
		}
	}
}

// combine returns a figure's total over two tasks. Their peaks may have come at different times, and a
// figure of the node is the same thing seen twice, so neither is added.
func combine(f *record.Figure, a, b record.Int) record.Int {
	if f.Kind == record.KindPeak || f.Scope == record.ScopeNode {
		return a.Max(b)
	}
	return a.AddKnown(b)
}

// Tasks is [record.SumTasks] for tasks whose step is measured too. Its peak is only that of the
// largest task, so that no sum of peaks can stand in for the measured one.
func Tasks(tasks []record.Task) record.Step {
	sum := record.SumTasks(tasks)
	if slices.ContainsFunc(tasks, hasUsedNothing) {
		if others := slices.DeleteFunc(slices.Clone(tasks), hasUsedNothing); len(others) > 0 {
			sum.Usage = record.SumTasks(others).Usage
		}
	}
	sum.MaxRSSBytes = record.Int{}
	for i := range tasks {
		sum.MaxRSSBytes = sum.MaxRSSBytes.Max(tasks[i].MaxRSSBytes)
	}
	return sum
}

// hasUsedNothing reports whether a task adds nothing to its step, although its figures are unknown: it
// has not been polled yet, or its program never ran. A task that has lost its figures has a flag.
func hasUsedNothing(t record.Task) bool {
	neverRan := len(t.Flags) == 0 && !t.MaxRSSBytes.Known()
	return !t.CPUUS().Known() && (t.State == record.Running || neverRan)
}

// NarrowPeak corrects the peak of a cgroup by what the records inside it prove. It is no less than the
// largest of them. If they are all that the cgroup held, an estimate is also no more than their sum.
func NarrowPeak(whole, parts record.Peak, heldOthers bool) record.Peak {
	whole.MaxRSSLowBytes = whole.MaxRSSLowBytes.Max(parts.MaxRSSLowBytes)
	whole.MaxRSSBytes = whole.MaxRSSBytes.Max(parts.MaxRSSBytes)
	if whole.MaxRSSSource != record.Exact && !heldOthers {
		whole.MaxRSSBytes = whole.MaxRSSBytes.Min(parts.MaxRSSHighBytes)
	}
	return whole.Ordered()
}

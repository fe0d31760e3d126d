package gather

import (
	"slices"
	"sync"

	"github.com/acctd/acctd/record"
)

// allFigures is [record.Figures] without a copy for each call.
var allFigures = sync.OnceValue(record.Figures)

// sampledFigures returns the figures that samples have.
var sampledFigures = sync.OnceValue(func() []record.Figure {
	return slices.DeleteFunc(record.Figures(), func(f record.Figure) bool { return f.InSample(&record.Sample{}) == nil })
})

// addToTotal adds a task's sample to that of its step. A figure that one task lacks, because it is new or
// cannot be read, leaves the total known.
func addToTotal(total, sample *record.Sample) {
	figures := sampledFigures()
	for i := range figures {
		f := &figures[i]
		sum := f.InSample(total)
		*sum = combine(f, *sum, *f.InSample(sample))
	}
}

// addCountersToTotal adds the counters of a task that has ended to the sample of its step.
func addCountersToTotal(total *record.Sample, usage *record.Usage) {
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

// sumTasks is [record.SumTasks] for tasks whose step is measured too. Its peak is only that of the
// largest task, so that no sum of peaks can stand in for the measured one.
func sumTasks(tasks []record.Task) record.Step {
	sum := record.SumTasks(tasks)
	sum.MaxRSSBytes = record.Int{}
	for i := range tasks {
		sum.MaxRSSBytes = sum.MaxRSSBytes.Max(tasks[i].MaxRSSBytes)
	}
	return sum
}

// narrowPeak corrects the peak of a cgroup by what the records inside it prove. It is no less than the
// largest of them. If they are all that the cgroup held, an estimate is also no more than their sum.
func narrowPeak(whole, parts record.Peak, heldOthers bool) record.Peak {
	whole.MaxRSSLowBytes = whole.MaxRSSLowBytes.Max(parts.MaxRSSLowBytes)
	whole.MaxRSSBytes = whole.MaxRSSBytes.Max(parts.MaxRSSBytes)
	if whole.MaxRSSSource != record.Exact && !heldOthers {
		whole.MaxRSSBytes = whole.MaxRSSBytes.Min(parts.MaxRSSHighBytes)
	}
	return whole.Ordered()
}

// foldAt is how many final records are held before they are added up into one.
const foldAt = 256

// finishedTasks is what a step keeps of the tasks that have their final record. A launcher can live
// for weeks and start millions, so once there are too many to return they are folded into their sum.
// It has no lock, and belongs to a [stepRecords].
type finishedTasks struct {
	keep          int // the most records that the step returns in its [Result]
	records       []record.Task
	count         int
	counters      record.Sample // the sums of their counters
	outsideCgroup bool          // some used memory that the step's cgroup did not see
}

func (f *finishedTasks) add(final record.Task) {
	if f.count >= f.keep && len(f.records) >= foldAt {
		sum := sumTasks(f.records)
		f.records = []record.Task{{StepKey: sum.StepKey, Request: sum.Request, Outcome: sum.Outcome, Usage: sum.Usage}}
	}
	f.records = append(f.records, final)
	f.count++
	addCountersToTotal(&f.counters, &final.Usage)
}

// sorted returns all the records in the order of listings, or nil if there were too many to keep.
func (f *finishedTasks) sorted() []record.Task {
	if f.count > f.keep {
		return nil
	}
	slices.SortFunc(f.records, func(a, b record.Task) int { return a.Compare(&b) })
	return f.records
}

package outlier

// A rank inside a task has no cgroup, and so no stall times. Its task has them, for all its ranks together.

import (
	"context"
	"maps"
	"slices"
	"sort"

	"github.com/acctd/acctd/record"
)

// borrowStalls gives a part of their task's stalls to the ranks that may have had them: those that moved data or
// faulted pages in, for as long as they did not compute.
func (s *Step) borrowStalls(ctx context.Context, from Histories) error {
	bySteps := map[string]map[string][]int{} // the ranks, by the step and the id of their task
	for i, rank := range s.Ranks {
		if rank.Within != "" && s.spent[i].isLong(s.mayHaveStalled(i)) {
			if bySteps[rank.Step] == nil {
				bySteps[rank.Step] = map[string][]int{}
			}
			bySteps[rank.Step][rank.Within] = append(bySteps[rank.Step][rank.Within], i)
		}
	}
	for _, step := range slices.Sorted(maps.Keys(bySteps)) {
		for history, err := range from.History(ctx, s.queryFor(step, false)) {
			if err != nil {
				return err
			}
			for _, i := range bySteps[step][history.ID] {
				s.borrowFrom(history.Samples, i)
			}
		}
	}
	return nil
}

// mayHaveStalled returns the most time that a rank can have lost to the disk or to reclaim.
func (s *Step) mayHaveStalled(i int) record.Int {
	const leastBytes, leastFaults = 1 << 20, 100
	rank, t := s.Ranks[i], &s.spent[i]
	if rank.ReadBytes.Or(0)+rank.WriteBytes.Or(0) < leastBytes && rank.MajorFaults.Or(0) < leastFaults {
		return record.Int{}
	}
	return record.Known(int64(max(t.elapsedUS-t.runnable(), 0)) + rank.CPUSystemUS.Or(0))
}

func (s *Step) borrowFrom(samples []record.Sample, i int) {
	if len(samples) == 0 {
		return
	}
	t, start := &s.spent[i], millis(s.Ranks[i].Start)
	firstFrom := func(ms int64) int {
		return sort.Search(len(samples), func(at int) bool { return millis(samples[at].At) >= ms })
	}
	var before record.Sample
	if at := firstFrom(start); at > 0 {
		before = samples[at-1]
	}
	after := &samples[min(firstFrom(start+int64(t.elapsedUS/1000)), len(samples)-1)]
	t.memoryStall = record.Known(after.MemoryStallUS.Or(0) - before.MemoryStallUS.Or(0)).Min(s.mayHaveStalled(i))
	t.ioStall = record.Known(min(after.IOStallUS.Or(0)-before.IOStallUS.Or(0), int64(max(t.elapsedUS-t.runnable(), 0))))
}

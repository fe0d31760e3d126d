package outlier

import (
	"maps"
	"slices"

	"github.com/acctd/acctd/record"
)

// findSharedGPUs finds the ranks that take turns on a GPU, on nodes where the step leaves others unused.
func (s *Step) findSharedGPUs() []Finding {
	var members []int
	var evidence Evidence
	for _, node := range slices.Sorted(maps.Keys(s.nodes)) {
		users := map[string][]int{}
		var available int64
		certain := true
		for _, i := range s.nodes[node] {
			rank := s.Ranks[i]
			available, certain = max(available, rank.AvailableGPUs.Or(0)), certain && (rank.GPUList != "" || !rank.Flags.Has(record.GPUPartial))
			for _, uuid := range rank.GPUList.UUIDs() {
				users[uuid] = append(users[uuid], i)
			}
		}
		for _, uuid := range slices.Sorted(maps.Keys(users)) {
			if idle := available - int64(len(users)); certain && idle > 0 && s.anyOverlap(users[uuid]) {
				members, evidence.GPU, evidence.IdleGPUs = append(members, users[uuid]...), uuid, idle
			}
		}
	}
	if len(members) == 0 {
		return nil
	}
	slices.Sort(members)
	f := s.troubleFinding(GPUSharers, SharedGPU, slices.Compact(members))
	f.Value, f.Evidence = record.Known(int64(len(f.Ranks))), evidence
	return []Finding{f}
}

// anyOverlap reports whether some of the ranks ran at the same time as the first.
func (s *Step) anyOverlap(ranks []int) bool {
	first := s.Ranks[ranks[0]]
	return slices.ContainsFunc(ranks[1:], func(i int) bool {
		start, end := first.Start.Max(s.Ranks[i].Start), first.End.Min(s.Ranks[i].End)
		return start.Min(end) == start
	})
}

package outlier

import (
	"maps"
	"slices"

	"github.com/acctd/acctd/record"
)

// kills returns the findings for the ranks that the kernel killed, however few ranks there are.
func (s *Step) kills() []Finding {
	var findings []Finding
	var rest []int
	for _, node := range slices.Sorted(maps.Keys(s.nodes)) {
		killed := slices.DeleteFunc(slices.Clone(s.nodes[node]), func(i int) bool { return !s.Ranks[i].Killed() })
		if s.Nodes() > 1 && len(killed) > 1 && len(killed) == len(s.nodes[node]) {
			findings = append(findings, s.killFinding(OneNode, killed))
		} else {
			rest = append(rest, killed...)
		}
	}
	if len(findings) > maxSingles {
		for _, f := range findings {
			rest = append(rest, f.members...)
		}
		findings = nil
	}
	slices.Sort(rest)
	if len(rest) > maxSingles {
		return append(findings, s.killFinding(Group, rest))
	}
	for _, i := range rest {
		findings = append(findings, s.killFinding(OneRank, []int{i}))
	}
	return findings
}

func (s *Step) killFinding(kind Kind, members []int) Finding {
	f := s.finding(metricWithKey(OOM), kind, High, members)
	f.Value = record.Known(0)
	for _, i := range members {
		f.Value = f.Value.Add(s.Ranks[i].OOMKills)
		f.Since = f.Since.Min(s.Ranks[i].FirstOOMAt)
	}
	return f
}

package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// rise is how a rank's memory changed in the second half of the time up to an OOM kill.
type rise struct {
	rank     *outlier.Rank
	from, to int64
}

func (r rise) grew() bool { return r.to-r.from >= max(8*units.MiB, r.from/10) }

func riseBefore(kill record.Time, rank *outlier.Rank, held []holding) (rise, bool) {
	if rank.End.Known() && !rank.Killed() && millis(rank.End) < millis(kill) {
		return rise{}, false
	}
	halfway := (millis(rank.Start) + millis(kill)) / 2
	r := rise{rank: rank}
	for _, h := range held {
		if h.ms > millis(kill) {
			break
		}
		if r.to = h.bytes; h.ms <= halfway || r.from == 0 {
			r.from = h.bytes
		}
	}
	// The last moments of the first victim fall between polls, but its peak has them.
	if rank.FirstOOMAt == kill && rank.State == record.OutOfMemory {
		r.to = max(r.to, rank.MaxRSSBytes.Or(0))
	}
	return r, r.from > 0
}

// oomStory tells, for the node where it happened first, who was killed, when, and who was growing.
// The kernel kills the largest process, which need not be the one that took the last of the memory.
func (s *step) oomStory() []string {
	var victims []*outlier.Rank
	for _, rank := range s.Ranks {
		if rank.Killed() {
			victims = append(victims, rank)
		}
	}
	if len(victims) == 0 {
		if killed(s.rows) {
			return []string{"The OOM killer hit a process outside the ranks, such as the launcher or an epilog."}
		}
		return nil
	}
	first := slices.MinFunc(victims, func(a, b *outlier.Rank) int {
		const never = 1 << 62
		return cmp.Compare(a.FirstOOMAt.UnixMilli().Or(never), b.FirstOOMAt.UnixMilli().Or(never))
	})
	text := "Memory ran out on " + first.Node
	if first.FirstOOMAt.Known() {
		text += " at " + outlier.Offset(max(millis(first.FirstOOMAt)-millis(s.Start), 0))
	}
	if at := slices.IndexFunc(s.rows, func(row record.Step) bool { return row.Node == first.Node }); at >= 0 && s.rows[at].MemLimitBytes.Or(0) > 0 {
		text += ", under a limit of " + units.Size(s.rows[at].MemLimitBytes.Or(0))
	}
	text += fmt.Sprintf(". The kernel killed a process of rank %d", first.Number)
	if first.MaxRSSBytes.Known() {
		text += ", whose peak was " + peakText(first.Peak)
	}
	story := []string{text + "."}
	if growing := whoGrew(s.course.rises[first.Node], first); growing != "" {
		story = append(story, growing)
	}
	return story
}

func whoGrew(rises []rise, victim *outlier.Rank) string {
	if len(rises) == 0 {
		return ""
	}
	growing := slices.DeleteFunc(slices.Clone(rises), func(r rise) bool { return !r.grew() })
	if len(growing) == 0 {
		return "No poll before the kill shows a rank growing."
	}
	slices.SortStableFunc(growing, func(a, b rise) int { return cmp.Compare(b.to-b.from, a.to-a.from) })
	var parts []string
	for _, r := range growing[:min(len(growing), 2)] {
		parts = append(parts, fmt.Sprintf("rank %d from %s to %s", r.rank.Number, units.Size(r.from), units.Size(r.to)))
	}
	if more := len(growing) - len(parts); more > 0 {
		parts = append(parts, "and "+outlier.Count(more, "other"))
	}
	text := "Growing before the kill: " + strings.Join(parts, ", ") + "."
	if slices.ContainsFunc(rises, func(r rise) bool { return r.rank == victim && !r.grew() }) {
		text += fmt.Sprintf(" Rank %d itself was not growing.", victim.Number)
	}
	return text
}

package outlier

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

func (s *Step) sentence(f *Finding) string {
	if f.Metric == OOM {
		return s.killSentence(f)
	}
	running := !s.Ranks[f.members[0]].State.Final()
	verb := [...]string{"held", "used", "read", "wrote", "ran"}[f.Metric]
	if running {
		verb = [...]string{"has held", "has used", "has read", "has written", "has run"}[f.Metric]
	}
	noun := [...]string{" memory", " CPU time", "", "", " time"}[f.Metric]
	value, median := f.Metric.Format(f.Value.Or(0)), f.Metric.Format(f.Median.Or(0))
	if len(f.members) > 1 {
		value += " each"
	}
	text := fmt.Sprintf("%s %s %s against a median of %s", f.subject(), verb, value, median)
	if f.Ratio != nil && *f.Ratio >= 0.01 && *f.Ratio < 1000 {
		text = fmt.Sprintf("%s %s %s times the median%s (%s against %s)", f.subject(), verb, Times(*f.Ratio), noun, value, median)
	} else if f.Metric == MaxRSS || f.Metric == CPU {
		text = fmt.Sprintf("%s %s %s of%s against a median of %s", f.subject(), verb, value, noun, median)
	}
	if f.fromStart {
		text += ", from the start"
	} else if ms, known := f.SinceMS.Get(); known {
		text += ", from " + Offset(ms)
	}
	switch state := s.Ranks[f.members[0]].State; {
	case len(f.members) == 1 && f.Direction == Low && state == record.Failed:
		text += "; it failed"
	case f.Kind == Root && f.Direction == High:
		text += "; extra load on rank 0 is common"
	case f.Kind == Group:
		text += "; they may have another role"
	}
	return text
}

func (s *Step) killSentence(f *Finding) string {
	text := f.subject() + " was OOM-killed"
	if rank := s.Ranks[f.members[0]]; len(f.members) > 1 {
		text = f.subject() + " had OOM kills"
	} else if rank.State != record.OutOfMemory {
		text = fmt.Sprintf("%s lost %s to the OOM killer", f.subject(), Count(int(max(f.Value.Or(1), 1)), "process"))
	}
	if ms, known := f.SinceMS.Get(); known && f.Value.Or(1) > 1 {
		text += ", the first at " + Offset(ms)
	} else if known {
		text += " at " + Offset(ms)
	}
	return text
}

func (f *Finding) subject() string {
	where := f.Nodes[0]
	if len(f.Nodes) > 1 {
		where = Count(len(f.Nodes), "node")
	}
	switch {
	case len(f.Ranks) == 1:
		return fmt.Sprintf("rank %d on %s", f.Ranks[0], where)
	case f.Kind == OneNode:
		return fmt.Sprintf("node %s (ranks %s)", where, RankList(f.Ranks))
	default:
		return fmt.Sprintf("%s (%s) on %s", Count(len(f.Ranks), "rank"), RankList(f.Ranks), where)
	}
}

// RankList writes rising rank numbers as ranges, such as "0-3, 8", and cuts a long list short.
func RankList(ranks []int64) string {
	var parts []string
	for start, end := 0, 0; start < len(ranks); start = end {
		if len(parts) == 4 {
			parts = append(parts, "...")
			break
		}
		for end = start + 1; end < len(ranks) && ranks[end] <= ranks[end-1]+1; {
			end++
		}
		part := strconv.FormatInt(ranks[start], 10)
		if ranks[end-1] > ranks[start] {
			part += "-" + strconv.FormatInt(ranks[end-1], 10)
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}

// Times writes a ratio with the digits that matter.
func Times(ratio float64) string {
	switch {
	case ratio >= 9.95:
		return strconv.FormatFloat(ratio, 'f', 0, 64)
	case ratio >= 1.45:
		return strconv.FormatFloat(ratio, 'f', 1, 64)
	default:
		return strconv.FormatFloat(ratio, 'f', 2, 64)
	}
}

// Offset writes a time from the start of a step, with tenths of a second in the first minute.
func Offset(ms int64) string {
	if ms < 60_000 {
		return fmt.Sprintf("%s.%d", units.Clock(ms/1000), ms%1000/100)
	}
	return units.Clock(ms / 1000)
}

// Count writes a number of things, such as "1 rank" or "10,000 ranks".
func Count(n int, thing string) string {
	digits := []byte(strconv.Itoa(n))
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = slices.Insert(digits, at, ',')
	}
	switch {
	case n == 1:
	case strings.HasSuffix(thing, "s"):
		thing += "es"
	default:
		thing += "s"
	}
	return string(digits) + " " + thing
}

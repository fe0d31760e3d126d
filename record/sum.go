package record

import (
	"cmp"
	"math"
	"slices"
)

// part is a task of a step, or a step of a job.
type part struct {
	Outcome
	Usage
	cgroup string // parts that name one cgroup carry that cgroup's peak, not their own
}

func (p *part) startMS() int64 { return p.Start.ms.Or(math.MinInt64) }
func (p *part) endMS() int64   { return p.End.ms.Or(math.MaxInt64) }

// sum adds up parts, which it reorders. Their peaks add only where they overlap in time.
func sum(parts []part) (Outcome, Usage) {
	slices.SortStableFunc(parts, func(a, b part) int { return cmp.Compare(a.startMS(), b.startMS()) })
	outcome, total := parts[0].Outcome, parts[0].Usage
	for i := range parts[1:] {
		outcome = outcome.merge(parts[i+1].Outcome)
		total = total.addCounters(parts[i+1].Usage)
	}
	total.MaxSharedBytes, total.MaxChargedBytes, total.MaxProcesses = Int{}, Int{}, Int{}
	for start, n := 0, 0; start < len(parts); start += n {
		n = overlapping(parts[start:])
		wave := peaksTogether(parts[start : start+n])
		if start == 0 {
			total.Peak = wave.Peak
		}
		total.Peak = total.then(wave.Peak)
		total.MaxSharedBytes = total.MaxSharedBytes.Max(wave.MaxSharedBytes)
		total.MaxChargedBytes = total.MaxChargedBytes.Max(wave.MaxChargedBytes)
		total.MaxProcesses = total.MaxProcesses.Max(wave.MaxProcesses)
	}
	return outcome, total
}

// overlapping returns how many of the first parts, which are in order of start, form a chain of overlaps.
func overlapping(parts []part) int {
	end, n := parts[0].endMS(), 1
	for ; n < len(parts) && (parts[n].startMS() < end || parts[n].Start == parts[n-1].Start); n++ {
		end = max(end, parts[n].endMS())
	}
	return n
}

// peaksTogether returns the peaks of parts that may all have run at once.
func peaksTogether(parts []part) Usage {
	var peaks []Peak
	byCgroup := map[string]int{}
	all := Usage{MaxSharedBytes: Known(0), MaxChargedBytes: Known(0), MaxProcesses: Known(0)}
	for i := range parts {
		p := &parts[i]
		all.MaxSharedBytes = all.MaxSharedBytes.Add(p.MaxSharedBytes)
		all.MaxChargedBytes = all.MaxChargedBytes.Add(p.MaxChargedBytes)
		all.MaxProcesses = all.MaxProcesses.Add(p.MaxProcesses)
		if at, seen := byCgroup[p.cgroup]; seen {
			peaks[at] = peaks[at].then(p.Peak)
			continue
		}
		if p.cgroup != "" {
			byCgroup[p.cgroup] = len(peaks)
		}
		peaks = append(peaks, p.Peak)
	}
	all.Peak = peaks[0]
	for _, peak := range peaks[1:] {
		all.Peak = all.beside(peak)
	}
	return all
}

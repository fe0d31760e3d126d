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

// sumTasks adds up the tasks of one step and node, which it reorders.
func sumTasks(figures []Figure, tasks []part) (Outcome, Usage) {
	outcome, total := sum(figures, tasks)
	for i := range figures {
		// Each task saw the whole node, so a sum would count the node once for each of them.
		if f := &figures[i]; f.Scope == ScopeNode && f.usage.exists {
			var most Int
			for j := range tasks {
				most = most.Max(*f.InUsage(&tasks[j].Usage))
			}
			*f.InUsage(&total) = most
		}
	}
	return outcome, total
}

// sum adds up parts, which it reorders. Their peaks add only where they overlap in time.
func sum(figures []Figure, parts []part) (Outcome, Usage) {
	slices.SortStableFunc(parts, func(a, b part) int { return cmp.Compare(a.startMS(), b.startMS()) })
	outcome, total := parts[0].Outcome, parts[0].Usage
	for i := 1; i < len(parts); i++ {
		outcome = outcome.merge(parts[i].Outcome)
		total.FirstOOMAt = total.FirstOOMAt.Min(parts[i].FirstOOMAt)
		total.CPUList = total.CPUList.With(parts[i].CPUList)
		total.GPUList = total.GPUList.With(parts[i].GPUList)
	}
	total.Waiting, total.WaitingSince = "", Time{}
	waves := inWaves(parts)
	for i := range figures {
		f := &figures[i]
		switch {
		case !f.usage.exists:
		case f.Kind == KindCounter:
			*f.InUsage(&total) = f.total(parts)
		default:
			var most Int
			for _, wave := range waves {
				most = most.Max(f.total(wave))
			}
			*f.InUsage(&total) = most
		}
	}
	// MaxRSS has bounds and a source, which a plain peak lacks.
	total.Peak = peakTogether(waves[0])
	left := sharedLeft{all: Known(0), byCgroup: map[string]int64{}}
	for i, wave := range waves[1:] {
		left.add(waves[i])
		total.Peak = total.then(left.widen(peakTogether(wave), wave))
	}
	total.MaxNeededBytes = neededTogether(waves)
	total.MaxMappedBytes = mappedTogether(parts, &total)
	return outcome, total
}

// neededTogether returns the most that one wave needed. A part that lacks the figure counts with its MaxRSS, as
// a small helper may. If such a part is the largest, the figure is unknown.
func neededTogether(waves [][]part) Int {
	var most, largestKnown, largestLacking Int
	for _, wave := range waves {
		var all int64
		byCgroup := map[string]int64{}
		for i := range wave {
			p := &wave[i]
			largestKnown = largestKnown.Max(p.MaxNeededBytes)
			if !p.MaxNeededBytes.Known() {
				largestLacking = largestLacking.Max(p.MaxRSSBytes)
			}
			needed, counted := p.MaxNeededBytes.Max(p.MaxRSSBytes).Or(0), byCgroup[p.cgroup]
			all += max(needed-counted, 0)
			if p.cgroup != "" {
				byCgroup[p.cgroup] = max(needed, counted)
			}
		}
		most = most.Max(Known(all))
	}
	if !largestKnown.Known() || largestLacking.Or(0) > largestKnown.Or(0) {
		return Int{}
	}
	return most
}

// mappedTogether lowers the sum of the parts' mapped files to what their need leaves room for, since they often
// map the same ones.
func mappedTogether(parts []part, total *Usage) Int {
	var largest Int
	for i := range parts {
		largest = largest.Max(parts[i].MaxMappedBytes)
	}
	if !largest.Known() || !total.MaxNeededBytes.Known() {
		return total.MaxMappedBytes
	}
	return total.MaxMappedBytes.Min(largest.Max(Known(total.MaxNeededBytes.Or(0) - total.MaxRSSBytes.Or(0))))
}

// sharedLeft is the most shared memory that earlier parts can have left behind. Such memory stays charged
// to the cgroup that made it, so the peak of a later part lacks it unless that is the peak of this cgroup.
type sharedLeft struct {
	all      Int
	byCgroup map[string]int64
}

func (l *sharedLeft) add(wave []part) {
	for i := range wave {
		if p := &wave[i]; p.Flags.Has(SharedLeft) {
			l.all = l.all.Add(p.MaxSharedBytes)
			l.byCgroup[p.cgroup] += p.MaxSharedBytes.Or(0)
		}
	}
}

// widen allows for that memory in the peak of a later wave. Nothing tells when it was freed, so only the
// upper bound rises.
func (l *sharedLeft) widen(peak Peak, wave []part) Peak {
	uncounted := l.all
	if cgroup := wave[0].cgroup; cgroup != "" {
		uncounted = uncounted.Add(Known(-l.byCgroup[cgroup]))
	}
	if uncounted != Known(0) && peak.MaxRSSBytes.Known() {
		peak.MaxRSSHighBytes = peak.MaxRSSHighBytes.Add(uncounted)
		peak.MaxRSSSource = peak.MaxRSSSource.worse(Estimate)
	}
	return peak
}

// total adds up one figure of the parts.
func (f *Figure) total(parts []part) Int {
	total := *f.InUsage(&parts[0].Usage)
	for i := 1; i < len(parts); i++ {
		total = f.Add(total, *f.InUsage(&parts[i].Usage))
	}
	return total
}

// inWaves splits parts, which are in order of start, into groups that do not overlap one another.
func inWaves(parts []part) [][]part {
	var waves [][]part
	for len(parts) > 0 {
		n := overlapping(parts)
		waves = append(waves, parts[:n])
		parts = parts[n:]
	}
	return waves
}

// overlapping returns how many of the first parts, which are in order of start, form a chain of overlaps.
func overlapping(parts []part) int {
	end, n := parts[0].endMS(), 1
	for ; n < len(parts) && (parts[n].startMS() < end || parts[n].Start == parts[n-1].Start); n++ {
		end = max(end, parts[n].endMS())
	}
	return n
}

// peakTogether returns the MaxRSS of parts that may all have run at once.
func peakTogether(parts []part) Peak {
	var peaks []Peak
	byCgroup := map[string]int{}
	for i := range parts {
		p := &parts[i]
		if at, seen := byCgroup[p.cgroup]; seen {
			peaks[at] = peaks[at].then(p.Peak)
			continue
		}
		if p.cgroup != "" {
			byCgroup[p.cgroup] = len(peaks)
		}
		peaks = append(peaks, p.Peak)
	}
	all := peaks[0]
	for _, peak := range peaks[1:] {
		all = all.beside(peak)
	}
	return all
}

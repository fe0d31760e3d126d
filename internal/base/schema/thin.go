package schema

import (
	"cmp"
	"slices"

	"github.com/acctd/acctd/record"
)

// SentSamples is the most samples in a history that goes to a database for all nodes.
const SentSamples = 128

// Thin sorts samples by time and reduces them, in place, to at most limit, which is 4 or more. It
// keeps the first, the last, and the one with the most memory in each stretch of time. The stretches
// are a power of two long and aligned, so thinning again never wears down the older part.
func Thin(samples []record.Sample, limit int) []record.Sample {
	samples = inOrder(samples)
	if len(samples) <= limit {
		return samples
	}
	last := len(samples) - 1
	shift := 0
	for uint64(at(&samples[last])>>shift-at(&samples[0])>>shift) >= uint64(limit-2) {
		shift++
	}
	kept := samples[:2]
	for i := 2; i < last; i++ {
		s, best := &samples[i], &kept[len(kept)-1]
		if at(s)>>shift != at(best)>>shift {
			kept = append(kept, *s)
		} else if s.RSSBytes.Or(-1) >= best.RSSBytes.Or(-1) {
			*best = *s
		}
	}
	return append(kept, samples[last])
}

func at(s *record.Sample) int64 { return s.At.UnixMilli().Or(0) }

// inOrder sorts samples and keeps one for each instant: the last, with the most memory seen then.
func inOrder(samples []record.Sample) []record.Sample {
	rising := 1
	for rising < len(samples) && at(&samples[rising-1]) < at(&samples[rising]) {
		rising++
	}
	if rising >= len(samples) {
		return samples
	}
	slices.SortStableFunc(samples, func(a, b record.Sample) int { return cmp.Compare(at(&a), at(&b)) })
	kept := samples[:1]
	for _, s := range samples[1:] {
		if previous := &kept[len(kept)-1]; at(previous) == at(&s) {
			s.RSSBytes = s.RSSBytes.Max(previous.RSSBytes)
			*previous = s
		} else {
			kept = append(kept, s)
		}
	}
	return kept
}

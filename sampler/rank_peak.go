package sampler

// A rank has no cgroup, so its counter has what its own threads took and freed. That is its memory, unless somebody
// else did either for it: the kernel in reclaim or khugepaged, a peer that writes into it, or the last user of a
// shared segment. Such changes leave a remainder when all of the rank's processes have gone.

import (
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler/internal/peak"
)

// negligible returns by how much a peak may be off, and still count as exact.
func negligible(peakBytes int64) int64 { return max(2<<20, peakBytes/50) }

// remainder is what a rank's counter has of anonymous memory. Shared memory may outlive its taker, and has bounds
// of its own.
func remainder(rank *peak.Rank) int64 { return rank.Memory.Total - rank.Memory.Shared }

func returnedToZero(rank *peak.Rank) bool {
	return abs(remainder(rank)) <= negligible(rank.Memory.Peak)
}

// rankPeak returns the peak of a rank that runs, or that is over.
func rankPeak(rank *peak.Rank, p *RankPoll, over bool) record.Peak {
	memory := &rank.Memory
	if !memory.Updated {
		return record.Peak{}
	}
	// Unseen is what the counter may lack at the peak, and extra what it may have had too much.
	unseen, extra := rank.SharedUnder, rank.SharedOver
	best := memory.Peak + rank.SharedUnder
	if over && rank.Live <= 0 {
		unseen += max(-remainder(rank), 0)
		extra += max(remainder(rank), 0)
		best += max(-remainder(rank), 0) // it has freed these pages, so it did hold them
	}
	found := record.Peak{
		MaxRSSBytes: record.Known(best), MaxRSSSource: record.Exact,
		MaxRSSLowBytes: record.Known(max(memory.Low-extra, 0)), MaxRSSHighBytes: record.Known(memory.High + unseen),
	}
	if max(unseen, extra) > negligible(best) {
		found.MaxRSSSource = record.Estimate
	}
	// In these cases the remainder proves nothing. Under a limit, ranks push each other's pages to swap, and those
	// errors can cancel out.
	unproved := rank.Missed || p.Flags.Has(record.Swapped) || (over && rank.Live > 0)
	if unproved {
		found.MaxRSSSource = record.Estimate
		found.MaxRSSLowBytes, found.MaxRSSHighBytes = record.Known(0), p.Peak.MaxRSSHighBytes
	}
	// No rank holds more than its task. The task was polled a moment earlier, so that holds only once the rank is over.
	if most := p.Peak.MaxRSSHighBytes; over && found.IsEstimate() && most.Known() && most.Or(0) >= found.MaxRSSLowBytes.Or(0) {
		found.MaxRSSBytes = found.MaxRSSBytes.Min(most)
		found.MaxRSSHighBytes = found.MaxRSSHighBytes.Min(most)
	}
	return found.Ordered()
}

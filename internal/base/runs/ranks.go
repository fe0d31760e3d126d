package runs

import (
	"cmp"
	"slices"

	"github.com/acctd/acctd/record"
)

// Ranks is a set of ranks. It holds ranges, so a launcher that counts up to a million takes as much room
// as one that starts a single rank. The unknown rank is -1.
type Ranks []RankRange

// RankRange is the first and the last of some ranks that follow one another.
type RankRange [2]int64

// Has reports whether the set holds a rank.
func (r Ranks) Has(rank record.Int) bool {
	n := rank.Or(-1)
	at := r.firstReaching(n)
	return at < len(r) && r[at][0] <= n
}

// firstReaching returns the index of the first range that ends at n or later.
func (r Ranks) firstReaching(n int64) int {
	at, _ := slices.BinarySearchFunc(r, n, func(a RankRange, n int64) int { return cmp.Compare(a[1], n) })
	return at
}

// Add adds one rank.
func (r *Ranks) Add(rank record.Int) { r.AddRange(rank.Or(-1), rank.Or(-1)) }

// AddRange adds the ranks from first to last.
func (r *Ranks) AddRange(first, last int64) {
	from := r.firstReaching(first - 1)
	to := from
	for ; to < len(*r) && (*r)[to][0]-1 <= last; to++ {
		first = min(first, (*r)[to][0])
		last = max(last, (*r)[to][1])
	}
	*r = slices.Replace(*r, from, to, RankRange{first, last})
}

// Coarsen fills the smallest gaps until at most limit ranges are left. The set then holds ranks that
// never came. One of those would begin a new launch, which is safer than merging two.
func (r *Ranks) Coarsen(limit int) {
	for len(*r) > limit {
		ranges := *r
		gapAfter := func(i int) int64 { return ranges[i+1][0] - ranges[i][1] }
		smallest := 0
		for i := range len(ranges) - 1 {
			if gapAfter(i) < gapAfter(smallest) {
				smallest = i
			}
		}
		r.AddRange(ranges[smallest][1], ranges[smallest+1][0])
	}
}

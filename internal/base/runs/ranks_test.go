package runs

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/acctd/acctd/record"
)

func TestRanksHoldWhatWasAdded(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var ranks Ranks
	added := map[int64]bool{}
	for range 400 {
		n := random.Int64N(60)
		ranks.Add(record.Known(n))
		added[n] = true
		coarse := slices.Clone(ranks)
		coarse.Coarsen(3)
		for n := range int64(61) {
			if ranks.Has(record.Known(n)) != added[n] || (added[n] && !coarse.Has(record.Known(n))) || len(coarse) > 3 {
				t.Fatalf("rank %d in %v and %v", n, ranks, coarse)
			}
		}
	}
	if len(ranks) != 1 || ranks.Has(record.Int{}) {
		t.Errorf("all ranks are %v", ranks)
	}
}

package schema

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/acctd/acctd/record"
)

func TestThinKeepsEndsAndPeak(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		limit, ms := 4+r.IntN(60), r.Int64N(1<<41)
		var all, kept []record.Sample
		for range 1 + r.IntN(8) { // thinned again and again, as folding does
			for range 1 + r.IntN(100) {
				ms += 1 + r.Int64N(1<<r.IntN(16))
				sample := record.Sample{At: record.AtUnixMilli(record.Known(ms)), RSSBytes: record.Known(r.Int64())}
				all, kept = append(all, sample), append(kept, sample, sample)
			}
			r.Shuffle(len(kept), func(i, j int) { kept[i], kept[j] = kept[j], kept[i] })
			kept = Thin(kept, limit)
		}
		peak := slices.MaxFunc(all, func(a, b record.Sample) int { return int((a.RSSBytes.Or(0) - b.RSSBytes.Or(0)) >> 1) })
		switch {
		case len(kept) > limit, len(all) <= limit && !slices.Equal(kept, all):
			t.Fatalf("%d samples became %d under a limit of %d", len(all), len(kept), limit)
		case kept[0] != all[0], kept[len(kept)-1] != all[len(all)-1], !slices.Contains(kept, peak):
			t.Fatal("an end or the peak is gone")
		case !slices.Equal(kept, slices.DeleteFunc(all, func(s record.Sample) bool { return !slices.Contains(kept, s) })):
			t.Fatal("samples were altered, repeated or reordered")
		}
	}
}

package sinks

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/acctd/acctd/record"
)

func sampleOf(id string, ms int64, read record.Int) Sample {
	return Sample{TaskSample: record.TaskSample{ID: id, Sample: record.Sample{At: record.AtUnixMilli(record.Known(ms)), ReadBytes: read}}}
}

func TestBatchBoundariesChangeNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var whole []Sample
		var ms int64
		for range rapid.IntRange(0, 30).Draw(t, "samples") {
			ms += rapid.Int64Range(0, 3).Draw(t, "gap")
			s := sampleOf(rapid.SampledFrom([]string{"a", "b", ""}).Draw(t, "id"), ms, record.Int{})
			if rapid.Bool().Draw(t, "known") {
				s.ReadBytes = record.Known(rapid.Int64Min(0).Draw(t, "read"))
			}
			s.Final = rapid.IntRange(0, 9).Draw(t, "final") == 9
			whole = append(whole, s)
		}
		parts := slices.Clone(whole)
		want := link(whole, nil)
		var memo []byte
		for part := range slices.Chunk(parts, rapid.IntRange(1, 5).Draw(t, "batch")) {
			memo = link(part, memo)
		}
		if !slices.Equal(parts, whole) || !maps.Equal(readMemo(memo), readMemo(want)) {
			t.Fatalf("in parts %v, at once %v", parts, whole)
		}
	})
}

func TestLink(t *testing.T) {
	samples := []Sample{
		sampleOf("lost", 0, record.Known(1)),
		sampleOf("a", 1e9, record.Known(5)), sampleOf("a", 1e9+1000, record.Int{}), sampleOf("a", 1e9+1000, record.Known(9)),
	}
	samples[3].Final = true
	left := readMemo(link(samples, nil))
	if last := samples[3]; last.Before.ReadBytes != record.Known(5) || last.At.UnixMilli() != record.Known(1e9+1001) {
		t.Errorf("want the last known counter and a time of its own: %+v", last)
	}
	if samples[1].Before.At.Known() || len(left) != 0 {
		t.Errorf("the first sample follows %+v; the memo keeps %v", samples[1].Before, left)
	}
}

func FuzzMemo(f *testing.F) {
	f.Add(link([]Sample{sampleOf("a", 1, record.Known(2))}, nil))
	f.Fuzz(func(t *testing.T, memo []byte) {
		if last := readMemo(link([]Sample{sampleOf("a", 1, record.Int{})}, memo)); !last["a"][0].Known() {
			t.Errorf("after the memo %x the task is not remembered", memo)
		}
	})
}

package sinks

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/acctd/acctd/record"
)

func sampleOf(id string, ms int64, read record.Int) Sample {
	sample := record.Sample{At: record.AtUnixMilli(record.Known(ms)), ReadBytes: read}
	return Sample{TaskSample: record.TaskSample{ID: id, Sample: sample}}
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
		want := fillDeltas(whole, nil)
		var stored []byte
		for part := range slices.Chunk(parts, rapid.IntRange(1, 5).Draw(t, "batch")) {
			stored = fillDeltas(part, stored)
		}
		if !slices.Equal(parts, whole) || !maps.Equal(decodeDeltaState(stored), decodeDeltaState(want)) {
			t.Fatalf("in parts %v, at once %v", parts, whole)
		}
	})
}

func TestFillDeltas(t *testing.T) {
	samples := []Sample{
		sampleOf("lost", 0, record.Known(1)),
		sampleOf("a", 1e9, record.Known(5)),
		sampleOf("a", 1e9+1000, record.Int{}),
		sampleOf("a", 1e9+1000, record.Known(9)),
	}
	samples[3].Final = true
	left := decodeDeltaState(fillDeltas(samples, nil))
	if last := samples[3]; last.Before.ReadBytes != record.Known(5) || last.At.UnixMilli() != record.Known(1e9+1001) {
		t.Errorf("want the last known counter and a time of its own: %+v", last)
	}
	if samples[1].Before.At.Known() || len(left) != 0 {
		t.Errorf("the first sample follows %+v; the state keeps %v", samples[1].Before, left)
	}
}

// Stores hold these bytes, so they can never change.
func TestStoredDeltaState(t *testing.T) {
	const stored = "\x01\x01a\xe9\a\x02\x00\xad\x02\x01"
	first := sampleOf("a", 1000, record.Known(300))
	first.CPUUserUS = record.Known(1)
	first.WriteBytes = record.Known(0)
	if got := string(fillDeltas([]Sample{first}, nil)); got != stored {
		t.Errorf("got %q, want %q", got, stored)
	}
	next := []Sample{sampleOf("a", 2000, record.Known(400))}
	fillDeltas(next, []byte(stored))
	if next[0].Before != first.Sample {
		t.Errorf("got %+v, want %+v", next[0].Before, first.Sample)
	}
}

func FuzzDeltaState(f *testing.F) {
	f.Add(fillDeltas([]Sample{sampleOf("a", 1, record.Known(2))}, nil))
	f.Fuzz(func(t *testing.T, stored []byte) {
		last := decodeDeltaState(fillDeltas([]Sample{sampleOf("a", 1, record.Int{})}, stored))
		if !last["a"].atMS.Known() {
			t.Errorf("after the state %x the task is not remembered", stored)
		}
	})
}

package blob

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/record"
)

func randomInt(r *rand.Rand) record.Int {
	choices := []record.Int{{}, record.Known(0), record.Known(-1), record.Known(math.MinInt64), record.Known(math.MaxInt64), record.Known(r.Int64())}
	return choices[r.IntN(len(choices))]
}

func randomSample(r *rand.Rand) record.Sample {
	var sample record.Sample
	for slot := range schema.Slots() {
		schema.SetSlot(&sample, slot, randomInt(r))
	}
	return sample
}

func TestEveryFigureFits(t *testing.T) {
	if schema.Slots() > maxSlots {
		t.Errorf("samples have %d slots, and the encoding has room for %d", schema.Slots(), maxSlots)
	}
}

// These bytes are a history from the first release's store.
func TestFixedEncodingIsRead(t *testing.T) {
	data, _ := hex.DecodeString("01FFFFFF0180A0D5EDEE668080BD89038080800880C086768080B88E03F613DE09F69715A41F5402" +
		"EB03D00F80808F01FFBF6AFEDF76CAB4028C887B92AB24")
	want := []record.Sample{schematest.Sample(0, 0), schematest.Sample(0, 1)}
	schematest.AsFirstRelease(nil, nil, []record.History{{Samples: want}})
	if got, err := AppendSamples(nil, data); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestSlotsOfALaterReleaseAreSkipped(t *testing.T) {
	const timeAndRSS, later = 0b11, 1<<40 | 1<<(maxSlots-1)
	data := appendMasks([]byte{growingEncoding}, masks{changed: timeAndRSS | later, flipped: timeAndRSS | later})
	for _, change := range []int64{1000, 7, 1 << 50, -5} {
		data = binary.AppendVarint(data, change)
	}
	data = appendMasks(data, masks{changed: timeAndRSS | 1<<40})
	for _, change := range []int64{500, 2, 99} {
		data = binary.AppendVarint(data, change)
	}
	want := []record.Sample{
		{At: record.AtUnixMilli(record.Known(1000)), RSSBytes: record.Known(7)},
		{At: record.AtUnixMilli(record.Known(1500)), RSSBytes: record.Known(9)},
	}
	if got, err := AppendSamples(nil, data); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestSleepingTaskTakesThreeBytes(t *testing.T) {
	sample := schematest.Sample(0, 0)
	var history History
	history.Add(sample)
	before := len(history.Bytes())
	sample.At = schematest.At(5)
	history.Add(sample)
	if size := len(history.Bytes()) - before; size != 3 {
		t.Errorf("it takes %d", size)
	}
}

func TestRoundTrip(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	ids := []string{"", "short", strings.Repeat("a1", 16), strings.Repeat("0f", 16), strings.Repeat("A1", 16), strings.Repeat("zz", 16)}
	var got record.Poll // reused, as a fold does
	for range 500 {
		want := record.Poll{StepKey: schematest.Key("42", "n1"), Name: "a\x00\xffname", Total: randomSample(r)}
		var history History
		var samples []record.Sample
		for range 1 + r.IntN(8) {
			sample := randomSample(r)
			want.Tasks = append(want.Tasks, record.TaskSample{ID: ids[r.IntN(len(ids))], Rank: randomInt(r), Final: r.IntN(2) == 0, Sample: sample})
			samples = append(samples, sample)
			history.Add(sample)
		}
		data := AppendPoll(nil, &want)
		if err := ReadPoll(&got, data); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v\nwant %+v", got, err, want)
		}
		if cut := r.IntN(len(data)); ReadPoll(&got, data[:cut]) == nil {
			t.Fatalf("a poll that was cut to %d of %d bytes was read", cut, len(data))
		}
		if back, err := AppendSamples(nil, history.Bytes()); err != nil || !slices.Equal(back, samples) {
			t.Fatalf("got %+v, %v\nwant %+v", back, err, samples)
		}
	}
}

func FuzzRead(f *testing.F) {
	poll := schematest.Poll(schematest.Tasks(schematest.Key("42", "n1"), 2, 0), 5)
	var history History
	history.Add(poll.Total, poll.Tasks[0].Sample)
	f.Add(AppendPoll(nil, &poll))
	f.Add(history.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second record.Poll
		if ReadPoll(&first, data) == nil {
			if err := ReadPoll(&second, AppendPoll(nil, &first)); err != nil || !reflect.DeepEqual(first, second) {
				t.Fatalf("%+v became %+v, %v", first, second, err)
			}
		}
		samples, _ := AppendSamples(nil, data)
		var history History
		history.Add(samples...)
		if again, err := AppendSamples(nil, history.Bytes()); err != nil || !slices.Equal(again, samples) {
			t.Fatalf("%+v became %+v, %v", samples, again, err)
		}
		if thinned := schema.Thin(samples, 4); len(thinned) > 4 {
			t.Fatalf("thinning left %d samples", len(thinned))
		}
	})
}

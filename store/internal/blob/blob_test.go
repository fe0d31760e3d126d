package blob

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/internal/base/schema/schematest"
	"github.com/acctd/acctd/record"
)

func randomInt(r *rand.Rand) record.Int {
	choices := []record.Int{{}, record.Known(0), record.Known(-1), record.Known(math.MinInt64), record.Known(math.MaxInt64), record.Known(r.Int64())}
	return choices[r.IntN(len(choices))]
}

func randomSample(r *rand.Rand) record.Sample {
	var figures schema.Figures
	for i := range figures {
		figures[i] = randomInt(r)
	}
	return figures.Sample()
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

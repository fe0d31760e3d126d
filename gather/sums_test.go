package gather

import (
	"testing"

	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/gather/internal/sums"
	"github.com/acctd/acctd/record"
)

func TestEverySampledCounterReachesTotalsAndRecovery(t *testing.T) {
	for _, f := range record.Figures() {
		if f.Kind != record.KindCounter || f.Scope != record.ScopeTask || f.InSample(new(record.Sample)) == nil {
			continue
		}
		var ended, row record.Usage
		var running, unread record.Sample
		*f.InUsage(&ended) = record.Known(3)
		*f.InSample(&running) = record.Known(4)
		var finished sums.Finished
		finished.Add(record.Task{Usage: ended}, true)
		total := finished.Counters
		sums.AddSample(&total, &running)
		sums.AddSample(&total, &unread)
		if got := *f.InSample(&total); got != record.Known(7) {
			t.Errorf("the total of %s is %v", f.Key, got)
		}

		*f.InUsage(&row) = record.Known(2)
		replay := &journal.Replay{Peaks: map[string]record.Usage{"id": ended}}
		for want, last := range map[int64]record.Sample{3: unread, 4: running} {
			prior := priorUsage(replay, "id", row, last)
			if got := *f.InUsage(&prior); got != record.Known(want) {
				t.Errorf("%s is recovered as %v, want %d", f.Key, got, want)
			}
		}
	}
}

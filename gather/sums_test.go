package gather

import (
	"testing"

	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/record"
)

func TestFinishedTasksAreFoldedOnceTooManyToReturn(t *testing.T) {
	const wanted = 1000
	kept := finishedTasks{keep: wanted}
	for count := 1; count <= 3*wanted; count++ {
		kept.add(record.Task{Usage: record.Usage{CPUUserUS: record.Known(2)}})
		if count == wanted && len(kept.sorted()) != wanted {
			t.Fatalf("it kept %d of %d records", len(kept.sorted()), wanted)
		}
	}
	cpu := sumTasks(kept.records).CPUUserUS
	if len(kept.records) > foldAt || kept.sorted() != nil || cpu != record.Known(6*wanted) {
		t.Errorf("it holds %d records with %v µs, and returns %d", len(kept.records), cpu, len(kept.sorted()))
	}
}

func TestEverySampledCounterReachesTotalsAndRecovery(t *testing.T) {
	for _, f := range sampledFigures() {
		if f.Kind != record.KindCounter || f.Scope != record.ScopeTask {
			continue
		}
		var ended, row record.Usage
		var running, unread, total record.Sample
		*f.InUsage(&ended) = record.Known(3)
		*f.InSample(&running) = record.Known(4)
		addCountersToTotal(&total, &ended)
		addToTotal(&total, &running)
		addToTotal(&total, &unread)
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

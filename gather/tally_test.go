package gather

import (
	"testing"

	"github.com/acctd/acctd/record"
)

func TestTallyFoldsWhatNobodyWants(t *testing.T) {
	const wanted = 1000
	kept := tally{wanted: wanted}
	for count := 1; count <= 3*wanted; count++ {
		kept.add(record.Task{Usage: record.Usage{CPUUserUS: record.Known(2)}}, false)
		if count == wanted && len(kept.all()) != wanted {
			t.Fatalf("it kept %d of %d records", len(kept.all()), wanted)
		}
	}
	if cpu := sumTasks(kept.records).CPUUserUS; len(kept.records) > foldAt || kept.all() != nil || cpu != record.Known(6*wanted) {
		t.Errorf("it holds %d records with %v µs, and returns %d", len(kept.records), cpu, len(kept.all()))
	}
}

package sums

import (
	"testing"

	"github.com/acctd/acctd/record"
)

func TestFinishedTasksAreFoldedOnceTooManyToReturn(t *testing.T) {
	const wanted = 1000
	kept := Finished{Keep: wanted}
	for count := 1; count <= 3*wanted; count++ {
		kept.Add(record.Task{Usage: record.Usage{CPUUserUS: record.Known(2)}}, true)
		if count == wanted && len(kept.Sorted()) != wanted {
			t.Fatalf("it kept %d of %d records", len(kept.Sorted()), wanted)
		}
	}
	cpu := Tasks(kept.Records).CPUUserUS
	if len(kept.Records) > foldAt || kept.Sorted() != nil || cpu != record.Known(6*wanted) {
		t.Errorf("it holds %d records with %v µs, and returns %d", len(kept.Records), cpu, len(kept.Sorted()))
	}
}

func TestOnlyLostFiguresMakeASumUnknown(t *testing.T) {
	measured := record.Task{Usage: record.Usage{CPUUserUS: record.Known(2), CPUSystemUS: record.Known(1)}}
	measured.State = record.Completed
	for name, c := range map[string]struct {
		other record.Outcome
		want  record.Int
	}{
		"not polled yet": {record.Outcome{State: record.Running, Flags: record.Flags{record.NotMoved}}, record.Known(3)},
		"never ran":      {record.Outcome{State: record.Failed}, record.Known(3)},
		"lost":           {record.Outcome{State: record.Failed, Flags: record.Flags{record.CgroupLost}}, record.Int{}},
	} {
		sum := Tasks([]record.Task{measured, {Outcome: c.other}})
		if sum.CPUUS() != c.want || sum.State != c.other.State || sum.Tasks != 2 {
			t.Errorf("%s: got %+v", name, sum)
		}
	}
}

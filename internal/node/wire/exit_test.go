package wire

import (
	"reflect"
	"testing"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/record"
)

func TestExitCarriesEveryFigure(t *testing.T) {
	now := time.Now()
	sent := gather.Exit{Code: record.Known(3), At: record.At(now), State: record.Timeout}
	used := reflect.ValueOf(&sent.Used).Elem()
	for i := range used.NumField() {
		used.Field(i).Set(reflect.ValueOf(record.Known(int64(i + 1))))
	}
	if got := ExitOf("id", sent).Plausible(now); !reflect.DeepEqual(got, sent) {
		t.Errorf("got %+v, want %+v", got, sent)
	}
}

func TestImpossibleExitIsUnknown(t *testing.T) {
	now := time.Now()
	claim := Exit{
		ExitCode: record.Known(25600), Signal: record.Known(0), End: record.At(now.Add(time.Hour)), State: record.Running,
		ReadBytes: record.Known(-1), CPUUserUS: record.Known(1 << 62),
	}
	if got := claim.Plausible(now); !reflect.DeepEqual(got, gather.Exit{At: record.At(now)}) {
		t.Errorf("got %+v", got)
	}
}

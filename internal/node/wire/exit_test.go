package wire

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/record"
)

// setFigures gives each number in a struct, at any depth, the next value.
func setFigures(value reflect.Value, next func() int64) {
	if figure, ok := value.Addr().Interface().(*record.Int); ok {
		*figure = record.Known(next())
		return
	}
	for i := 0; value.Kind() == reflect.Struct && i < value.NumField(); i++ {
		if field := value.Field(i); field.CanSet() {
			setFigures(field, next)
		}
	}
}

func TestExitCarriesEveryFigure(t *testing.T) {
	now := time.Now()
	sent := gather.Exit{Code: record.Known(3), At: record.At(now), State: record.Timeout}
	last := int64(maxFigure)
	setFigures(reflect.ValueOf(&sent.Used).Elem(), func() int64 {
		last--
		return last
	})
	text, err := json.Marshal(ExitOf("id", sent))
	if err != nil || len(text) > MaxNote {
		t.Fatalf("the exit takes %d bytes, and a note holds %d: %v", len(text), MaxNote, err)
	}
	var received Exit
	if err := Decode(text, &received); err != nil {
		t.Fatal(err)
	}
	if got := received.Plausible(now); !reflect.DeepEqual(got, sent) || received.TaskID != "id" {
		t.Errorf("got %+v from %s, want %+v", got, text, sent)
	}
}

// The line is as the first release's acctd exec sends it.
func TestExitKeepsTheKeysOfTheFirstRelease(t *testing.T) {
	const line = `{"task_id":"id","exit_code":3,"signal":null,"end":"2026-01-02T03:04:05.678Z","state":"TIMEOUT",` +
		`"cpu_user_us":1,"cpu_system_us":2,"max_rss_bytes":3,"inherited_rss_bytes":4,"minor_faults":5,` +
		`"major_faults":6,"read_bytes":7,"write_bytes":8,"storage_bytes":9}`
	var exit Exit
	if err := Decode([]byte(line), &exit); err != nil {
		t.Fatal(err)
	}
	text, err := json.Marshal(ExitOf(exit.TaskID, exit.Plausible(exit.End.Time())))
	if err != nil || string(text) != line {
		t.Errorf("got  %s (%v)\nwant %s", text, err, line)
	}
}

func TestImpossibleExitIsUnknown(t *testing.T) {
	now := time.Now()
	for _, impossible := range []int64{-1, 1 << 62} {
		claim := Exit{
			ExitCode: record.Known(25600), Signal: record.Known(0),
			End: record.At(now.Add(time.Hour)), State: record.Running,
		}
		setFigures(reflect.ValueOf(&claim.Used).Elem(), func() int64 { return impossible })
		if got := claim.Plausible(now); !reflect.DeepEqual(got, gather.Exit{At: record.At(now)}) {
			t.Errorf("with figures of %d: got %+v", impossible, got)
		}
	}
}

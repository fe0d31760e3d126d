package wire

import (
	"reflect"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// MaxNote is the most bytes that the daemon reads of an exit note.
const MaxNote = 16 << 10

// Exit is what a task's parent saw when it reaped the main process. It is both a request and the
// content of an exit note. It holds a [gather.Exit] under the protocol's keys, which are not the journal's.
type Exit struct {
	TaskID   string       `json:"task_id"`
	ExitCode record.Int   `json:"exit_code"`
	Signal   record.Int   `json:"signal"`
	End      record.Time  `json:"end"`
	State    record.State `json:"state,omitempty"` // why the parent ended it, if it did
	Used
}

// Used is the figures of an [Exit], whose keys stand beside the others. Because it is the sampler's own
// type, a figure that is added there reaches the daemon with no change here.
type Used = sampler.Exit

// ExitOf returns the report of an exit.
func ExitOf(taskID string, e gather.Exit) Exit {
	return Exit{TaskID: taskID, ExitCode: e.Code, Signal: e.Signal, End: e.At, State: e.State, Used: e.Used}
}

// maxFigure is above anything that one task can use, and so far below overflow that sums are safe.
const maxFigure = 1 << 53

// Plausible returns the exit, in which every value that cannot be true is unknown. Any user can send
// an exit, and a figure that a sink's server refuses, or that overflows a sum, would harm all users.
func (e Exit) Plausible(now time.Time) gather.Exit {
	exit := gather.Exit{Signal: within(e.Signal, 1, 127), At: e.End.Min(record.At(now)), Used: e.Used}
	keepPlausibleFigures(reflect.ValueOf(&exit.Used).Elem())
	if !exit.Signal.Known() {
		exit.Code = within(e.ExitCode, 0, 255)
	}
	if e.State == record.Cancelled || e.State == record.Timeout || e.State == record.Failed {
		exit.State = e.State
	}
	return exit
}

// keepPlausibleFigures checks each number in a struct, at any depth. It clears the exported fields
// that hold anything else, because it has no way to check them.
func keepPlausibleFigures(value reflect.Value) {
	if figure, ok := value.Addr().Interface().(*record.Int); ok {
		*figure = within(*figure, 0, maxFigure)
		return
	}
	if value.Kind() != reflect.Struct || value.Type() == reflect.TypeFor[record.Time]() {
		value.SetZero()
		return
	}
	for i := range value.NumField() {
		if field := value.Field(i); field.CanSet() {
			keepPlausibleFigures(field)
		}
	}
}

// within returns n if it lies between least and most, and else unknown.
func within(n record.Int, least, most int64) record.Int {
	if value := n.Or(least); value < least || value > most {
		return record.Int{}
	}
	return n
}

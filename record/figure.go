package record

import (
	"reflect"
	"slices"
	"unsafe"
)

// Figure describes one measured number. Sums, recovery, SQL columns, stored samples, InfluxDB fields,
// Prometheus metrics and the manual's list of keys all follow from these descriptions.
type Figure struct {
	Key   string // its name in JSON, CSV, SQL and InfluxDB
	Unit  Unit
	Kind  Kind
	Scope Scope
	// Optional says that a task may lack the figure, as one without a GPU lacks GPU time. A step then
	// has the sum of the tasks that do have it. Otherwise one unknown task makes the sum unknown.
	Optional bool
	// Slot is its permanent place in stored samples, counted from 1. It is 0 if samples lack the figure.
	Slot int
	// Since is the version of the SQL schema that first has it.
	Since int
	// Metric is the end of its Prometheus name, where that does not follow from the key, unit and kind.
	Metric string
	Help   string // a sentence or two, for the manual and for Prometheus

	usage, sample place
}

// Unit is what a figure counts.
type Unit string

// The units.
const (
	UnitBytes        Unit = "bytes"
	UnitMicroseconds Unit = "microseconds"
	UnitCount        Unit = "count"
	UnitJoules       Unit = "joules"
)

// Kind says how a figure changes over time, and so how it combines.
type Kind string

// The kinds.
const (
	KindCounter Kind = "counter" // runs up from the start; the counters of tasks always add
	KindPeak    Kind = "peak"    // the most at one instant; peaks add only where tasks overlap in time
	KindGauge   Kind = "gauge"   // the amount now; only samples have it
)

// Scope says whose usage a figure measures.
type Scope int

// The scopes.
const (
	ScopeTask Scope = iota // the task's own, so a step has the sum of its tasks
	ScopeNode              // the whole node's while the task ran, so a step has the largest of its tasks
)

// Figures returns every figure, in the order of the manual. Later releases add to them.
func Figures() []Figure { return slices.Clone(figures) }

// InUsage returns the figure's field in u, or nil if records do not have the figure.
func (f *Figure) InUsage(u *Usage) *Int { return f.usage.in(unsafe.Pointer(u)) }

// InSample returns the figure's field in s, or nil if samples do not have the figure.
func (f *Figure) InSample(s *Sample) *Int { return f.sample.in(unsafe.Pointer(s)) }

// Add returns the sum of two values of the figure, by the rule that [Figure.Optional] states.
func (f *Figure) Add(a, b Int) Int {
	if f.Optional {
		return a.AddKnown(b)
	}
	return a.Add(b)
}

// place is where an Int lies in a struct. An accessor function would need no unsafe, but the compiler
// moves whatever is passed to a function value to the heap, and a poll must not allocate.
type place struct {
	offset uintptr
	exists bool
}

func (p place) in(value unsafe.Pointer) *Int {
	if !p.exists {
		return nil
	}
	return (*Int)(unsafe.Add(value, p.offset))
}

// withFields finds the fields of each figure by its key.
func withFields(figures []Figure) []Figure {
	inUsage, inSample := placesByKey(reflect.TypeFor[Usage]()), placesByKey(reflect.TypeFor[Sample]())
	for i := range figures {
		f := &figures[i]
		f.usage, f.sample = inUsage[f.Key], inSample[f.Key]
	}
	return figures
}

// placesByKey finds the Ints of a struct, and of those that it embeds, by their JSON keys.
func placesByKey(t reflect.Type) map[string]place {
	places := make(map[string]place, t.NumField())
	for field := range t.Fields() {
		switch {
		case field.Type == reflect.TypeFor[Int]():
			places[field.Tag.Get("json")] = place{field.Offset, true}
		case field.Anonymous:
			for key, inner := range placesByKey(field.Type) {
				places[key] = place{field.Offset + inner.offset, true}
			}
		}
	}
	return places
}

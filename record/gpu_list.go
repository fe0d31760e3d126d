package record

import (
	"slices"
	"strings"
)

// GPUList names some GPUs by their UUIDs, in order and with commas between. It is empty, and null in JSON, for none.
type GPUList string

// UUIDs returns the names in the list.
func (l GPUList) UUIDs() []string {
	return strings.FieldsFunc(string(l), func(r rune) bool { return r == ',' })
}

// With returns the GPUs that are in either list.
func (l GPUList) With(other GPUList) GPUList {
	if other == "" || other == l {
		return l
	}
	all := append(l.UUIDs(), other.UUIDs()...)
	slices.Sort(all)
	return GPUList(strings.Join(slices.Compact(all), ","))
}

// MarshalJSON writes the list or null.
func (l GPUList) MarshalJSON() ([]byte, error) { return textOrNull(string(l)) }

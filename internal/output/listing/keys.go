package listing

import (
	"reflect"
	"strconv"
	"strings"

	"github.com/acctd/acctd/record"
)

// Key is one JSON key and CSV column of the record type T.
type Key[T any] struct {
	Name  string
	index []int
}

// Keys returns the keys of a record type in order. They come from its JSON tags, so that JSON, CSV
// and import cannot drift apart.
func Keys[T any]() []Key[T] {
	var keys []Key[T]
	for _, field := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "" && name != "-" {
			keys = append(keys, Key[T]{name, field.Index})
		}
	}
	return keys
}

// In returns the key's field in a record. It can be set.
func (k Key[T]) In(row *T) reflect.Value { return reflect.ValueOf(row).Elem().FieldByIndex(k.index) }

// cell returns a field as CSV shows it, and whether it is free text.
func cell(field reflect.Value) (value string, isText bool) {
	switch field := field.Addr().Interface().(type) {
	case *record.Int:
		return field.String(), false
	case *Decimal:
		return field.String(), false
	case *bool:
		return strconv.FormatBool(*field), false
	case *record.Time:
		return field.String(), false
	case *record.Flags:
		return strings.Join(flagNames(*field), " "), true
	}
	switch {
	case field.CanInt():
		return strconv.FormatInt(field.Int(), 10), false
	case field.CanUint():
		return strconv.FormatUint(field.Uint(), 10), false
	default:
		return field.String(), true
	}
}

func flagNames(flags record.Flags) []string {
	names := make([]string, len(flags))
	for i, flag := range flags {
		names[i] = string(flag)
	}
	return names
}

package config

import (
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// maxKeys is far above any real file. The decoder's time grows with the square of the keys.
const maxKeys = 2000

// givenKey is a key or a table that a file has.
type givenKey struct {
	prefix string // such as "sink."; empty at the top of the file
	name   string // in lower case
	value  any
}

// appendKeys appends the keys of a table and of the tables in it. The decoder ignores letter case, and
// would let one spelling of a key silently replace another, so that is refused here.
func appendKeys(keys []givenKey, table map[string]any, prefix string) ([]givenKey, error) {
	spellings := map[string]string{}
	for spelling, value := range table {
		name := strings.ToLower(spelling)
		if other, seen := spellings[name]; seen {
			return nil, fmt.Errorf("%.80q and %.80q are the same key; spell it one way",
				prefix+min(other, spelling), prefix+max(other, spelling))
		}
		spellings[name] = spelling
		keys = append(keys, givenKey{prefix, name, value})
		elements, isArray := value.([]any)
		if !isArray {
			elements = []any{value}
		}
		for _, element := range elements {
			if inner, isTable := element.(map[string]any); isTable && prefix == "" { // no known key lies deeper
				var err error
				if keys, err = appendKeys(keys, inner, name+"."); err != nil {
					return nil, err
				}
			}
		}
	}
	return keys, nil
}

// tryUnmarshalText returns the error of the key's field, if that is read from text and refuses the value.
func (k givenKey) tryUnmarshalText(known map[string]reflect.Type) error {
	if field, ok := known[k.prefix+k.name]; ok {
		if target, ok := reflect.New(field).Interface().(encoding.TextUnmarshaler); ok {
			return target.UnmarshalText(fmt.Append(nil, k.value))
		}
	}
	return nil
}

// knownKeys returns the type of each key that a file may have, by names such as "node" and "sink.url".
func knownKeys() map[string]reflect.Type {
	known := map[string]reflect.Type{}
	for prefix, table := range map[string]reflect.Type{
		"":      reflect.TypeFor[Config](),
		"sink.": reflect.TypeFor[Sink](),
	} {
		for _, field := range reflect.VisibleFields(table) {
			if name := field.Tag.Get("toml"); name != "" && name != "-" {
				known[prefix+name] = field.Type
			}
		}
	}
	return known
}

// adviseValue says what to write for a key whose value the decoder refused.
func adviseValue(name string, keys []givenKey) string {
	known := knownKeys()
	switch known[name] {
	case reflect.TypeFor[string]():
		return "write text in quotes"
	case reflect.TypeFor[bool](), reflect.TypeFor[*bool]():
		return "write true or false, without quotes"
	case reflect.TypeFor[int]():
		return "write a whole number, without quotes"
	case reflect.TypeFor[[]Sink]():
		return "start each sink with the line [[sink]]"
	}
	for _, key := range keys {
		if err := key.tryUnmarshalText(known); err != nil && key.prefix+key.name == name {
			return err.Error()
		}
	}
	return "this kind of value does not belong here"
}

// suggest returns what to say after an unknown key, if anything.
func suggest(name string) string {
	known := knownKeys()
	if secret := strings.TrimPrefix(name, "sink."); known["sink."+secret+envSuffix] != nil {
		return fmt.Sprintf("; secrets go in %[1]s_file or %[1]s_env", secret)
	}
	if _, inner, _ := strings.Cut(name, "."); known[inner] != nil {
		return "; move it above the first [table]"
	}
	if known["sink."+name] != nil {
		return fmt.Sprintf("; did you mean %q?", "sink."+name)
	}
	for _, candidate := range slices.Sorted(maps.Keys(known)) {
		if isMistypingOf(name, candidate) {
			return fmt.Sprintf("; did you mean %q?", candidate)
		}
	}
	return ""
}

// isMistypingOf reports whether two names differ only in one stretch of at most two letters.
func isMistypingOf(a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return len(a) <= 2 && len(b) <= 2
}

package config

import (
	"bytes"
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// maxKeys is far above any real file. The decoder's time grows with the square of unknown keys.
const maxKeys = 2000

// key is a key or a table in a file.
type key struct {
	name   string // as for [at], in lower case
	line   int
	offset int // of the line
}

type keyList []key

// listKeys returns the keys up to the first error of syntax. The decoder ignores letter case but
// would let one spelling silently replace another, so that is refused here.
func listKeys(text []byte) (keyList, error) {
	var (
		keys   keyList
		parser unstable.Parser
		table  string
	)
	counts, spellings := map[string]int{}, map[string]string{}
	for parser.Reset(text); parser.NextExpression(); {
		node := parser.Expression()
		var (
			parts []string
			first unstable.Range
		)
		for part := node.Key(); part.Next(); {
			parts, first = append(parts, string(part.Node().Data)), cmp.Or(first, part.Node().Raw)
		}
		offset := bytes.LastIndexByte(text[:first.Offset], '\n') + 1
		line, spelling := 1+bytes.Count(text[:offset], []byte("\n")), strings.Join(parts, ".")
		name := strings.ToLower(spelling)
		if node.Kind == unstable.KeyValue {
			name = table + name
		}
		if earlier := cmp.Or(spellings[name], spelling); earlier != spelling {
			return nil, fault(line, withoutIndex(name), fmt.Sprintf("already given as %.80q; spell it the same way", earlier))
		}
		if spellings[name] = spelling; len(keys) == maxKeys {
			return nil, fault(line, "", fmt.Sprintf("a file can have at most %d keys", maxKeys))
		}
		if node.Kind != unstable.KeyValue {
			if node.Kind == unstable.ArrayTable || name == "sink" { // the decoder takes a lone [sink] as [[sink]]
				counts[name]++
				name += "." + strconv.Itoa(counts[name]-1)
			}
			table = name + "."
		}
		keys = append(keys, key{name, line, offset})
	}
	return keys, nil
}

// line returns the line of a key, or else that of the table in which it is missing.
func (keys keyList) line(name string) int {
	for ; name != ""; name = name[:max(strings.LastIndexByte(name, '.'), 0)] {
		if i := slices.IndexFunc(keys, func(k key) bool { return k.name == name }); i >= 0 {
			return keys[i].line
		}
	}
	return 1
}

// withoutIndex turns "sink.0.url" into "sink.url".
func withoutIndex(name string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(name, "."), func(part string) bool {
		_, err := strconv.Atoi(part)
		return err == nil
	}), ".")
}

// knownKeys returns the names of the keys and tables of a struct.
func knownKeys(table reflect.Type, prefix string) (names []string) {
	for _, field := range reflect.VisibleFields(table) {
		name := field.Tag.Get("toml")
		if name == "" || name == "-" {
			continue
		}
		names = append(names, prefix+name)
		if field.Type.Kind() == reflect.Slice {
			field.Type = field.Type.Elem()
		}
		if field.Type.Kind() == reflect.Struct {
			names = append(names, knownKeys(field.Type, prefix+name+".")...)
		}
	}
	return names
}

// suggest returns what to say after an unknown key, if anything.
func suggest(name string) string {
	if secret := strings.TrimPrefix(name, "sink."); secret == "token" || secret == "password" {
		return fmt.Sprintf("; secrets go in %[1]s_file or %[1]s_env", secret)
	}
	known := knownKeys(reflect.TypeFor[Config](), "")
	if _, inner, _ := strings.Cut(name, "."); slices.Contains(known, inner) {
		return "; move it above the first [table]"
	}
	for _, candidate := range known {
		if _, inner, _ := strings.Cut(candidate, "."); inner == name || alike(candidate, name) {
			return fmt.Sprintf("; did you mean %q?", candidate)
		}
	}
	return ""
}

// alike reports whether two names differ in one short stretch only, as after a slip of the hand.
func alike(a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return len(a) <= 2 && len(b) <= 2
}

package config

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// keyError is a fault in the value of one key.
type keyError struct {
	key   string
	cause error
}

func (e keyError) Error() string { return e.key + ": " + e.cause.Error() }

// at blames err on a key such as "node", "table.key" or "sink.0.url". parse adds the line.
func at(key string, err error) error { return keyError{key, err} }

// parse decodes and checks the content of the file at path. Its errors never quote a line, which
// might hold a secret.
func parse(path string, text []byte) (Config, error) {
	text = plainText(text)
	number := 0
	for line := range bytes.Lines(text) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return Config{}, fmt.Errorf("%s line %d: this is not UTF-8 text; save the file as UTF-8", path, number)
		}
	}
	c := defaults()
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&c)
	if err == nil {
		dir, _ := filepath.Abs(filepath.Dir(path)) // without a working directory, paths stay relative
		err = c.check(dir)
	}
	if err != nil {
		return Config{}, fmt.Errorf("%s %w", path, locate(text, err))
	}
	c.Path = path
	return c, nil
}

// locate puts the line and the key in front of err.
func locate(text []byte, err error) error {
	var (
		unknown *toml.StrictMissingError
		decode  *toml.DecodeError
		value   keyError
	)
	switch {
	case errors.As(err, &unknown):
		line, _ := unknown.Errors[0].Position()
		return fmt.Errorf("line %d: unknown key %.80q", line, strings.Join(unknown.Errors[0].Key(), "."))
	case errors.As(err, &decode):
		line, _ := decode.Position()
		return fmt.Errorf("line %d: %s: %s", line, strings.Join(decode.Key(), "."), strings.TrimPrefix(decode.Error(), "toml: "))
	case errors.As(err, &value):
		lines := keyLines(text)
		key := value.key
		for lines[key] == 0 && strings.Contains(key, ".") {
			key = key[:strings.LastIndexByte(key, '.')]
		}
		return fmt.Errorf("line %d: %w", lines[key], value)
	}
	return err
}

// keyLines returns the line of each key, named as for [at].
func keyLines(text []byte) map[string]int {
	lines, counts := map[string]int{}, map[string]int{}
	var parser unstable.Parser
	parser.Reset(text)
	table := ""
	for parser.NextExpression() {
		node := parser.Expression()
		var parts []string
		line := 0
		for keys := node.Key(); keys.Next(); {
			parts, line = append(parts, string(keys.Node().Data)), parser.Shape(keys.Node().Raw).Start.Line
		}
		key := strings.ToLower(strings.Join(parts, "."))
		switch node.Kind {
		case unstable.ArrayTable:
			counts[key]++
			key += "." + strconv.Itoa(counts[key]-1)
			table = key + "."
		case unstable.Table:
			table = key + "."
		default:
			key = table + key
		}
		lines[key] = line
	}
	return lines
}

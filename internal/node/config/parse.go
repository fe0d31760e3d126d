package config

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
)

// lineError is a fault whose line is known.
type lineError struct {
	line    int
	message string
}

func (e lineError) Error() string { return fmt.Sprintf("line %d: %s", e.line, e.message) }

// parse decodes and checks the text of the file at path. Its errors are one short line, and never
// quote a line of the file, which might hold a secret.
func parse(path string, text []byte) (Config, error) {
	dir, _ := filepath.Abs(filepath.Dir(path)) // without a working directory, paths stay relative
	c, err := decode(text)
	if err == nil {
		err = c.check(dir)
	}
	if err != nil {
		separator := ": "
		if _, hasLine := errors.AsType[lineError](err); hasLine {
			separator = " "
		}
		return Config{}, fmt.Errorf("%s%s%.400s", path, separator, strings.Join(strings.Fields(err.Error()), " "))
	}
	c.Path = path
	return c, nil
}

func decode(text []byte) (Config, error) {
	if err := checkLines(text); err != nil {
		return Config{}, err
	}
	// Only a map shows how the keys are spelled. See [appendKeys].
	var document map[string]any
	if err := toml.Unmarshal(text, &document); err != nil {
		return Config{}, syntaxError(err, text)
	}
	keys, err := appendKeys(nil, document, "")
	if err != nil {
		return Config{}, err
	}
	c := defaults()
	if err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&c); err != nil {
		return Config{}, keyError(err, keys)
	}
	return c, nil
}

// checkLines refuses, before the decoder sees it, text that is not UTF-8 or has too many keys.
func checkLines(text []byte) error {
	var number, keys int
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) {
			return lineError{number, "this is not UTF-8 text; save the file as UTF-8"}
		}
		if content := bytes.TrimSpace(line); len(content) > 0 && content[0] != '#' {
			keys++
		}
		if keys > maxKeys {
			return lineError{number, fmt.Sprintf("a file can have at most %d keys", maxKeys)}
		}
	}
	return nil
}

// syntaxError words the error for a file that is not TOML.
func syntaxError(err error, text []byte) error {
	located, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return err
	}
	line, column := located.Position()
	if len(located.Key()) > 0 {
		return lineError{line, err.Error()} // a key that comes twice, which the error names
	}
	cause := err.Error()
	// Of a character outside ASCII the decoder shows the first byte alone, which looks like another letter.
	if c, size := utf8.DecodeRune(bytes.Split(text, []byte("\n"))[line-1][column-1:]); size > 1 {
		cause = fmt.Sprintf("unexpected character %#U", c)
	}
	const advice = `write key = "value", with quotes around all but whole numbers, true and false`
	return lineError{line, fmt.Sprintf("column %d: %s (%s)", column, advice, cause)}
}

// keyError words the error for valid TOML that has an unknown key, or a value of the wrong kind.
func keyError(err error, keys []givenKey) error {
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		first := unknown.Errors[0]
		line, _ := first.Position()
		name := strings.Join(first.Key(), ".")
		return lineError{line, fmt.Sprintf("unknown key %.80q%s", name, suggest(strings.ToLower(name)))}
	}
	if located, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := located.Position()
		name := strings.ToLower(strings.Join(located.Key(), "."))
		return lineError{line, fmt.Sprintf("%.80s: %s", name, adviseValue(name, keys))}
	}
	// The decoder gives neither line nor key when a Duration or a Size refuses a bare number.
	known := knownKeys()
	for _, key := range keys {
		if err := key.tryUnmarshalText(known); err != nil {
			return fmt.Errorf("%s%s: %w", key.prefix, key.name, err)
		}
	}
	return err
}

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
	if err := checkUTF8(text); err != nil {
		return Config{}, err
	}
	// Only a map shows how the keys are spelled. See [appendKeys].
	var document map[string]any
	if err := toml.Unmarshal(text, &document); err != nil {
		return Config{}, syntaxError(err)
	}
	keys, err := appendKeys(nil, document, "")
	if err != nil {
		return Config{}, err
	}
	if len(keys) > maxKeys {
		return Config{}, fmt.Errorf("a file can have at most %d keys", maxKeys)
	}
	c := defaults()
	if err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&c); err != nil {
		return Config{}, keyError(err, keys)
	}
	return c, nil
}

func checkUTF8(text []byte) error {
	number := 1
	for line := range bytes.Lines(text) {
		if !utf8.Valid(line) {
			return lineError{number, "this is not UTF-8 text; save the file as UTF-8"}
		}
		number++
	}
	return nil
}

// syntaxError words the error for a file that is not TOML.
func syntaxError(err error) error {
	located, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return err
	}
	line, column := located.Position()
	if len(located.Key()) > 0 {
		return lineError{line, err.Error()} // a key that comes twice, which the error names
	}
	return lineError{line, fmt.Sprintf(`column %d: %v; write key = "value", with quotes around all but `+
		"whole numbers, true and false", column, err)}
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
		return lineError{line, fmt.Sprintf("%.80s: %s", name, adviseValue(name, err))}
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

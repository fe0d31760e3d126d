package config

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"sort"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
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
	dir, _ := filepath.Abs(filepath.Dir(path)) // without a working directory, paths stay relative
	c, err := parseText(plainText(text), dir)
	if err != nil {
		return Config{}, fmt.Errorf("%s %w", path, err)
	}
	c.Path = path
	return c, nil
}

func parseText(text []byte, dir string) (Config, error) {
	number := 0
	for line := range bytes.Lines(text) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return Config{}, fault(number, "", "this is not UTF-8 text; save the file as UTF-8")
		}
	}
	keys, err := listKeys(text)
	if err != nil {
		return Config{}, err
	}
	c, err := decode(text)
	if err != nil {
		return Config{}, explain(text, keys, err)
	}
	if err := c.check(dir); err != nil {
		value, _ := errors.AsType[keyError](err)
		return Config{}, fault(keys.line(value.key), withoutIndex(value.key), strings.TrimPrefix(err.Error(), value.key+": "))
	}
	return c, nil
}

func decode(text []byte) (Config, error) {
	c := defaults()
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&c)
	return c, err
}

// fault returns an error on one line, whatever the key and the message hold.
func fault(line int, key, message string) error {
	if key != "" {
		message = strings.Trim(fmt.Sprintf("%.80q", key), `"`) + ": " + message
	}
	return fmt.Errorf("line %d: %.400s", line, strings.Join(strings.Fields(message), " "))
}

// explain words an error of the decoder for someone who knows the file and not the program.
func explain(text []byte, keys keyList, err error) error {
	if unknown, is := errors.AsType[*toml.StrictMissingError](err); is {
		line, _ := unknown.Errors[0].Position()
		name := strings.Join(unknown.Errors[0].Key(), ".")
		return fault(line, "", fmt.Sprintf("unknown key %.80q%s", name, suggest(strings.ToLower(name))))
	}
	message := strings.TrimPrefix(err.Error(), "toml: ")
	switch {
	case strings.HasSuffix(message, "of type string"):
		message = "write text in quotes"
	case strings.HasSuffix(message, "of type bool"):
		message = "write true or false, without quotes"
	case strings.Contains(message, "of type int"), strings.Contains(message, "of type uint"):
		message = "write a whole number, without quotes"
	case strings.HasPrefix(message, "cannot ") && strings.Contains(message, "config."):
		message = "this kind of value does not belong here"
	}
	located, is := errors.AsType[*toml.DecodeError](err)
	if !is {
		// The decoder gives no position when a bare number does not suit, so find where decoding stops.
		i := sort.Search(len(keys)-1, func(i int) bool {
			_, early := decode(text[:keys[i+1].offset])
			return early != nil && early.Error() == err.Error()
		})
		return fault(keys[i].line, withoutIndex(keys[i].name), message)
	}
	line, _ := located.Position()
	if name := strings.Join(located.Key(), "."); name != "" {
		return fault(line, name, message)
	}
	return explainSyntax(strings.Split(string(text), "\n")[line-1], line, message)
}

// explainSyntax names the slips of word processors and of other formats.
func explainSyntax(text string, line int, message string) error {
	name, value, assigns := strings.Cut(text, "=")
	name, value = strings.TrimSpace(name), strings.TrimSpace(value)
	if !assigns || strings.ContainsAny(name, " :/\"'") {
		name = ""
	}
	switch {
	case strings.ContainsAny(text, "“”‘’"):
		message = `write straight quotes: "`
	case strings.ContainsAny(text, "\u00a0\u200b\ufeff"):
		message = "write a plain space where this line has a non-breaking or invisible one"
	case name != "" && value != "" && !strings.ContainsAny(value[:1], `"'[{`):
		message = "write text, spans of time and sizes in quotes"
	}
	return fault(line, name, message)
}

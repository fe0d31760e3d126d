package listing

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf16"
	"unicode/utf8"
)

type jsonEncoder[T any] struct {
	out      io.Writer
	line     bytes.Buffer
	marshal  *json.Encoder
	firstKey string
}

func newJSON[T any](out io.Writer, firstKey string) *jsonEncoder[T] {
	e := &jsonEncoder[T]{out: out, firstKey: firstKey}
	e.marshal = json.NewEncoder(&e.line)
	return e
}

func (e *jsonEncoder[T]) Encode(row *T) error {
	e.line.Reset()
	if err := e.marshal.Encode(row); err != nil {
		return err
	}
	line := e.line.Bytes()
	if e.firstKey != "" {
		line = fmt.Appendf(nil, "{%q%s", e.firstKey, line[bytes.IndexByte(line, ':'):])
	}
	_, err := e.out.Write(escapeControls(line))
	return err
}

// JSONLines writes rows of any type as the listings do.
func JSONLines[T any](w io.Writer, rows []T) error { return list(w, JSON, Of(rows), layout[T]{}) }

func (*jsonEncoder[T]) Finish() error { return nil }

// escapeControls escapes what JSON allows in a string but a terminal would obey, such as U+009B.
func escapeControls(line []byte) []byte {
	missed := func(c rune) bool { return c >= 0x7f && isControl(c) }
	if !bytes.ContainsFunc(line, missed) {
		return line
	}
	var escaped []byte
	for _, c := range string(line) {
		if !missed(c) {
			escaped = utf8.AppendRune(escaped, c)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, c) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}

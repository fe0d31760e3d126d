package importer

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// jsonRows reads objects one after another: a line each, indented as by jq, or in an array. Each
// object has a decoder of its own, since joined files have byte order marks between their objects.
type jsonRows struct {
	text    *bufio.Reader
	builder *builder
	line    int
	inArray bool
	value   json.RawMessage // reused for every value
}

func newJSONRows(text io.Reader, b *builder) *jsonRows {
	return &jsonRows{text: bufio.NewReaderSize(text, maxRowBytes), builder: b, line: 1}
}

func (j *jsonRows) next(into *row) (int, error) {
	if err := j.skipToObject(); err != nil {
		return j.line, err
	}
	line := j.line
	decoder := json.NewDecoder(&lookahead{text: j.text})
	if err := j.readObject(decoder, into); err != nil {
		return line, jsonError(err)
	}
	object, _ := j.text.Peek(int(decoder.InputOffset())) // the decoder has seen these bytes
	if !utf8.Valid(object) {
		return line, errNotUTF8
	}
	j.line += bytes.Count(object, []byte("\n"))
	_, _ = j.text.Discard(len(object))
	return line, j.builder.checkRequired(into)
}

// skipToObject stops before the next opening brace.
func (j *jsonRows) skipToObject() error {
	for {
		c, _, err := j.text.ReadRune()
		switch {
		case errors.Is(err, io.EOF) && j.inArray:
			return errors.New("the file ends inside an array; was it cut short?")
		case err != nil:
			return err
		case c == '{':
			return j.text.UnreadRune()
		case c == '\n':
			j.line++
		case c == '[' && !j.inArray, c == ']' && j.inArray:
			j.inArray = !j.inArray
		case !strings.ContainsRune(" \t\r,\x1a"+byteOrderMark, c):
			return fmt.Errorf("not valid JSON: %q where an object should start", c)
		}
	}
}

// readObject takes the members one by one, since decoding into a map would hide a repeated key.
func (j *jsonRows) readObject(decoder *json.Decoder, into *row) error {
	if _, err := decoder.Token(); err != nil { // the opening brace
		return err
	}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return err
		}
		if err := decoder.Decode(&j.value); err != nil {
			return err
		}
		name, _ := token.(string) // the decoder allows nothing else here
		key := j.builder.keyOf(name)
		if key < 0 {
			j.builder.ignore(name)
		} else if err := into.set(key, jsonCell(j.value)); err != nil {
			return err
		}
	}
	_, err := decoder.Token() // the closing brace
	return err
}

// jsonError words the errors of the decoder, and leaves others as they are.
func jsonError(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("not valid JSON: the object does not end; was it cut short?")
	}
	if _, isSyntax := errors.AsType[*json.SyntaxError](err); isSyntax {
		return fmt.Errorf("not valid JSON: %w", err)
	}
	return err
}

// lookahead reads text without consuming it, so what a decoder reads beyond its object is still
// there for the next. The size of text's buffer is thereby the limit on an object.
type lookahead struct {
	text   *bufio.Reader
	offset int
}

func (l *lookahead) Read(p []byte) (int, error) {
	if l.offset == l.text.Size() {
		return 0, errRowTooLong
	}
	if _, err := l.text.Peek(l.offset + 1); err != nil {
		return 0, err
	}
	buffered, _ := l.text.Peek(l.text.Buffered())
	n := copy(p, buffered[l.offset:])
	l.offset += n
	return n, nil
}

// jsonCell takes a value that is known to be valid JSON.
func jsonCell(value json.RawMessage) cell {
	switch value[0] {
	case 'n':
		return cell{kind: null}
	case '{', '[', 't', 'f':
		return cell{compound, string(value)}
	case '"':
		text := string(value[1 : len(value)-1])
		if bytes.IndexByte(value, '\\') >= 0 {
			_ = json.Unmarshal(value, &text)
		}
		return cell{plain, text}
	default:
		return cell{number, string(value)}
	}
}

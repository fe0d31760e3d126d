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

// jsonRows reads objects one after another: a line each, indented as by jq, or in an array.
// It finds their ends itself, since encoding/json neither counts lines nor limits a value's size.
type jsonRows struct {
	text    *bufio.Reader
	builder *builder
	line    int
	inArray bool
	object  []byte
	members map[string]json.RawMessage
}

func newJSONRows(text *bufio.Reader, b *builder) *jsonRows {
	return &jsonRows{text: text, builder: b, line: 1, members: map[string]json.RawMessage{}}
}

func (j *jsonRows) next(into *row) (int, error) {
	if err := j.skipToObject(); err != nil {
		return j.line, err
	}
	line := j.line
	count, err := j.readObject()
	if err != nil {
		return line, err
	}
	if !utf8.Valid(j.object) {
		return line, errNotUTF8
	}
	clear(j.members)
	if err := json.Unmarshal(j.object, &j.members); err != nil {
		return line, fmt.Errorf("not valid JSON: %w", err)
	}
	if len(j.members) != count {
		return line, errors.New("a key appears twice")
	}
	for name, value := range j.members {
		key := j.builder.keyOf(name)
		if key < 0 {
			j.builder.ignore(name)
		} else if err := into.set(key, jsonCell(value)); err != nil {
			return line, err
		}
	}
	return line, j.builder.checkRequired(into)
}

func (j *jsonRows) skipToObject() error {
	for {
		c, _, err := j.text.ReadRune()
		switch {
		case errors.Is(err, io.EOF) && j.inArray:
			return errors.New("the file ends inside an array; was it cut short?")
		case err != nil:
			return err
		case c == '{':
			return nil
		case c == '\n':
			j.line++
		case c == '[' && !j.inArray, c == ']' && j.inArray:
			j.inArray = !j.inArray
		case !strings.ContainsRune(" \t\r,\x1a"+byteOrderMark, c):
			return fmt.Errorf("not valid JSON: %q where an object should start", c)
		}
	}
}

// readObject reads on from an opening brace to its partner, and counts the members between them.
func (j *jsonRows) readObject() (members int, err error) {
	j.object = append(j.object[:0], '{')
	inString, escaped := false, false
	for depth := 1; depth > 0; {
		c, err := j.text.ReadByte()
		switch {
		case errors.Is(err, io.EOF), c == '\n' && inString:
			return 0, errors.New("not valid JSON: the object does not end; was it cut short?")
		case err != nil:
			return 0, err
		case len(j.object) == maxRowBytes:
			return 0, errRowTooLong
		case inString:
			inString, escaped = escaped || c != '"', !escaped && c == '\\'
		case c == '"':
			inString = true
		case c == '\n':
			j.line++
		case c == '{':
			depth++
		case c == '}':
			depth--
		case c == ':' && depth == 1:
			members++
		}
		j.object = append(j.object, c)
	}
	return members, nil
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

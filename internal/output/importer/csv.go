package importer

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

// The first line with this many keys of a task is the header. Lines above it are a title or a "sep=" hint.
const keysInHeader = 3

var errUnknownFormat = errors.New("this is neither JSON Lines nor CSV under a header with job, step, rank, node " +
	"and start; import reads what 'acctd tasks --json' and '--csv' write, and sacct -P with its header")

// csvRows reads the rows below a header, whose separator and columns it finds by itself.
type csvRows struct {
	reader  *csv.Reader
	limit   *io.LimitedReader // encoding/csv has no limit of its own
	skipped int               // lines above the header
	header  []string
	keys    []int // for each column; -1 if it is ignored
	line    int   // where the last row ended
}

func newCSVRows(text *bufio.Reader, head []byte, b *builder) (*csvRows, error) {
	offset, separator, found := findHeader(head, b)
	if !found {
		return nil, lineError{1, errUnknownFormat}
	}
	_, _ = text.Discard(offset) // these bytes are in the buffer, so it cannot fail
	c := &csvRows{limit: &io.LimitedReader{R: text}, skipped: bytes.Count(head[:offset], []byte("\n"))}
	c.reader = newCSVReader(c.limit, separator)
	b.separator = separator
	header, line, err := c.read()
	if err == nil {
		c.header = slices.Clone(header)
		err = c.mapColumns(b)
	}
	if err != nil {
		return nil, lineError{line, err}
	}
	return c, nil
}

func newCSVReader(r io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(r)
	reader.Comma = separator
	reader.FieldsPerRecord = -1
	reader.ReuseRecord = true
	reader.TrimLeadingSpace = separator != '\t' // with tabs, trimming would remove empty cells
	return reader
}

func findHeader(head []byte, b *builder) (offset int, separator rune, found bool) {
	for line := range bytes.Lines(head) {
		for _, separator := range ",;\t|" {
			names, _ := newCSVReader(bytes.NewReader(line), separator).Read()
			keys := slices.DeleteFunc(names, func(name string) bool { return b.keyOf(name) < 0 })
			if len(keys) >= keysInHeader {
				return offset, separator, true
			}
		}
		offset += len(line)
	}
	return 0, 0, false
}

func (c *csvRows) mapColumns(b *builder) error {
	columns := b.newRow()
	for _, name := range c.header {
		key := b.keyOf(name)
		c.keys = append(c.keys, key)
		if key >= 0 {
			if err := columns.set(key, cell{kind: plain}); err != nil {
				return err
			}
		}
	}
	if err := b.checkRequired(columns); err != nil {
		return err
	}
	for i, name := range c.header {
		if c.keys[i] < 0 && !isBlank(name) {
			b.ignore(name)
		}
	}
	return nil
}

// read returns the next record and the line at which it starts.
func (c *csvRows) read() ([]string, int, error) {
	c.limit.N = maxRowBytes
	cells, err := c.reader.Read()
	line := c.line + 1
	if syntax, isSyntax := errors.AsType[*csv.ParseError](err); isSyntax {
		line, err = syntax.StartLine, syntax.Err
	} else if err == nil {
		line, _ = c.reader.FieldPos(0)
		c.line, _ = c.reader.FieldPos(len(cells) - 1)
	}
	if c.limit.N == 0 {
		err = errRowTooLong
	}
	return cells, c.skipped + line, err
}

func (c *csvRows) next(into *row) (int, error) {
	for {
		cells, line, err := c.read()
		if err != nil {
			return line, err
		}
		if allBlank(cells) || c.repeatsHeader(cells) || (len(cells) == 1 && strings.HasPrefix(cells[0], "#")) {
			continue
		}
		if len(cells) < c.namedColumns() || (len(cells) > len(c.header) && !allBlank(cells[len(c.header):])) {
			return line, fmt.Errorf("the row has %d cells, but the header has %d", len(cells), len(c.header))
		}
		for i, text := range cells[:min(len(cells), len(c.keys))] {
			if c.keys[i] < 0 {
				continue
			}
			if !utf8.ValidString(text) {
				return line, errNotUTF8
			}
			into.cells[c.keys[i]] = cell{plain, text}
		}
		return line, nil
	}
}

// namedColumns returns the number of columns up to the last that has a name.
func (c *csvRows) namedColumns() int {
	n := len(c.header)
	for isBlank(c.header[n-1]) {
		n--
	}
	return n
}

// repeatsHeader is true where files were joined end to end.
func (c *csvRows) repeatsHeader(cells []string) bool {
	same := func(cell, name string) bool { return strings.TrimPrefix(cell, byteOrderMark) == name }
	return slices.EqualFunc(cells, c.header, same)
}

// isBlank also allows the Ctrl-Z with which DOS tools end a file.
func isBlank(text string) bool { return strings.TrimSpace(text) == "" || text == "\x1a" }

func allBlank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(text string) bool { return !isBlank(text) })
}

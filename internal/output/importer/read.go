package importer

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/acctd/acctd/store"
)

// The limits on input.
const (
	maxRowBytes  = 1 << 20
	maxTextBytes = 128 << 10 // the most that Linux passes as one argument, such as --name
	headBytes    = 64 << 10  // a CSV header is looked for in this much of the start
)

var errRowTooLong = fmt.Errorf("the row is longer than %d MiB; is a quote or brace left open?", maxRowBytes>>20)

// Options holds what a file may leave unsaid.
type Options struct {
	Cluster  string                           // for rows without one
	UID      uint32                           // for rows without one
	UIDOf    func(user string) (uint32, bool) // for the lines of sacct that have only a name
	Encoding string                           // of a file with no byte order mark; UTF-8 if empty
}

// lineError is a fault in the row that starts at a line.
type lineError struct {
	line  int
	cause error
}

func (e lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.cause) }
func (e lineError) Unwrap() error { return e.cause }

// rowReader reads the rows of one format.
type rowReader interface {
	// next fills in a row and returns its first line, or io.EOF.
	next(*row) (line int, err error)
}

// errStopped means that the consumer of the tasks wanted no more.
var errStopped = errors.New("stopped")

// read yields the tasks in one file. It passes to notice, unless that is nil, what it assumed or ignored.
func read(file io.Reader, options Options, notice func(string), yield func(store.ImportedTask) bool) error {
	text, head, err := decode(file, options.Encoding)
	if err != nil {
		return err
	}
	b := newBuilder(options, notice)
	var source rowReader
	switch start := bytes.TrimSpace(head); {
	case len(start) == 0 || start[0] == '{' || start[0] == '[':
		source = newJSONRows(text, b)
	default:
		if lines := findSacctHeader(text, head); lines != nil {
			return readSacct(lines, b, yield)
		}
		if source, err = newCSVRows(text, head, b); err != nil {
			return err
		}
	}
	current := b.newRow()
	for empty := true; ; empty = false {
		clear(current.cells)
		line, err := source.next(current)
		if errors.Is(err, io.EOF) {
			if empty {
				b.notice("there are no tasks in it")
			}
			return nil
		}
		if err == nil {
			err = b.build(current)
		}
		if err != nil {
			return lineError{line, err}
		}
		if !yield(store.ImportedTask{Task: b.task}) {
			return errStopped
		}
	}
}

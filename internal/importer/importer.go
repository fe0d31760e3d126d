// Package importer reads task records back from JSON Lines and CSV, also after a spreadsheet or
// Windows has saved them. What it cannot read for certain it refuses, naming the line.
package importer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/acctd/acctd/record"
)

// The limits on input.
const (
	maxRowBytes  = 1 << 20
	maxTextBytes = 128 << 10 // the most that Linux passes as one argument, such as --name
	headBytes    = 64 << 10  // a CSV header is looked for in these
)

var errRowTooLong = fmt.Errorf("the row is longer than %d MiB; is a quote or brace left open?", maxRowBytes>>20)

// Options is what a file cannot say for itself.
type Options struct {
	Cluster  string       // for rows without one
	UID      uint32       // for rows without one
	Encoding string       // of a file with no byte-order mark; UTF-8 if empty
	Notice   func(string) // is told, once a file, of each thing that was assumed or ignored
}

// lineError is a fault in the row that starts at a line.
type lineError struct {
	line  int
	cause error
}

func (e lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.cause) }
func (e lineError) Unwrap() error { return e.cause }

// rows reads one format.
type rows interface {
	// next fills in a row and returns its first line, or io.EOF.
	next(*row) (line int, err error)
}

// Read returns the tasks in one file. It stops at the first error.
func Read(file io.Reader, options Options) iter.Seq2[record.Task, error] {
	return func(yield func(record.Task, error) bool) {
		err := read(file, options, func(task record.Task) bool { return yield(task, nil) })
		if err != nil && !errors.Is(err, io.EOF) {
			yield(record.Task{}, err)
		}
	}
}

func read(file io.Reader, options Options, yield func(record.Task) bool) error {
	text, head, err := decode(file, options.Encoding)
	if err != nil {
		return err
	}
	b := newBuilder(options)
	var source rows
	switch start := bytes.TrimSpace(head); {
	case len(start) == 0 || start[0] == '{' || start[0] == '[':
		source = newJSONRows(text, b)
	default:
		if source, err = newCSVRows(text, head, b); err != nil {
			return err
		}
	}
	current := b.newRow()
	for {
		clear(current.cells)
		line, err := source.next(current)
		if err == nil {
			err = b.build(current)
		}
		if err != nil {
			return lineError{line, err}
		}
		if !yield(b.task) {
			return nil
		}
	}
}

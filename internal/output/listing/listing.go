// Package listing writes records as a table, JSON Lines or CSV, in constant memory.
// It also has what all output shares: safe text, the text of a figure, and aligned columns.
package listing

import (
	"bufio"
	"errors"
	"io"
	"iter"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/record"
)

// Format is the shape of a listing.
type Format int

// The formats.
const (
	Table Format = iota // for people; prints nothing if there are no records
	JSON                // JSON Lines
	CSV                 // with the JSON keys as its header
)

// Tasks writes one row for each task.
func Tasks(w io.Writer, format Format, tasks iter.Seq2[record.Task, error]) error {
	return list(w, format, tasks, taskLayout())
}

// Ranks writes one row for each rank.
func Ranks(w io.Writer, format Format, ranks iter.Seq2[record.Rank, error]) error {
	return list(w, format, ranks, rankLayout())
}

// Programs writes one row for each program and task.
func Programs(w io.Writer, format Format, programs iter.Seq2[record.Program, error]) error {
	return list(w, format, programs, programLayout())
}

// Samples writes one row for each sample.
func Samples(w io.Writer, format Format, samples iter.Seq2[selection.Sample, error]) error {
	return list(w, format, samples, sampleLayout())
}

// Steps writes one row for each step and node.
func Steps(w io.Writer, format Format, steps iter.Seq2[record.Step, error]) error {
	return list(w, format, steps, stepLayout())
}

// Jobs writes one row for each job and node.
func Jobs(w io.Writer, format Format, jobs iter.Seq2[record.Job, error]) error {
	return list(w, format, jobs, jobLayout())
}

// Shape is how rows of some other type are listed.
type Shape[T any] struct {
	Columns  []Column
	Cells    func(*T) []string // as safe [Text]
	FirstKey string            // takes the place of the first JSON key, unless it is empty
}

// Rows writes rows that are no records.
func Rows[T any](w io.Writer, format Format, rows iter.Seq2[T, error], shape Shape[T]) error {
	row := func(of *T) tableRow { return tableRow{cells: shape.Cells(of)} }
	return list(w, format, rows, layout[T]{columns: shape.Columns, row: row, firstKey: shape.FirstKey})
}

// Of returns records that are already in memory as the sequence that a listing takes.
func Of[T any](records []T) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for i := range records {
			if !yield(records[i], nil) {
				return
			}
		}
	}
}

// NoteAny passes records on unchanged, and sets found once it has passed a record or an error.
func NoteAny[T any](records iter.Seq2[T, error], found *bool) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for row, err := range records {
			*found = true
			if !yield(row, err) {
				return
			}
		}
	}
}

// encoder writes the records of one listing.
type encoder[T any] interface {
	Encode(*T) error
	Finish() error
}

func list[T any](w io.Writer, format Format, records iter.Seq2[T, error], layout layout[T]) error {
	out := bufio.NewWriterSize(w, 64<<10)
	var rows encoder[T]
	switch format {
	case JSON:
		rows = newJSON[T](out, layout.firstKey)
	case CSV:
		rows = newCSV[T](out, IsTerminal(w), layout.firstKey)
	default:
		rows = newTable(out, layout, WantsColour(w))
	}
	var current T // Encode makes its argument escape to the heap, so all rows share this one
	for row, err := range records {
		if err != nil {
			// The rows that were read before the failure are still written.
			_, _ = rows.Finish(), out.Flush()
			return err
		}
		current = row
		if err := rows.Encode(&current); err != nil {
			return err
		}
	}
	return errors.Join(rows.Finish(), out.Flush())
}

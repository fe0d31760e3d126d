package listing

import (
	"bufio"
	"slices"

	"github.com/acctd/acctd/record"
)

// bufferedRows is how many rows a table collects before it fits its columns and writes them. Later
// rows can widen a column, but never narrow it.
const bufferedRows = 1000

type tableRow struct {
	cells []string
	style Style // of the cell with the state
}

type tableEncoder[T any] struct {
	out         *bufio.Writer
	layout      layout[T]
	aligner     *Aligner
	colour      bool
	rows        []tableRow // not yet written
	started     bool       // the titles were written
	hasEstimate bool
}

func newTable[T any](out *bufio.Writer, layout layout[T], colour bool) *tableEncoder[T] {
	aligner := NewAligner(slices.Concat(layout.columns, resultColumns()))
	return &tableEncoder[T]{out: out, layout: layout, aligner: aligner, colour: colour}
}

func (t *tableEncoder[T]) Encode(row *T) error {
	cells, result := t.layout.split(row)
	cells = append(cells, result.cells()...)
	t.aligner.Fit(cells)
	t.hasEstimate = t.hasEstimate || result.IsEstimate()
	style := Plain
	if t.colour {
		style = stateStyle(result.State)
	}
	t.rows = append(t.rows, tableRow{cells, style})
	if len(t.rows) < bufferedRows {
		return nil
	}
	return t.writeRows()
}

func (t *tableEncoder[T]) Finish() error {
	err := t.writeRows()
	if t.hasEstimate {
		_, err = t.out.WriteString(estimateMark + " is an estimate; --json has its bounds\n")
	}
	return err
}

func (t *tableEncoder[T]) writeRows() error {
	rows := t.rows
	t.rows = t.rows[:0]
	if !t.started && len(rows) > 0 {
		t.started = true
		rows = append([]tableRow{{cells: t.aligner.Titles()}}, rows...)
	}
	stateColumn := len(t.layout.columns)
	for _, row := range rows {
		if _, err := t.out.WriteString(t.aligner.colouredLine(row.cells, stateColumn, row.style) + "\n"); err != nil {
			return err
		}
	}
	return nil
}

// stateStyle colours the states that need attention.
func stateStyle(state record.State) Style {
	switch state {
	case record.Failed, record.OutOfMemory, record.Timeout, record.NodeFail:
		return Red
	case record.Cancelled, record.Requeued, record.SpecialExit, record.Unknown:
		return Yellow
	default:
		return Plain
	}
}

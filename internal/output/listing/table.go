package listing

import (
	"bufio"

	"github.com/acctd/acctd/record"
)

// bufferedRows is how many rows a table collects before it fits its columns and writes them. Later
// rows can widen a column, but never narrow it.
const bufferedRows = 1000

type tableRow struct {
	cells       []string
	state       record.State // empty if the row has none
	stateColumn int
	hasEstimate bool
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
	aligner := NewAligner(layout.columns)
	return &tableEncoder[T]{out: out, layout: layout, aligner: aligner, colour: colour}
}

func (t *tableEncoder[T]) Encode(of *T) error {
	row := t.layout.row(of)
	t.aligner.Fit(row.cells)
	t.hasEstimate = t.hasEstimate || row.hasEstimate
	t.rows = append(t.rows, row)
	if len(t.rows) < bufferedRows {
		return nil
	}
	return t.writeRows()
}

func (t *tableEncoder[T]) Finish() error {
	err := t.writeRows()
	if t.hasEstimate {
		_, err = t.out.WriteString(estimateMark + " " + t.layout.estimateNote + "\n")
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
	for _, row := range rows {
		style := Plain
		if t.colour {
			style = stateStyle(row.state)
		}
		if _, err := t.out.WriteString(t.aligner.colouredLine(row.cells, row.stateColumn, style) + "\n"); err != nil {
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

package listing

import (
	"bufio"
	"strings"

	"github.com/acctd/acctd/record"
)

// window is how many rows a table holds back to fit its columns to them. Later windows only widen them.
const window = 1000

type heading struct {
	title string
	right bool // aligned to the right, as numbers are
}

type tableRow struct {
	cells []string
	state record.State
}

type table[T any] struct {
	out       *bufio.Writer
	layout    layout[T]
	headings  []heading
	colour    bool
	widths    []int // nil until the headings are written
	held      []tableRow
	estimated bool
}

func newTable[T any](out *bufio.Writer, layout layout[T], colour bool) *table[T] {
	return &table[T]{out: out, layout: layout, headings: append(layout.headings, figureHeadings()...), colour: colour}
}

func (t *table[T]) Encode(row *T) error {
	cells, figures := t.layout.split(row)
	t.estimated = t.estimated || figures.estimated()
	t.held = append(t.held, tableRow{append(cells, figures.cells()...), figures.State})
	if len(t.held) < window {
		return nil
	}
	return t.release()
}

func (t *table[T]) Finish() error {
	err := t.release()
	if t.estimated {
		_, err = t.out.WriteString(estimateMark + " is an estimate; --json has its bounds\n")
	}
	return err
}

func (t *table[T]) release() error {
	if len(t.held) == 0 {
		return nil
	}
	rows := t.held
	t.held = t.held[:0]
	if t.widths == nil {
		t.widths = make([]int, len(t.headings))
		var titles tableRow
		for _, heading := range t.headings {
			titles.cells = append(titles.cells, heading.title)
		}
		rows = append([]tableRow{titles}, rows...)
	}
	for _, row := range rows {
		for i, cell := range row.cells {
			t.widths[i] = max(t.widths[i], Width(cell))
		}
	}
	for _, row := range rows {
		if _, err := t.out.WriteString(t.line(row)); err != nil {
			return err
		}
	}
	return nil
}

func (t *table[T]) line(row tableRow) string {
	var line strings.Builder
	for i, cell := range row.cells {
		padding := strings.Repeat(" ", t.widths[i]-Width(cell))
		if t.colour && i == len(t.layout.headings) {
			cell = paint(cell, row.state)
		}
		if t.headings[i].right {
			line.WriteString(padding + cell + "  ")
		} else {
			line.WriteString(cell + padding + "  ")
		}
	}
	return strings.TrimRight(line.String(), " ") + "\n"
}

// paint colours the states that want attention.
func paint(cell string, state record.State) string {
	switch state {
	case record.Failed, record.OutOfMemory, record.Timeout, record.NodeFail:
		return "\x1b[31m" + cell + "\x1b[0m"
	case record.Cancelled, record.Requeued, record.SpecialExit, record.Unknown:
		return "\x1b[33m" + cell + "\x1b[0m"
	default:
		return cell
	}
}

package listing

import "strings"

// Column is one column of a table.
type Column struct {
	Title string
	Right bool // aligned to the right, as numbers are
}

// Aligner pads the cells of a table so that its columns line up. The cells must be safe [Text].
type Aligner struct {
	columns []Column
	widths  []int
}

// NewAligner returns an aligner whose columns are as wide as their titles.
func NewAligner(columns []Column) *Aligner {
	a := &Aligner{columns: columns, widths: make([]int, len(columns))}
	a.Fit(a.Titles())
	return a
}

// Titles returns the cells of the table's first line.
func (a *Aligner) Titles() []string {
	titles := make([]string, len(a.columns))
	for i, column := range a.columns {
		titles[i] = column.Title
	}
	return titles
}

// Fit widens the columns to hold a row, which may have fewer cells than there are columns.
func (a *Aligner) Fit(cells []string) {
	for i, cell := range cells {
		a.widths[i] = max(a.widths[i], Width(cell))
	}
}

// Line returns a row that was passed to [Aligner.Fit] as one line, without a newline.
func (a *Aligner) Line(cells []string) string { return a.colouredLine(cells, 0, Plain) }

// colouredLine is Line with the cell of one column in a style.
func (a *Aligner) colouredLine(cells []string, column int, style Style) string {
	var line strings.Builder
	for i, cell := range cells {
		padding := strings.Repeat(" ", a.widths[i]-Width(cell))
		if i == column {
			cell = style.Apply(cell)
		}
		if a.columns[i].Right {
			line.WriteString(padding + cell + "  ")
		} else {
			line.WriteString(cell + padding + "  ")
		}
	}
	return strings.TrimRight(line.String(), " ")
}

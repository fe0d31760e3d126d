package listing

import (
	"cmp"
	"encoding/csv"
	"io"
	"strings"
)

type csvEncoder[T any] struct {
	out        *csv.Writer
	keys       []Key[T]
	cells      []string
	toTerminal bool
}

func newCSV[T any](out io.Writer, toTerminal bool, firstKey string) *csvEncoder[T] {
	e := &csvEncoder[T]{out: csv.NewWriter(out), keys: Keys[T](), toTerminal: toTerminal}
	for _, key := range e.keys {
		e.cells = append(e.cells, key.Name)
	}
	e.cells[0] = cmp.Or(firstKey, e.cells[0])
	_ = e.out.Write(e.cells) // the writer keeps any error, and Finish returns it
	return e
}

func (e *csvEncoder[T]) Encode(row *T) error {
	for i, key := range e.keys {
		value, isText := cell(key.In(row))
		if isText {
			value = Guard(strings.ToValidUTF8(value, "\ufffd"))
			if e.toTerminal {
				value = Text(value)
			}
		}
		e.cells[i] = value
	}
	return e.out.Write(e.cells)
}

func (e *csvEncoder[T]) Finish() error {
	e.out.Flush()
	return e.out.Error()
}

// cellBreaks start a new cell in a spreadsheet that expects another separator than the comma: to
// it, our quotes are in the middle of a cell and protect nothing.
const cellBreaks = ";\t\r\n"

// Guard puts an apostrophe wherever a spreadsheet could take text for the start of a formula.
func Guard(text string) string {
	return atCellStarts(text, func(rest string) (string, int) {
		if startsFormula(rest) {
			return "'", 0
		}
		return "", 0
	})
}

// Unguard undoes [Guard].
func Unguard(text string) string {
	return atCellStarts(text, func(rest string) (string, int) {
		if strings.HasPrefix(rest, "'") && startsFormula(rest) {
			return "", 1
		}
		return "", 0
	})
}

// startsFormula looks past apostrophes, so that text which is guarded already gets one more.
func startsFormula(text string) bool {
	text = strings.TrimLeft(text, `'" `)
	return text != "" && strings.IndexByte("=+-@\t\r", text[0]) >= 0
}

// atCellStarts applies an edit at the start of text and after each of cellBreaks.
func atCellStarts(text string, edit func(rest string) (insert string, drop int)) string {
	if !strings.ContainsAny(text, "=+-@\t\r") {
		return text
	}
	var edited strings.Builder
	for text != "" {
		insert, drop := edit(text)
		end := strings.IndexAny(text, cellBreaks) + 1
		if end == 0 {
			end = len(text)
		}
		edited.WriteString(insert)
		edited.WriteString(text[drop:end])
		text = text[end:]
	}
	return edited.String()
}

package importer

import (
	"fmt"
	"io"
	"time"

	"github.com/acctd/acctd/internal/output/listing"
)

// progress tells how far a long import has come. A short one prints nothing.
type progress struct {
	out         io.Writer
	verb        string
	inPlace     bool // on a terminal, one line is rewritten
	shown       bool
	due         time.Time
	rows        int64
	read, total int64
}

// newProgress starts the clock for an import of total bytes, or of an unknown amount if that is 0.
func newProgress(out io.Writer, verb string, total int64) *progress {
	return &progress{
		out: out, verb: verb, total: total, inPlace: listing.IsTerminal(out), due: time.Now().Add(time.Second),
	}
}

// Write counts bytes of input.
func (p *progress) Write(input []byte) (int, error) {
	p.read += int64(len(input))
	return len(input), nil
}

// row counts a row, and reports if it is time to.
func (p *progress) row() {
	p.rows++
	now := time.Now()
	if now.Before(p.due) {
		return
	}
	line := fmt.Sprintf("acctd: %d rows %s", p.rows, p.verb)
	if p.total > 0 {
		line += fmt.Sprintf(" (%d%%)", min(100*p.read/p.total, 100))
	}
	if p.inPlace {
		p.due = now.Add(time.Second / 4)
		p.shown = true
		fmt.Fprint(p.out, "\r"+line)
	} else {
		p.due = now.Add(5 * time.Second)
		fmt.Fprintln(p.out, line)
	}
}

// clear erases the line of progress from a terminal, before other output.
func (p *progress) clear() {
	if p.shown {
		p.shown = false
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}

package importer

import (
	"fmt"
	"io"
	"time"

	"github.com/acctd/acctd/internal/listing"
)

// Progress tells how far a long import has come. A short one prints nothing.
type Progress struct {
	out         io.Writer
	inPlace     bool // on a terminal, one line is rewritten
	shown       bool
	due         time.Time
	rows        int64
	read, total int64
}

// NewProgress starts the clock for an import of total bytes, or of an unknown amount if that is 0.
func NewProgress(out io.Writer, total int64) *Progress {
	return &Progress{out: out, inPlace: listing.IsTerminal(out), due: time.Now().Add(time.Second), total: total}
}

// Write counts bytes of input.
func (p *Progress) Write(input []byte) (int, error) {
	p.read += int64(len(input))
	return len(input), nil
}

// Row counts a row, and reports if it is time to.
func (p *Progress) Row() {
	p.rows++
	now := time.Now()
	if now.Before(p.due) {
		return
	}
	line := fmt.Sprintf("acctd: read %d rows", p.rows)
	if p.total > 0 {
		line += fmt.Sprintf(" (%d%%)", min(100*p.read/p.total, 100))
	}
	if p.inPlace {
		p.due, p.shown = now.Add(time.Second/4), true
		fmt.Fprint(p.out, "\r"+line)
	} else {
		p.due = now.Add(5 * time.Second)
		fmt.Fprintln(p.out, line)
	}
}

// Clear makes room for other output.
func (p *Progress) Clear() {
	if p.shown {
		p.shown = false
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}

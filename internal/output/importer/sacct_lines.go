package importer

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// sacctLines reads the output of sacct -P or -p, line by line.
type sacctLines struct {
	scanner   *bufio.Scanner
	separator rune
	header    []string       // as it stands
	columns   map[string]int // by folded name
	number    int            // of the last line
	cells     []string
	err       error // the first in any cell of the line
}

// findSacctHeader returns nil unless the start of a file has a header with sacct's job id.
func findSacctHeader(text *bufio.Reader, head []byte) *sacctLines {
	s := &sacctLines{}
	offset := 0
	for line := range bytes.Lines(head) {
		s.number, offset = s.number+1, offset+len(line)
		for _, s.separator = range "|,;\t" {
			s.header, _ = s.split(string(line))
			s.columns = map[string]int{}
			for i, name := range s.header {
				s.columns[fold(name)] = i
			}
			// A field that holds acctd's own "job" is no header of sacct's, whatever else it holds.
			if len(s.header) > 1 && (s.has("JobID") || s.has("JobIDRaw")) && !s.has("job") {
				_, _ = text.Discard(offset) // these bytes are in the buffer, so it cannot fail
				s.scanner = bufio.NewScanner(text)
				s.scanner.Buffer(nil, maxRowBytes)
				return s
			}
		}
	}
	return nil
}

// split leaves quotes alone in sacct's own output, which has them only inside names.
func (s *sacctLines) split(line string) ([]string, error) {
	line = strings.TrimRight(line, "\r\n")
	if s.separator == '|' {
		return strings.Split(line, "|"), nil
	}
	reader := newCSVReader(strings.NewReader(line), s.separator)
	reader.LazyQuotes = true
	return reader.Read()
}

func (s *sacctLines) has(name string) bool {
	_, has := s.columns[strings.ToLower(name)]
	return has
}

// next moves to the next line that has data. It returns io.EOF after the last.
func (s *sacctLines) next() (err error) {
	for s.scanner.Scan() {
		s.number++
		line := strings.TrimPrefix(s.scanner.Text(), byteOrderMark)
		if isBlank(line) {
			continue
		}
		if !utf8.ValidString(line) {
			return errNotUTF8
		}
		if s.cells, err = s.split(line); err != nil {
			return err
		}
		if allBlank(s.cells) || slices.Equal(s.cells, s.header) {
			continue
		}
		// sacct does not quote a separator in a job's name.
		if at, extra := s.columns["jobname"], len(s.cells)-len(s.header); extra > 0 && s.has("JobName") {
			s.cells = slices.Replace(s.cells, at, at+extra+1, strings.Join(s.cells[at:at+extra+1], string(s.separator)))
		}
		if len(s.cells) != len(s.header) {
			return fmt.Errorf("the row has %d cells, but the header has %d", len(s.cells), len(s.header))
		}
		return nil
	}
	s.number++
	if errors.Is(s.scanner.Err(), bufio.ErrTooLong) {
		return errRowTooLong
	}
	return cmp.Or(s.scanner.Err(), io.EOF)
}

// text returns the first of the columns that the line has something in.
func (s *sacctLines) text(names ...string) string {
	for _, name := range names {
		if at, has := s.columns[strings.ToLower(name)]; has && !isBlank(s.cells[at]) {
			return strings.TrimSpace(s.cells[at])
		}
	}
	return ""
}

// parsed returns the number in some text of a column. It is unknown if the text is empty, or one of Slurm's words for that.
func (s *sacctLines) parsed(column, text, example string, parse func(string) (int64, bool)) record.Int {
	if slices.Contains([]string{"", "unknown", "none", "invalid", "unlimited", "partition_limit", "16?", "0?"}, strings.ToLower(text)) {
		return record.Int{}
	}
	n, ok := parse(text)
	if !ok {
		s.err = cmp.Or(s.err, fmt.Errorf("%s %.60q is not %s", column, text, example))
		return record.Int{}
	}
	return record.Known(n)
}

func (s *sacctLines) amount(column string) record.Int {
	return s.parsed(column, s.text(column), "an amount such as 16 or 1.50G", units.ParseAmount)
}

func (s *sacctLines) tres(column, name string) record.Int {
	return s.parsed(column, units.TRES(s.text(column), name), "an amount such as 16 or 1.50G", units.ParseAmount)
}

func (s *sacctLines) spanUS(column string) record.Int {
	return s.parsed(column, s.text(column), "a span such as 01:02.345 or 2-03:04:05", units.ParseClockUS)
}

// instant takes a time without a zone for local time, as sacct prints it.
func (s *sacctLines) instant(column string) record.Time {
	const example = "a time such as 2026-01-31T08:00:00; run sacct with SLURM_TIME_FORMAT=%s"
	return record.AtUnixMilli(s.parsed(column, s.text(column), example, func(text string) (int64, bool) {
		if seconds, err := strconv.ParseUint(text, 10, 34); err == nil {
			return int64(seconds) * 1000, seconds > 1e8 // a smaller number is a date in some other form
		}
		for _, layout := range []string{"2006-01-02T15:04:05", time.RFC3339, "2006-01-02T15:04:05Z0700"} {
			if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), time.Local); err == nil {
				return t.UnixMilli(), true
			}
		}
		return 0, false
	}))
}

func scaled(n record.Int, times, over int64) record.Int {
	if !n.Known() {
		return n
	}
	return record.Known(int64(float64(n.Or(0)) * float64(times) / float64(over)))
}

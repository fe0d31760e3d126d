package importer

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	errNotUTF8 = errors.New(`the text is not UTF-8; save it as "CSV UTF-8", or name its encoding, ` +
		"as in --encoding windows-1252")
	errZeroBytes = errors.New("the text has zero bytes, as UTF-32 and UTF-16 without a byte order mark do; " +
		"save it as UTF-8, or name its encoding, as in --encoding utf-16le")
)

// decode returns a file as UTF-8 in which a line feed ends every line, and a copy of its start.
// A byte order mark overrides the named encoding. With neither, the bytes are left as they are.
func decode(file io.Reader, encodingName string) (*bufio.Reader, []byte, error) {
	charset := encoding.Nop
	if encodingName != "" {
		var err error
		if charset, err = htmlindex.Get(encodingName); err != nil {
			return nil, nil, fmt.Errorf("%.40q is not an encoding such as windows-1252 or shift_jis", encodingName)
		}
	}
	raw, head, err := peek(file)
	if err != nil {
		return nil, nil, err
	}
	if err := refuseBinary(head); err != nil {
		return nil, nil, err
	}
	text, head, err := peek(transform.NewReader(raw, unicode.BOMOverride(charset.NewDecoder())))
	switch {
	case err != nil:
		return nil, nil, err
	case bytes.IndexByte(head[:min(len(head), 16)], 0) >= 0: // further on, a zero byte may be part of a name
		return nil, nil, errZeroBytes
	case bytes.ContainsRune(head, '\r') && !endsWithLineFeed(head):
		return peek(returnsAsLineFeeds{text})
	}
	return text, head, nil
}

const byteOrderMark = "\ufeff"

// peek returns a reader of all of r, and a copy of its start.
func peek(r io.Reader) (*bufio.Reader, []byte, error) {
	buffered := bufio.NewReaderSize(r, headBytes)
	head, err := buffered.Peek(headBytes)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buffered, bytes.Clone(head), err
}

// endsWithLineFeed reports whether a line feed ends the first line. Excel for Mac writes a
// carriage return alone. The head must have a line end.
func endsWithLineFeed(head []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(head[bytes.IndexAny(head, "\r\n"):], "\r"), []byte("\n"))
}

type returnsAsLineFeeds struct{ io.Reader }

func (r returnsAsLineFeeds) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	for i, c := range p[:n] {
		if c == '\r' {
			p[i] = '\n'
		}
	}
	return n, err
}

// refuseBinary returns advice for the files that people most often give in place of an export.
func refuseBinary(head []byte) error {
	for _, kind := range []struct{ magic, advice string }{
		{"PK\x03\x04", "a workbook or zip archive; save the sheet as CSV"},
		{"\xd0\xcf\x11\xe0", "a workbook; save the sheet as CSV"},
		{"\x1f\x8b", "compressed; use zcat FILE | acctd import -"},
		{"SQLite format 3", "a database; export it with 'acctd tasks --json'"},
	} {
		if bytes.HasPrefix(head, []byte(kind.magic)) {
			return errors.New("the file is " + kind.advice)
		}
	}
	return nil
}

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

var errNotUTF8 = errors.New(`the text is not UTF-8; save it as "CSV UTF-8", or name its encoding, as in --encoding windows-1252`)

// decode returns a file as UTF-8 in which a line feed ends every line, and a copy of its start.
func decode(file io.Reader, encodingName string) (*bufio.Reader, []byte, error) {
	raw, head, err := peek(file)
	if err != nil {
		return nil, nil, err
	}
	if err := refuseBinary(head); err != nil {
		return nil, nil, err
	}
	charset := encoding.Nop
	switch {
	case bytes.HasPrefix(head, []byte(byteOrderMark)):
		_, _ = raw.Discard(len(byteOrderMark)) // they were peeked
	case bytes.HasPrefix(head, []byte("\xff\xfe")), len(head) > 1 && head[0] != 0 && head[1] == 0:
		charset = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case bytes.HasPrefix(head, []byte("\xfe\xff")), len(head) > 1 && head[0] == 0 && head[1] != 0:
		charset = unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	case encodingName != "":
		if charset, err = htmlindex.Get(encodingName); err != nil {
			return nil, nil, fmt.Errorf("%.40q is not an encoding such as windows-1252 or shift_jis", encodingName)
		}
	}
	text, head, err := peek(transform.NewReader(raw, charset.NewDecoder()))
	if err == nil && bytes.Count(head, []byte("\r")) > 0 && !endsWithLineFeed(head) {
		return peek(returnsAsLineFeeds{text})
	}
	return text, head, err
}

const byteOrderMark = "\ufeff"

func peek(r io.Reader) (*bufio.Reader, []byte, error) {
	buffered := bufio.NewReaderSize(r, headBytes)
	head, err := buffered.Peek(headBytes)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buffered, bytes.Clone(head), err
}

// endsWithLineFeed reports whether the first line does. Excel for Mac ends it with a bare return.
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

func refuseBinary(head []byte) error {
	for _, kind := range []struct{ magic, advice string }{
		{"PK\x03\x04", "a workbook or zip archive; save the sheet as CSV"},
		{"\xd0\xcf\x11\xe0", "a workbook; save the sheet as CSV"},
		{"\x1f\x8b", "compressed; use zcat FILE | acctd import -"},
		{"SQLite format 3", "a database; export it with 'acctd tasks --json'"},
		{"\xff\xfe\x00\x00", "UTF-32; save it as UTF-8"},
		{"\x00\x00\xfe\xff", "UTF-32; save it as UTF-8"},
	} {
		if bytes.HasPrefix(head, []byte(kind.magic)) {
			return errors.New("the file is " + kind.advice)
		}
	}
	return nil
}

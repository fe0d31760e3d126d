package config

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"

	"github.com/acctd/acctd/internal/base/units"
)

const (
	maxFileBytes   = units.MiB
	maxSecretBytes = 64 * units.KiB
)

// readSmall returns a file's content, and refuses quickly one that is above the limit.
func readSmall(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(text)) > limit {
		return nil, fmt.Errorf("%s is larger than %s", path, units.Size(limit))
	}
	return text, err
}

// plainText undoes what editors do to a file: UTF-16, a byte order mark, and CRLF or CR line ends.
func plainText(text []byte) []byte {
	if order, is := utf16Order(text); is {
		if decoded, err := unicode.UTF16(order, unicode.UseBOM).NewDecoder().Bytes(text); err == nil {
			text = decoded
		}
	}
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
}

// utf16Order recognises UTF-16 by its mark, or by the zero half of a first character in ASCII.
func utf16Order(text []byte) (unicode.Endianness, bool) {
	if len(text) < 2 {
		return unicode.BigEndian, false
	}
	if text[0] == 0xff && text[1] == 0xfe || text[0] != 0 && text[1] == 0 {
		return unicode.LittleEndian, true
	}
	return unicode.BigEndian, text[0] == 0xfe && text[1] == 0xff || text[0] == 0 && text[1] != 0
}

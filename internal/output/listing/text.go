package listing

import (
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
	"golang.org/x/text/width"
)

// Text returns users' text made safe for a terminal, on one line. Control characters, direction
// overrides and bytes that are not UTF-8 become escapes such as \n and \x1b.
func Text(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, isControl) {
		return s
	}
	var safe strings.Builder
	for s != "" {
		c, size := utf8.DecodeRuneInString(s)
		if isControl(c) || (c == utf8.RuneError && size == 1) {
			quoted := strconv.QuoteToASCII(s[:size])
			safe.WriteString(quoted[1 : len(quoted)-1])
		} else {
			safe.WriteString(s[:size])
		}
		s = s[size:]
	}
	return safe.String()
}

func isControl(c rune) bool {
	return unicode.IsControl(c) ||
		(c > unicode.MaxLatin1 && unicode.In(c, unicode.Bidi_Control, unicode.Zl, unicode.Zp))
}

// Width returns the number of terminal columns that safe text takes.
func Width(s string) int {
	columns := 0
	for _, c := range s {
		columns += runeWidth(c)
	}
	return columns
}

func runeWidth(c rune) int {
	if c < utf8.RuneSelf {
		return 1
	}
	if unicode.In(c, unicode.Mn, unicode.Me, unicode.Cf) {
		return 0
	}
	if kind := width.LookupRune(c).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

// Cut shortens safe text to at most the given columns. As in Slurm, a final "+" shows the cut.
func Cut(s string, columns int) string {
	if Width(s) <= columns {
		return s
	}
	used := 0
	for i, c := range s {
		used += runeWidth(c)
		if used >= columns {
			return s[:i] + "+"
		}
	}
	return s
}

// IsTerminal reports whether w is a terminal.
func IsTerminal(w io.Writer) bool {
	file, isFile := w.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// WantsColour reports whether w is a terminal whose user has not turned colour off.
func WantsColour(w io.Writer) bool {
	return IsTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// Style is the ANSI code of a colour or weight.
type Style string

// The styles.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Red    Style = "31"
	Yellow Style = "33"
)

// Apply returns text in the style. Use it only where [WantsColour] holds.
func (s Style) Apply(text string) string {
	if s == Plain {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

package importer

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/acctd/acctd/record"
)

const (
	digits = "0123456789"
	// A spreadsheet keeps this many digits of a number, and turns the rest into zeros.
	spreadsheetDigits = 15
)

var (
	errNotWhole = errors.New("is not a whole number")
	errRounded  = errors.New("may have lost digits in a spreadsheet; " + adviseText + ", or use --json")
)

// parseNumber reads a whole number from 0 to limit, however a spreadsheet formatted it, if no digit is in doubt.
func (b *builder) parseNumber(value cell, limit int64) (record.Int, error) {
	text := strings.TrimSpace(value.text)
	if strings.Trim(text, digits) != "" || text == "" {
		if meansNull(text) {
			return record.Int{}, nil
		}
		var err error
		if text, err = b.plainDigits(strings.TrimPrefix(text, "+"), value.kind == number); err != nil {
			return record.Int{}, err
		}
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n > limit {
		return record.Int{}, fmt.Errorf("is above %d", limit)
	}
	if b.isCSV() && n >= 1e15 && len(strings.Trim(text, "0")) <= spreadsheetDigits {
		return record.Int{}, errRounded
	}
	return record.Known(n), nil
}

// plainDigits rewrites a number with separators, a fraction or an exponent as digits alone. Unless
// the number is exact, as in JSON, zeros that an exponent adds may stand for lost digits.
func (b *builder) plainDigits(text string, exact bool) (string, error) {
	if strings.HasPrefix(text, "-") && len(text) > 1 {
		return "", errors.New("is negative")
	}
	mantissa, power, hasExponent := strings.Cut(strings.ToUpper(text), "E")
	exponent, err := strconv.ParseInt(power, 10, 8)
	if hasExponent && err != nil {
		return "", errNotWhole
	}
	if !hasExponent && !exact {
		if mantissa, err = b.ungroup(mantissa); err != nil {
			return "", err
		}
	}
	whole, fraction, _ := strings.Cut(strings.Replace(mantissa, ",", ".", 1), ".")
	all := whole + fraction
	if whole == "" || strings.Trim(all, digits) != "" {
		return "", errNotWhole
	}
	point := max(len(whole)+int(exponent), 0)
	if point > len(all) {
		if !exact {
			return "", errRounded
		}
		all += strings.Repeat("0", point-len(all))
	}
	if strings.Trim(all[point:], "0") != "" {
		return "", errNotWhole
	}
	return "0" + all[:point], nil
}

// ungroup removes thousands separators.
func (b *builder) ungroup(text string) (string, error) {
	rest := strings.TrimLeft(text, digits)
	lead := text[:len(text)-len(rest)]
	if lead == "" || len(lead) > 3 || lead[0] == '0' {
		return text, nil
	}
	for _, mark := range []string{",", ".", " ", "\u00a0", "\u202f", "'", "’"} {
		joined, tail := lead, rest
		for startsWithGroup(tail, mark) {
			joined += tail[len(mark):][:3]
			tail = tail[len(mark)+3:]
		}
		if joined == lead {
			continue
		}
		if strings.HasPrefix(tail, mark) {
			return "", errNotWhole
		}
		// One comma or point could also start a fraction. A file's separator is never its decimal mark.
		mayBeDecimalMark := mark == "." || (mark == "," && b.separator != ',')
		if mayBeDecimalMark && len(joined) == len(lead)+3 && tail == "" {
			return "", errors.New("could be thousands or a fraction; format the column without thousands separators")
		}
		return joined + tail, nil
	}
	return text, nil
}

// startsWithGroup reports whether text starts with a thousands separator and exactly three digits.
func startsWithGroup(text, mark string) bool {
	rest, found := strings.CutPrefix(text, mark)
	return found && len(rest)-len(strings.TrimLeft(rest, digits)) == 3
}

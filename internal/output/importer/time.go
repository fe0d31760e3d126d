package importer

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/acctd/acctd/record"
)

var errNotTime = errors.New("is not a time with a date and seconds, such as 2026-12-25T05:20:37.120Z; " +
	"if a spreadsheet changed it, " + adviseText)

// parseTime reads a time in any usual form that has seconds and only one meaning.
func (b *builder) parseTime(text string) (record.Time, error) {
	if meansNull(text) {
		return record.Time{}, nil
	}
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		if t, err = b.parseOtherTime(strings.ToUpper(strings.Join(strings.Fields(text), " "))); err != nil {
			return record.Time{}, err
		}
	}
	if year := t.UTC().Year(); year < 1970 || year > 9999 {
		return record.Time{}, errors.New("is not between the years 1970 and 9999")
	}
	return record.At(t), nil
}

func (b *builder) parseOtherTime(text string) (time.Time, error) {
	colon := strings.IndexByte(text, ':')
	if colon < 0 {
		return parseEpoch(text)
	}
	split := strings.LastIndexAny(text[:colon], " T")
	if split < 0 {
		return time.Time{}, errNotTime
	}
	date, err := parseDate(strings.TrimSuffix(text[:split], ","))
	if err != nil {
		return time.Time{}, err
	}
	stamp := date.Format(time.DateOnly) + " " + text[split+1:]
	for _, zone := range []string{"Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC", ""} {
		for _, clock := range []string{" 15:04:05", " 3:04:05 PM"} {
			if t, err := time.Parse(time.DateOnly+clock+zone, stamp); err == nil {
				if zone == "" {
					b.notice("reading times without a zone as UTC")
				}
				return t, nil
			}
		}
	}
	return time.Time{}, errNotTime
}

func parseDate(text string) (time.Time, error) {
	for _, layout := range []string{
		"2006-1-2", "2006/1/2", "2006.1.2", "2.1.2006",
		"2 Jan 2006", "2-Jan-2006", "2 January 2006", "Jan 2, 2006", "January 2, 2006",
	} {
		if date, err := time.Parse(layout, text); err == nil {
			return date, nil
		}
	}
	text = strings.ReplaceAll(text, "-", "/")
	dayFirst, errDay := time.Parse("2/1/2006", text)
	monthFirst, errMonth := time.Parse("1/2/2006", text)
	switch {
	case errDay != nil && errMonth != nil:
		return time.Time{}, errNotTime
	case errDay != nil:
		return monthFirst, nil
	case errMonth != nil || dayFirst.Equal(monthFirst):
		return dayFirst, nil
	default:
		return time.Time{}, errors.New("could have the day or the month first; " +
			"format the column as yyyy-mm-dd hh:mm:ss.000")
	}
}

// parseEpoch reads Unix seconds or milliseconds. From 2001 to 2286 they have 10 and 13 digits, which
// tells them from each other and from a spreadsheet's count of days.
func parseEpoch(text string) (time.Time, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	if len(whole) == 10 {
		whole += (fraction + "000")[:3]
	}
	ms, err := strconv.ParseUint(whole, 10, 63)
	if err != nil || len(whole) != 13 || strings.Trim(fraction, digits) != "" {
		return time.Time{}, errNotTime
	}
	return time.UnixMilli(int64(ms)), nil
}

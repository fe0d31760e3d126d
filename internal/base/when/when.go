// Package when reads the times that users give to select records, in the forms that Slurm takes.
package when

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Parse reads a time in the zone of now.
func Parse(text string, now time.Time) (time.Time, error) {
	upper := strings.ToUpper(strings.TrimSpace(text))
	for _, parse := range []func(string, time.Time) (time.Time, bool){parseOffset, parseNamed, parseDated, parseZoned} {
		if t, ok := parse(upper, now); ok {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf(
		"%.40q is not a time; write YYYY-MM-DD[THH:MM[:SS]], MMDD[YY], HH:MM, today or now-2hours", text)
}

// parseOffset reads now, now-3days and uts1798176037.
func parseOffset(text string, now time.Time) (time.Time, bool) {
	if digits, found := strings.CutPrefix(text, "UTS"); found {
		seconds, err := strconv.ParseUint(digits, 10, 37)
		return time.Unix(int64(seconds), 0), err == nil
	}
	offset, found := strings.CutPrefix(text, "NOW")
	if !found || offset == "" {
		return now, found
	}
	number := strings.TrimRight(offset, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")
	count, err := strconv.ParseInt(number, 10, 32)
	if err != nil || (number[0] != '+' && number[0] != '-') {
		return now, false
	}
	for _, unit := range []struct {
		name    string
		seconds int64
	}{{"SECONDS", 1}, {"MINUTES", 60}, {"HOURS", 3600}, {"DAYS", 86400}, {"WEEKS", 7 * 86400}} {
		if strings.HasPrefix(unit.name, offset[len(number):]) {
			t := time.Unix(now.Unix()+count*unit.seconds, 0)
			return t, t.Year() > 1 && t.Year() < 9999
		}
	}
	return now, false
}

func parseNamed(text string, now time.Time) (time.Time, bool) {
	hour, found := map[string]int{
		"YESTERDAY": -24, "TODAY": 0, "MIDNIGHT": 0, "ELEVENSES": 11, "NOON": 12,
		"FIKA": 15, "TEATIME": 16, "TOMORROW": 24,
	}[text]
	return time.Date(now.Year(), now.Month(), now.Day(), hour, 0, 0, 0, now.Location()), found
}

// parseDated reads a date, a time of day, or both. What is left out is that of today.
func parseDated(text string, now time.Time) (time.Time, bool) {
	clocks := []string{"15:04", "15:04:05", "3:04PM", "3:04:05PM", "3:04 PM", "3:04:05 PM"}
	for _, clock := range clocks {
		if t, err := time.Parse(clock, text); err == nil {
			year, month, day := now.Date()
			return time.Date(year, month, day, t.Hour(), t.Minute(), t.Second(), 0, now.Location()), true
		}
	}
	for _, date := range []string{"2006-1-2", "0102", "010206", "1/2", "1/2/06", "1.2", "1.2.06"} {
		layouts := []string{date}
		for _, clock := range clocks {
			layouts = append(layouts, date+"T"+clock, date+"-"+clock, date+" "+clock)
		}
		for _, layout := range layouts {
			t, err := time.Parse(layout, text)
			if err != nil {
				continue
			}
			year := t.Year()
			if year == 0 {
				year = now.Year()
			}
			return time.Date(year, t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), 0, now.Location()), true
		}
	}
	return now, false
}

// parseZoned reads a time as acctd's own JSON has it.
func parseZoned(text string, _ time.Time) (time.Time, bool) {
	t, err := time.Parse(time.RFC3339, text)
	return t, err == nil
}

package units

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

// ParseAmount reads a count or a number of bytes as sacct prints them, such as 4096 or 1.50G.
func ParseAmount(text string) (int64, bool) {
	if strings.TrimRight(text, "KMGTP") == text {
		text += "B"
	}
	n, err := ParseSize(text)
	return n, err == nil
}

// TRES returns one amount from a list such as cpu=4,mem=1.50G,gres/gpu=2, or nothing.
func TRES(list, name string) string {
	for pair := range strings.SplitSeq(list, ",") {
		if key, amount, _ := strings.Cut(pair, "="); key == name {
			return amount
		}
	}
	return ""
}

var clockPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:(\d{1,7})-)?(?:(\d{1,6}):)?(\d\d?):(\d\d(?:\.\d+)?)$`)
})

// ParseClockUS reads 01:02.345, 01:02:03 or 4-01:02:03. The days of a large step do not fit a [time.Duration].
func ParseClockUS(text string) (int64, bool) {
	match := clockPattern().FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	days, _ := strconv.ParseInt(cmp.Or(match[1], "0"), 10, 64)
	rest, err := time.ParseDuration(cmp.Or(match[2], "0") + "h" + match[3] + "m" + match[4] + "s")
	return days*day.Microseconds() + rest.Microseconds(), err == nil
}

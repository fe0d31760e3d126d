package units

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

const day = 24 * time.Hour

// maxLimit is low enough that adding a limit to the current time cannot overflow.
const maxLimit = 3650 * day

var slurmLimitPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:([0-9]{1,9})-)?([0-9]{1,9})(?::([0-9]{1,9}))?(?::([0-9]{1,9}))?$`)
})

// ParseLimit returns a time limit in one of Slurm's formats (M, M:S, H:M:S, D-H, D-H:M, D-H:M:S) or
// with units, such as 90s or 1h30m. As in Slurm, 0, UNLIMITED and INFINITE give 0, which is no limit.
func ParseLimit(text string) (time.Duration, error) {
	lower := strings.ToLower(strings.TrimSpace(text))
	if lower == "unlimited" || lower == "infinite" {
		return 0, nil
	}
	var seconds float64
	if match := slurmLimitPattern().FindStringSubmatch(lower); match != nil {
		scales := [...]float64{day.Seconds(), 3600, 60, 1}
		if match[1] == "" && match[4] == "" {
			scales = [...]float64{0, 60, 1, 0} // without days or a third number, the form is M or M:S
		}
		for i, scale := range scales {
			n, _ := strconv.Atoi(match[i+1]) // an absent part is 0
			seconds += float64(n) * scale
		}
	} else if span, err := time.ParseDuration(lower); err == nil && span >= 0 {
		seconds = span.Seconds()
	} else {
		return 0, fmt.Errorf("%.40q is not a time limit; "+
			"write minutes, MM:SS, HH:MM:SS, D-HH:MM:SS or a span such as 90s", text)
	}
	if seconds > maxLimit.Seconds() {
		return 0, fmt.Errorf("time limit %.40q is above ten years", text)
	}
	return time.Duration(seconds * float64(time.Second)), nil
}

// Span writes microseconds for people: "0.31s" below a minute, and as [Clock] does from there.
// It takes no [time.Duration], which cannot hold the CPU time of a large job.
func Span(us int64) string {
	switch {
	case us < 999_500:
		return fmt.Sprintf("%.3fs", float64(us)/1e6)
	case us < 59_995_000:
		return fmt.Sprintf("%.2fs", float64(us)/1e6)
	default:
		return Clock((us + 500_000) / 1e6)
	}
}

// Clock writes seconds as Slurm does: 00:04:10, or 2-00:04:10 from a day up.
func Clock(seconds int64) string {
	clock := fmt.Sprintf("%02d:%02d:%02d", seconds/3600%24, seconds/60%60, seconds%60)
	if days := seconds / 86400; days > 0 {
		return fmt.Sprintf("%d-%s", days, clock)
	}
	return clock
}

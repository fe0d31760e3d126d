package sacct

import (
	"fmt"
	"strings"
	"time"

	"github.com/ncruces/go-strftime"

	"github.com/acctd/acctd/record"
)

const (
	standardFormat = "%Y-%m-%dT%H:%M:%S"
	relativeFormat = "relative"
)

// parseTimeFormat reads SLURM_TIME_FORMAT. If that fails it still returns the standard format.
func parseTimeFormat(text string) (string, error) {
	switch {
	case text == "" || text == "standard":
		return standardFormat, nil
	case text == relativeFormat || strings.Contains(text, "%"):
		return text, nil
	default:
		return standardFormat, fmt.Errorf(
			"SLURM_TIME_FORMAT %.40q is not standard, relative or a strftime format; using standard", text)
	}
}

func (s *style) timeText(t record.Time) string {
	if !t.Known() {
		return "Unknown"
	}
	local, format := t.Time().In(s.now.Location()), s.timeFormat
	if format == relativeFormat {
		format = formatRelativeTo(s.now, local)
	}
	return strftime.Format(format, local)
}

func formatRelativeTo(now, t time.Time) string {
	dayNumber := func(t time.Time) int64 {
		return time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, time.UTC).Unix() / 86400
	}
	switch days := dayNumber(t) - dayNumber(now); {
	case days == 0:
		return "%H:%M:%S"
	case days == -1:
		return "Ystday %H:%M"
	case days == 1:
		return "Tomorr %H:%M"
	case t.Year() != now.Year():
		return "%-d %b %Y"
	case days > 1 && days < 7:
		return "%a %H:%M"
	default:
		return "%-d %b %H:%M"
	}
}

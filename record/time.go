package record

import (
	"encoding/json"
	"fmt"
	"time"
)

const timeLayout = "2006-01-02T15:04:05.000Z"

// Time is an instant, to the millisecond, that may be unknown. The zero value is unknown.
// Times can be compared with ==.
type Time struct{ ms Int }

// At returns t as a Time. The zero [time.Time] gives the unknown Time.
func At(t time.Time) Time {
	if t.IsZero() {
		return Time{}
	}
	return Time{Known(t.UnixMilli())}
}

// AtUnixMilli returns the instant ms milliseconds after the Unix epoch.
func AtUnixMilli(ms Int) Time { return Time{ms} }

// Known reports whether the instant is known.
func (t Time) Known() bool { return t.ms.Known() }

// UnixMilli returns the milliseconds since the Unix epoch.
func (t Time) UnixMilli() Int { return t.ms }

// Time returns the instant in UTC, or the zero [time.Time] if it is unknown.
func (t Time) Time() time.Time {
	if !t.Known() {
		return time.Time{}
	}
	return time.UnixMilli(t.ms.Or(0)).UTC()
}

// Min returns the earlier of the instants that are known.
func (t Time) Min(u Time) Time { return Time{t.ms.Min(u.ms)} }

// Max returns the later of the instants that are known.
func (t Time) Max(u Time) Time { return Time{t.ms.Max(u.ms)} }

// String returns the instant in RFC 3339 and UTC, or nothing if it is unknown.
func (t Time) String() string {
	if !t.Known() {
		return ""
	}
	return t.Time().Format(timeLayout)
}

// MarshalJSON writes the instant as [Time.String] does, or null.
func (t Time) MarshalJSON() ([]byte, error) {
	if !t.Known() {
		return []byte("null"), nil
	}
	return t.Time().AppendFormat(nil, `"`+timeLayout+`"`), nil
}

// UnmarshalJSON reads an RFC 3339 time or null.
func (t *Time) UnmarshalJSON(text []byte) error {
	var instant time.Time
	if err := json.Unmarshal(text, &instant); err != nil {
		return fmt.Errorf("%.60q is not a time such as 2026-12-25T05:20:37.120Z", text)
	}
	*t = At(instant)
	return nil
}

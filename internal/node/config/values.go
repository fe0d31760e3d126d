package config

import (
	"fmt"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/base/units"
)

// Duration is a span of time with a unit, such as "500ms", "1h30m" or "90d".
type Duration struct{ time.Duration }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	span, scale := strings.ToLower(strings.TrimSpace(string(text))), time.Duration(1)
	if days, is := strings.CutSuffix(span, "d"); is && !strings.ContainsAny(days, "hmsun") {
		span, scale = days+"h", 24
	}
	value, err := time.ParseDuration(span)
	if err != nil || value < 0 || value > (1<<63-1)/scale {
		return fmt.Errorf(`%.40q is not a span of time; write a number and ms, s, m, h or d, such as "30s"`, text)
	}
	d.Duration = value * scale
	return nil
}

// Size is an amount of data, such as "512M" or "2GiB". As on the command line, a bare number is MiB.
type Size struct{ Bytes int64 }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) (err error) {
	s.Bytes, err = units.ParseSize(string(text))
	return err
}

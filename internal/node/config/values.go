package config

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/base/units"
)

// Duration is a span of time with a unit, such as "500ms", "1h30m" or "90d".
type Duration struct{ time.Duration }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	span := strings.ToLower(strings.TrimSpace(string(text)))
	scale := time.Duration(1)
	// Go knows no days, so a number of days with no other unit is read as hours, and multiplied.
	if days, ok := strings.CutSuffix(span, "d"); ok && !strings.ContainsAny(days, "hmsun") {
		span = days + "h"
		scale = 24
	}
	value, err := time.ParseDuration(span)
	if err != nil || value < 0 || value > math.MaxInt64/scale {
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

// choose checks that a value is one of the choices, in any letter case, and makes it lower case.
func choose(value *string, choices ...string) error {
	lower := strings.ToLower(strings.TrimSpace(*value))
	switch {
	case lower == "":
		return fmt.Errorf("missing; write %s", quoteChoices(choices))
	case !slices.Contains(choices, lower):
		return fmt.Errorf("%.40q is not known; write %s", *value, quoteChoices(choices))
	}
	*value = lower
	return nil
}

// chooseOrDefault is [choose] for a key whose default is the first choice.
func chooseOrDefault(value *string, choices ...string) error {
	if strings.TrimSpace(*value) == "" {
		*value = choices[0]
	}
	return choose(value, choices...)
}

func quoteChoices(choices []string) string { return `"` + strings.Join(choices, `" or "`) + `"` }

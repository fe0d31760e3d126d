package listing

import (
	"math"
	"strconv"
)

// Decimal is a number that may be unknown. The zero value is unknown.
type Decimal struct {
	Value float64
	Known bool
}

// String returns the number with six decimals at most, or nothing if it is unknown.
func (d Decimal) String() string {
	if !d.Known {
		return ""
	}
	return strconv.FormatFloat(math.Round(d.Value*1e6)/1e6, 'f', -1, 64)
}

// MarshalJSON writes the number or null.
func (d Decimal) MarshalJSON() ([]byte, error) {
	if !d.Known {
		return []byte("null"), nil
	}
	return []byte(d.String()), nil
}

// UnmarshalJSON reads a number or null.
func (d *Decimal) UnmarshalJSON(text []byte) (err error) {
	*d = Decimal{Known: string(text) != "null"}
	if d.Known {
		d.Value, err = strconv.ParseFloat(string(text), 64)
	}
	return err
}

package record

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strconv"
)

// Int is a whole number that may be unknown. The zero value is unknown, which is null in JSON and SQL.
type Int struct {
	n     int64
	known bool
}

// Known returns n as an Int.
func Known(n int64) Int { return Int{n, true} }

// Get returns the number and whether it is known.
func (i Int) Get() (int64, bool) { return i.n, i.known }

// Known reports whether the number is known.
func (i Int) Known() bool { return i.known }

// Or returns the number, or fallback if it is unknown.
func (i Int) Or(fallback int64) int64 {
	if i.known {
		return i.n
	}
	return fallback
}

// Add returns the sum, which is unknown if either part is, or if it overflows.
func (i Int) Add(j Int) Int {
	if !i.known || !j.known || (i.n+j.n > i.n) != (j.n > 0) {
		return Int{}
	}
	return Known(i.n + j.n)
}

// AddKnown returns the sum of the numbers that are known, which is unknown only if both are. If the
// sum overflows, it returns the larger number.
func (i Int) AddKnown(j Int) Int {
	if sum := i.Add(j); sum.known {
		return sum
	}
	return i.Max(j)
}

// Max returns the larger of the numbers that are known.
func (i Int) Max(j Int) Int {
	if !i.known || (j.known && j.n > i.n) {
		return j
	}
	return i
}

// Min returns the smaller of the numbers that are known.
func (i Int) Min(j Int) Int {
	if !i.known || (j.known && j.n < i.n) {
		return j
	}
	return i
}

// String returns the number in decimal, or nothing if it is unknown.
func (i Int) String() string {
	if !i.known {
		return ""
	}
	return strconv.FormatInt(i.n, 10)
}

// MarshalJSON writes the number or null.
func (i Int) MarshalJSON() ([]byte, error) {
	if !i.known {
		return []byte("null"), nil
	}
	return strconv.AppendInt(nil, i.n, 10), nil
}

// UnmarshalJSON reads a whole number or null.
func (i *Int) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		*i = Int{}
		return nil
	}
	n, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		return fmt.Errorf("%.40q is not a whole number", text)
	}
	*i = Known(n)
	return nil
}

// Value implements [driver.Valuer].
func (i Int) Value() (driver.Value, error) { return sql.NullInt64{Int64: i.n, Valid: i.known}.Value() }

// Scan implements [sql.Scanner].
func (i *Int) Scan(src any) error {
	var n sql.NullInt64
	err := n.Scan(src)
	*i = Int{n.Int64, n.Valid}
	return err
}

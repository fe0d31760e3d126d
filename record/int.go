package record

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
	"math"
	"strconv"
)

// Int is a whole number that may be unknown. The zero value is unknown, which is null in JSON and SQL.
type Int struct {
	bits int64 // the number XOR unknownBits. Records are mostly these, and a flag beside the number would double them.
}

// unknownBits is the one number that an Int cannot hold. It is far below any figure or time, and is stored as its neighbour.
const unknownBits = math.MinInt64 + 0x5a5a

// Known returns n as an Int.
func Known(n int64) Int {
	if n == unknownBits {
		n++
	}
	return Int{n ^ unknownBits}
}

// Get returns the number and whether it is known.
func (i Int) Get() (int64, bool) { return i.Or(0), i.Known() }

// Known reports whether the number is known.
func (i Int) Known() bool { return i.bits != 0 }

func (i Int) number() int64 { return i.bits ^ unknownBits }

// Or returns the number, or fallback if it is unknown.
func (i Int) Or(fallback int64) int64 {
	if i.Known() {
		return i.number()
	}
	return fallback
}

// Add returns the sum, which is unknown if either part is, or if it overflows.
func (i Int) Add(j Int) Int {
	if !i.Known() || !j.Known() || (i.number()+j.number() > i.number()) != (j.number() > 0) {
		return Int{}
	}
	return Known(i.number() + j.number())
}

// AddKnown returns the sum of the numbers that are known, which is unknown only if both are. If the
// sum overflows, it returns the larger number.
func (i Int) AddKnown(j Int) Int {
	if sum := i.Add(j); sum.Known() {
		return sum
	}
	return i.Max(j)
}

// Max returns the larger of the numbers that are known.
func (i Int) Max(j Int) Int {
	if !i.Known() || (j.Known() && j.number() > i.number()) {
		return j
	}
	return i
}

// Min returns the smaller of the numbers that are known.
func (i Int) Min(j Int) Int {
	if !i.Known() || (j.Known() && j.number() < i.number()) {
		return j
	}
	return i
}

// String returns the number in decimal, or nothing if it is unknown.
func (i Int) String() string {
	if !i.Known() {
		return ""
	}
	return strconv.FormatInt(i.number(), 10)
}

// MarshalJSON writes the number or null.
func (i Int) MarshalJSON() ([]byte, error) {
	if !i.Known() {
		return []byte("null"), nil
	}
	return strconv.AppendInt(nil, i.number(), 10), nil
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
func (i Int) Value() (driver.Value, error) {
	return sql.NullInt64{Int64: i.Or(0), Valid: i.Known()}.Value()
}

// Scan implements [sql.Scanner].
func (i *Int) Scan(src any) error {
	var n sql.NullInt64
	err := n.Scan(src)
	if *i = (Int{}); n.Valid {
		*i = Known(n.Int64)
	}
	return err
}

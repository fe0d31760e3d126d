package schema

import (
	"fmt"
	"strings"
	"time"

	"github.com/acctd/acctd/record"
)

// cell ties a column to a field of a record.
type cell struct {
	name  string
	field any // a pointer to one of the types that [cell.value] lists
	since int // the version of the schema that first has the column
}

// column returns the cell of a column that every version has.
func column(name string, field any) cell { return cell{name: name, field: field, since: 1} }

// value returns the field as an argument of a statement.
func (c *cell) value(d Dialect) any {
	switch field := c.field.(type) {
	case *record.Int:
		if n, known := field.Get(); known {
			return n
		}
	case *string:
		return d.text(*field)
	case *record.Time:
		return d.Time(*field)
	case *int:
		return int64(*field)
	case *uint32:
		return int64(*field)
	case *record.Origin:
		return string(*field)
	case *record.State:
		return string(*field)
	case *record.Reference:
		return string(*field)
	case *record.Source:
		return textOrNull(string(*field))
	case *record.CPUList:
		return textOrNull(string(*field))
	case *record.GPUList:
		return textOrNull(string(*field))
	case *record.Waiting:
		return textOrNull(string(*field))
	case *record.Flags:
		var list string
		for _, flag := range *field {
			list += "," + string(flag)
		}
		return d.text(strings.TrimPrefix(list, ","))
	}
	return nil
}

func textOrNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// declaration returns the type of a column that a migration adds, in the form that [Dialect.Statements] takes.
func (c *cell) declaration() string {
	switch c.field.(type) {
	case *record.Int:
		return "BIGINT"
	case *record.Time:
		return "{time}"
	default:
		return "{text}"
	}
}

func (c *cell) postgresType() string {
	switch c.field.(type) {
	case *record.Int, *int, *uint32:
		return "bigint"
	case *record.Time:
		return "timestamptz"
	default:
		return "text"
	}
}

// Scan implements [database/sql.Scanner].
func (c *cell) Scan(src any) error {
	var number record.Int
	var text string
	switch src := src.(type) {
	case nil:
	case int64:
		number = record.Known(src)
	case string:
		text = src
	case []byte:
		text = string(src)
	case time.Time:
		number = record.Known(src.UnixMilli())
	default:
		return fmt.Errorf("a %T is not a value that acctd stores", src)
	}
	switch field := c.field.(type) {
	case *record.Int:
		*field = number
	case *string:
		*field = text
	case *record.Time:
		*field = record.AtUnixMilli(number)
	case *int:
		*field = int(number.Or(0))
	case *uint32:
		*field = uint32(number.Or(0))
	case *record.Origin:
		*field = record.Origin(text)
	case *record.State:
		*field = record.State(text)
	case *record.Reference:
		*field = record.Reference(text)
	case *record.Source:
		*field = record.Source(text)
	case *record.CPUList:
		*field = record.CPUList(text)
	case *record.GPUList:
		*field = record.GPUList(text)
	case *record.Waiting:
		*field = record.Waiting(text)
	case *record.Flags:
		*field = nil
		for flag := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
			*field = append(*field, record.Flag(flag))
		}
	}
	return nil
}

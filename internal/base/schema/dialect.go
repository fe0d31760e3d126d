// Package schema holds the SQL that a node's store and the cluster's database share: the tables of
// task and step records, their migrations, and the queries that read them.
package schema

import (
	"strconv"
	"strings"

	"github.com/acctd/acctd/record"
)

// Dialect is a kind of database.
type Dialect int

// The dialects.
const (
	SQLite Dialect = iota
	PostgreSQL
	MariaDB
)

// Statements splits a script at semicolons that end a line, and spells out the types in braces.
func (d Dialect) Statements(script string) []string {
	var types *strings.Replacer
	switch d {
	case SQLite:
		// seq grows whenever a row changes, so a sink finds what is new by reading on from its cursor.
		types = strings.NewReplacer("{identity}", "seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE",
			"{id}", "TEXT", "{text}", "TEXT", "{key}", "BLOB", "{time}", "INTEGER", "{options}", "")
	case PostgreSQL:
		types = strings.NewReplacer("{identity}", `id VARCHAR(64) COLLATE "C" PRIMARY KEY`,
			"{id}", `VARCHAR(64) COLLATE "C"`, "{text}", "TEXT", "{key}", "BYTEA", "{time}", "TIMESTAMPTZ(3)",
			"{options}", "")
	case MariaDB:
		types = strings.NewReplacer("{identity}", "id VARCHAR(64) PRIMARY KEY",
			"{id}", "VARCHAR(64)", "{text}", "MEDIUMTEXT", "{key}", "VARBINARY(512)", "{time}", "DATETIME(3)",
			"{options}", "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin")
	}
	return strings.Split(strings.TrimSuffix(types.Replace(script), ";\n"), ";\n")
}

// Bind turns the question marks of a statement into the dialect's placeholders. Values never stand
// in a statement's text, so every question mark is one.
func (d Dialect) Bind(statement string) string {
	if d != PostgreSQL {
		return statement
	}
	var bound strings.Builder
	for n, part := range strings.Split(statement, "?") {
		if n > 0 {
			bound.WriteString("$" + strconv.Itoa(n))
		}
		bound.WriteString(part)
	}
	return bound.String()
}

// Marks returns a list of n placeholders in parentheses.
func Marks(n int) string { return "(?" + strings.Repeat(",?", n-1) + ")" }

// Insert returns a statement that adds rows, whose values come through [Dialect.Arguments].
// PostgreSQL takes an array for each column, so that it plans one short statement for any batch.
func (d Dialect) Insert(table string, columns, postgresTypes []string, rows int) string {
	head := "INSERT INTO " + table + " (" + strings.Join(columns, ",") + ") "
	if d == PostgreSQL {
		return head + "SELECT * FROM unnest(?::" + strings.Join(postgresTypes, "[],?::") + "[])"
	}
	marks := Marks(len(columns))
	return head + "VALUES " + marks + strings.Repeat(","+marks, rows-1)
}

// Arguments arranges values, which are given row after row, for [Dialect.Insert].
func (d Dialect) Arguments(values []any, rows int) []any {
	if d != PostgreSQL {
		return values
	}
	arrays := make([]any, len(values)/rows)
	for column := range arrays {
		array := make([]any, rows)
		for row := range array {
			array[row] = values[row*len(arrays)+column]
		}
		arrays[column] = array
	}
	return arrays
}

// Time returns an instant as an argument: milliseconds for SQLite, and a timestamp for the servers.
func (d Dialect) Time(t record.Time) any {
	switch {
	case !t.Known():
		return nil
	case d == SQLite:
		return t.UnixMilli().Or(0)
	default:
		return t.Time()
	}
}

// text replaces the bytes that the servers refuse in a string. One of them in a job's name would
// otherwise have the whole record refused.
func (d Dialect) text(s string) string {
	if d == SQLite {
		return s
	}
	return strings.ReplaceAll(strings.ToValidUTF8(s, "\uFFFD"), "\x00", "\uFFFD")
}

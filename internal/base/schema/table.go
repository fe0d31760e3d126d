package schema

import (
	"database/sql"
	"fmt"
	"strings"

	"github.com/acctd/acctd/record"
)

// Table turns records into rows and back. It holds a scratch record, so it serves one goroutine.
type Table[T any] struct {
	name    string
	since   int // the version of the schema that first has it, unless that is the first
	row     T
	cells   []cell // point into row
	targets []any
	sortKey func(*T) []byte
	stepKey *record.StepKey // points into row
	start   *record.Time    // likewise
	launch  *string         // likewise; nil unless the rows are of found ranks
}

// Name returns the table's name.
func (t *Table[T]) Name() string { return t.name }

// Columns returns the columns that [Table.Scan] reads, with commas between them.
func (t *Table[T]) Columns() string { return strings.Join(t.names(), ",") }

// ColumnsOf is [Table.Columns] for a database of any version. It has NULL for each column that came later.
func (t *Table[T]) ColumnsOf(version int) string {
	names := t.names()
	for i := range t.cells {
		if t.cells[i].since > version {
			names[i] = "NULL"
		}
	}
	return strings.Join(names, ",")
}

func (t *Table[T]) names() []string {
	names := make([]string, len(t.cells))
	for i := range t.cells {
		names[i] = t.cells[i].name
	}
	return names
}

// Scan reads a row that holds one column of the caller's, then [Table.Columns].
func (t *Table[T]) Scan(rows *sql.Rows, first any) (T, error) {
	if t.targets == nil {
		t.targets = make([]any, 1+len(t.cells))
		for i := range t.cells {
			t.targets[1+i] = &t.cells[i]
		}
	}
	t.targets[0] = first
	err := rows.Scan(t.targets...)
	return t.row, err
}

// AppendValues appends the arguments for one row of [Table.Upsert]. For SQLite, the caller puts the
// row's sequence number before them.
func (t *Table[T]) AppendValues(args []any, d Dialect, row *T) []any {
	t.row = *row
	args = append(args, t.sortKey(row))
	for i := range t.cells {
		args = append(args, t.cells[i].value(d))
	}
	return args
}

// written returns the columns that [Table.AppendValues] fills.
func (t *Table[T]) written() []string { return append([]string{"sort_key"}, t.names()...) }

// Insert returns a statement that adds rows, with no rule for an id that is there already. See [Dialect.Insert].
func (t *Table[T]) Insert(d Dialect, rows int) string {
	columns, types := t.written(), []string{"bytea"}
	for i := range t.cells {
		types = append(types, t.cells[i].postgresType())
	}
	if d == SQLite {
		columns = append([]string{"seq"}, columns...)
	}
	return d.Insert(t.name, columns, types, rows)
}

// Upsert returns a statement that writes rows by [Table.OnConflict].
func (t *Table[T]) Upsert(d Dialect, rows int) string { return t.Insert(d, rows) + t.OnConflict(d) }

// OnConflict returns the end of an insert that makes it idempotent and indifferent to order. RUNNING
// never replaces a final row, a final row never replaces a better one, and an identical row changes nothing.
func (t *Table[T]) OnConflict(d Dialect) string {
	columns := t.written()
	if d == MariaDB {
		// Each assignment sees the result of those before it, so the first one decides for all of them.
		// MariaDB itself skips a row in which nothing changes.
		replaces := t.replaces("$1", "VALUES($1)")
		decision := "@acctd_replaces:=(" + replaces + ")"
		for i, c := range columns {
			columns[i] = fmt.Sprintf("%s=IF(%s,VALUES(%[1]s),%[1]s)", c, decision)
			decision = "@acctd_replaces"
		}
		return " ON DUPLICATE KEY UPDATE " + strings.Join(columns, ",")
	}
	names := strings.Join(columns, ",")
	stored := t.name + "." + strings.Join(columns, ","+t.name+".")
	offered := "excluded." + strings.Join(columns, ",excluded.")
	set := fmt.Sprintf("(%s)=(%s)", names, offered)
	if d == SQLite {
		set += ",seq=excluded.seq"
	}
	replaces := t.replaces(t.name+".$1", "excluded.$1")
	return fmt.Sprintf(" ON CONFLICT (id) DO UPDATE SET %s WHERE (%s) AND (%s) IS DISTINCT FROM (%s)",
		set, replaces, stored, offered)
}

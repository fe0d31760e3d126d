package schema

import (
	_ "embed"
	"slices"

	"github.com/acctd/acctd/record"
)

//go:embed records_v1.sql
var recordsV1 string

//go:embed records_v2.sql
var recordsV2 string

// RanksSince is the version that first has the tables of ranks and programs.
const RanksSince = 2

// Version returns the newest version that a column needs. A figure asks for one in its [record.Figure.Since].
func Version() int {
	newest := stepNodesSince
	for _, f := range record.Figures() {
		newest = max(newest, f.Since)
	}
	return newest
}

// Migration returns the statements that bring the tables of records to a version from the one
// before it. It makes the tables that are new, and adds the columns of its figures. A new
// column may be null, so a release that does not know it can go on writing.
func (d Dialect) Migration(version int) []string {
	if version == 1 {
		return d.Statements(recordsV1)
	}
	add := " ADD COLUMN "
	if d == MariaDB { // it commits each statement by itself, so a migration that was cut short is repeated
		add += "IF NOT EXISTS "
	}
	var statements []string
	if version == RanksSince {
		statements = d.Statements(recordsV2)
	}
	for _, table := range []string{"tasks", "steps", "ranks"} {
		cells := usageCells(new(record.Usage))
		if table == "steps" {
			cells = append(cells, laterStepCells(new(record.Step))...)
		}
		for _, c := range cells {
			if c.since == version {
				statements = append(statements, d.Statements("ALTER TABLE "+table+add+c.name+" "+c.declaration())...)
			}
		}
	}
	return statements
}

// VersionWith returns the newest version whose columns of tasks and steps are all among those that the
// function gives for each table.
func VersionWith(columnsOf func(table string) ([]string, error)) (int, error) {
	version := Version()
	for table, cells := range map[string][]cell{"tasks": Tasks().cells, "steps": Steps().cells} {
		columns, err := columnsOf(table)
		if err != nil {
			return 0, err
		}
		for _, c := range cells {
			if !slices.Contains(columns, c.name) {
				version = min(version, max(c.since-1, 1))
			}
		}
	}
	return version, nil
}

// recordedFigures are those that task and step records have.
var recordedFigures = slices.DeleteFunc(record.Figures(), func(f record.Figure) bool {
	return f.InUsage(new(record.Usage)) == nil
})

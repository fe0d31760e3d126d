package schema

import (
	"database/sql"

	"github.com/acctd/acctd/record"
)

// Handle lets acctd's own commands run their statements on the cluster's database.
type Handle struct {
	Source
	DB      *sql.DB
	Explain func(error) error // adds what to do, and takes out the password
}

// TimeTarget returns what [sql.Rows.Scan] needs to read a time.
func TimeTarget(t *record.Time) sql.Scanner { return &cell{field: t} }

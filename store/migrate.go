package store

import (
	"context"
	"embed"
	"fmt"
	"slices"
	"strings"

	"github.com/acctd/acctd/internal/base/schema"
)

// applicationID marks a database as ours. It spells "acct".
const applicationID = 0x61636374

// localScripts has local_vN.sql for each version N that changes the tables which only a node has.
//
//go:embed local_v*.sql
var localScripts embed.FS

// migrations returns the statements that lead to each version: those for the tables of records, then
// the local script. A database's user_version counts the migrations that it has had.
func migrations() [][]string {
	var all [][]string
	for version := 1; ; version++ {
		statements := schema.SQLite.Migration(version)
		script, err := localScripts.ReadFile(fmt.Sprintf("local_v%d.sql", version))
		if err == nil {
			statements = append(statements, schema.SQLite.Statements(string(script))...)
		} else if version > schema.Version() {
			return all
		}
		all = append(all, statements)
	}
}

const versionQuery = "SELECT application_id, user_version FROM pragma_application_id, pragma_user_version"

func checkVersion(id, version, known int) error {
	if id != applicationID || version < 1 {
		return errNotOurs
	}
	if version > known {
		return fmt.Errorf("a newer acctd wrote it (schema version %d, and this one knows %d); upgrade acctd",
			version, known)
	}
	return nil
}

// migrate brings the database up to date, all or nothing. It takes no lock if there is nothing to do.
func (c *connection) migrate(ctx context.Context, all [][]string) error {
	var id, version int
	read := func() error {
		if err := c.conn.QueryRowContext(context.WithoutCancel(ctx), versionQuery).Scan(&id, &version); err != nil {
			return err
		}
		return checkVersion(id, version, len(all))
	}
	if err := whileBusy(ctx, read); err != nil || version == len(all) {
		return err
	}
	return c.transact(ctx, true, func() error {
		if err := read(); err != nil { // another process may have been faster
			return err
		}
		_, err := c.conn.ExecContext(ctx, script(all, version))
		return err
	})
}

func script(all [][]string, from int) string {
	return strings.Join(slices.Concat(all[from:]...), ";") + fmt.Sprintf(";PRAGMA user_version=%d", len(all))
}

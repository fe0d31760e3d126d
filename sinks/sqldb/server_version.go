package sqldb

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/acctd/acctd/internal/base/schema"
)

// checkServerVersion refuses MySQL and a MariaDB before 10.6, on which a migration would stop halfway
// with a bare syntax error.
func checkServerVersion(ctx context.Context, conn *sql.Conn, d schema.Dialect) error {
	if d != schema.MariaDB {
		return nil
	}
	// Only MariaDB 10.6 and later run what is in this comment. VERSION() cannot decide, since an admin or
	// a proxy may set it to anything.
	const query = "SELECT VERSION(), 0 /*M!100600 + 1 */"
	var version string
	var recent bool
	if err := conn.QueryRowContext(ctx, query).Scan(&version, &recent); err != nil {
		return err
	}
	if !recent {
		return fmt.Errorf("the server's version is %.60s, and acctd needs MariaDB 10.6 or later (MySQL will not do); "+
			"upgrade the server, or use PostgreSQL", version)
	}
	return nil
}

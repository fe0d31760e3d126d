package sqldb

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"slices"

	"github.com/acctd/acctd/internal/base/schema"
)

// scripts has postgresql_vN.sql and mariadb_vN.sql for each version N that needs more than the columns
// of its figures.
//
//go:embed *_v*.sql
var scripts embed.FS

// migration leads to the next version of the schema. Never change one that was released.
type migration struct {
	// MariaDB commits each of these by itself, so there they must be safe to repeat.
	statements []string
	// oldest is the lowest version that an acctd must know to go on working with the result. A
	// migration that only adds tables, or columns that may be null, keeps that of the one before.
	oldest int
}

func migrations(d schema.Dialect) []migration {
	name := "postgresql_v%d.sql"
	if d == schema.MariaDB {
		name = "mariadb_v%d.sql"
	}
	var all []migration
	for version := 1; ; version++ {
		statements := d.Migration(version)
		script, err := scripts.ReadFile(fmt.Sprintf(name, version))
		if err == nil {
			statements = append(statements, d.Statements(string(script))...)
		} else if version > schema.Version() {
			return all
		}
		statements = append(statements, widenSamplesView(d, version)...)
		all = append(all, migration{statements: statements, oldest: 1})
	}
}

// version returns the schema's version, or 0 if there are no tables. A version above known is no
// error as long as this acctd can still work with it.
func version(ctx context.Context, conn *sql.Conn, known int) (int, error) {
	var version, oldest int
	const newest = "SELECT version, oldest FROM acctd_schema ORDER BY version DESC LIMIT 1"
	err := conn.QueryRowContext(ctx, newest).Scan(&version, &oldest)
	switch {
	case errors.Is(err, sql.ErrNoRows), classify(err) == noTable:
		return 0, nil
	case err == nil && oldest > known:
		err = fmt.Errorf("its schema (version %d) needs an acctd that knows version %d, and this one knows %d; "+
			"upgrade acctd", version, oldest, known)
	}
	return version, err
}

// migrate brings the schema up to date, unless another node does so first. After an error the
// caller closes the connection, which ends the lock and any transaction.
func migrate(ctx context.Context, conn *sql.Conn, d schema.Dialect, all []migration) error {
	if have, err := version(ctx, conn, len(all)); err != nil || have >= len(all) {
		return err
	}
	if err := checkServerVersion(ctx, conn, d); err != nil {
		return err
	}
	lock, unlock := migrationLock(d)
	if err := run(ctx, conn, lock...); err != nil {
		return err
	}
	have, err := version(ctx, conn, len(all))
	if err != nil {
		return err
	}
	for ; have < len(all); have++ {
		done := fmt.Sprintf("INSERT INTO acctd_schema (version, oldest) VALUES (%d, %d)", have+1, all[have].oldest)
		if err := run(ctx, conn, append(slices.Clip(all[have].statements), done)...); err != nil {
			return err
		}
	}
	return run(ctx, conn, unlock...)
}

// migrationLock returns the statements that let one node migrate at a time, and those that end that.
//
// To alter a table, the migration must wait for its readers, and meanwhile every node's writes queue up
// behind it. A listing may sit in a pager for hours, so the migration gives up after five seconds.
func migrationLock(d schema.Dialect) (lock, unlock []string) {
	const table = "CREATE TABLE IF NOT EXISTS acctd_schema (version INTEGER PRIMARY KEY, oldest INTEGER NOT NULL)"
	if d == schema.MariaDB {
		return []string{"DO GET_LOCK('acctd_schema', 31536000)", table, "SET lock_wait_timeout=5"},
			[]string{"SET lock_wait_timeout=DEFAULT", "DO RELEASE_LOCK('acctd_schema')"}
	}
	return []string{
		"BEGIN ISOLATION LEVEL READ COMMITTED",       // lets a node that has waited see what the first one did
		"SELECT pg_advisory_xact_lock(418280076388)", // the number spells "acctd"
		table, "SET LOCAL lock_timeout='5s'",
	}, []string{"COMMIT"}
}

func run(ctx context.Context, conn *sql.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// Migrate makes the tables, or brings them up to date. Sinks do that themselves where their user may.
func Migrate(ctx context.Context, url string) error {
	sink, err := NewSink(url, "")
	if err != nil {
		return err
	}
	defer sink.Rest()
	return sink.server.explain(sink.connect(ctx))
}

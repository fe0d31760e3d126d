package sqldb

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"slices"

	"github.com/acctd/acctd/internal/base/schema"
)

var (
	//go:embed postgresql_v1.sql
	postgresqlV1 string
	//go:embed mariadb_v1.sql
	mariadbV1 string
)

// migration leads to the next version of the schema. Never change one that was released.
type migration struct {
	// MariaDB commits each of these by itself, so there they must be safe to repeat.
	statements []string
	// oldest is the lowest version that an acctd must know to go on working with the result. A
	// migration that only adds tables, or columns that may be null, keeps that of the one before.
	oldest int
}

func migrations(d schema.Dialect) []migration {
	own := postgresqlV1
	if d == schema.MariaDB {
		own = mariadbV1
	}
	return []migration{{slices.Concat(d.RecordsV1(), d.Statements(own)), 1}}
}

// version returns the schema's version, or 0 if there are no tables. A version above known is no
// error as long as this acctd can still work with it.
func version(ctx context.Context, conn *sql.Conn, known int) (int, error) {
	var version, oldest int
	err := conn.QueryRowContext(ctx, "SELECT version, oldest FROM acctd_schema ORDER BY version DESC LIMIT 1").Scan(&version, &oldest)
	switch {
	case errors.Is(err, sql.ErrNoRows), classify(err) == noTable:
		return 0, nil
	case err == nil && oldest > known:
		err = fmt.Errorf("its schema (version %d) needs an acctd that knows version %d, and this one knows %d; upgrade acctd", version, oldest, known)
	}
	return version, err
}

// migrate brings the schema up to date, unless another node does so first. After an error the
// caller closes the connection, which ends the lock and any transaction.
func migrate(ctx context.Context, conn *sql.Conn, d schema.Dialect, all []migration) error {
	if have, err := version(ctx, conn, len(all)); err != nil || have >= len(all) {
		return err
	}
	const table = "CREATE TABLE IF NOT EXISTS acctd_schema (version INTEGER PRIMARY KEY, oldest INTEGER NOT NULL)"
	// The key spells "acctd". Read committed lets a node that has waited see what the first one did.
	lock, unlock := []string{"BEGIN ISOLATION LEVEL READ COMMITTED", "SELECT pg_advisory_xact_lock(418280076388)", table}, "COMMIT"
	if d == schema.MariaDB {
		lock, unlock = []string{"DO GET_LOCK('acctd_schema', 31536000)", table}, "DO RELEASE_LOCK('acctd_schema')"
	}
	if err := run(ctx, conn, lock...); err != nil {
		return err
	}
	have, err := version(ctx, conn, len(all))
	for ; err == nil && have < len(all); have++ {
		done := fmt.Sprintf("INSERT INTO acctd_schema VALUES (%d, %d)", have+1, all[have].oldest)
		err = run(ctx, conn, append(slices.Clip(all[have].statements), done)...)
	}
	if err != nil {
		return err
	}
	return run(ctx, conn, unlock)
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
